"""A million reviews in which every name is new. Whatever is kept by name shows as growth."""

import json

import pytest

from tests.faults.clients import MEMORY_LIMIT, MIB, head, memory, needs_proc, peak_memory, secure
from tests.support.control_plane import connect
from tests.support.objects import NFS, asking, mounting, namespace_labels, review, workload
from userns_guard.ledger.records import MAX_ROWS_IN_SHARD
from userns_guard.ledger.store import SHARDS, read_ledger

REVIEWS = 1_000_000
AT_ONCE = 16


def templates():
    """With each, the endpoint and how many counts it adds. NAME and SPACE are filled in."""
    selects = {"nodeSelector": {"pool": "NAME"}, "tolerations": [{"key": "NAME", "operator": "Exists"}]}
    nfs = mounting({"nfs": NFS["nfs"] | {"path": "/NAME"}})
    metadata = {"metadata": {"name": "NAME", "labels": {"NAME": "NAME"}}}
    for endpoint, item, counts in (
        ("validate", asking(**nfs) | metadata, 1),
        ("validate", asking(**selects) | metadata, 1),
        ("validate", workload("Deployment", "NAME", hostUsers=False), 0),
        ("mutate", asking(**selects) | metadata, 0),
    ):
        yield f"/{endpoint}".encode(), json.dumps(review(item, user="NAME", namespace="SPACE", uid="NAME")), counts


def answer_all(caller, requests):
    caller.sendall(requests)
    replies = b""
    while replies.count(b'"allowed"') < AT_ONCE:
        more = caller.recv(65536)
        assert more, replies
        replies += more


@pytest.mark.soak
@needs_proc
def test_memory_metric_series_and_ledger_stay_bounded(rig):
    home, kinds, counted = rig.plane.namespace("ledger"), list(templates()), 0
    namespaces = [rig.plane.namespace(labels=namespace_labels(mode=mode)) for mode in ("audit", "enforce") * 101][1:]
    with rig.replica("--ledger-namespace", home, policy={}, kubeconfig=rig.plane.kubeconfig) as replica:
        series = {(sample.name, *sample.labels.items()) for sample in replica.samples()}
        with secure(replica) as caller:
            for first in range(0, REVIEWS, AT_ONCE):
                requests = []
                for number in range(first, first + AT_ONCE):
                    path, body, counts = kinds[number % len(kinds)]
                    body = body.replace("NAME", f"app.{number}").replace("SPACE", namespaces[number % len(namespaces)])
                    requests += head(len(body), path), body.encode()
                    counted += counts
                answer_all(caller, b"".join(requests))
                if first == REVIEWS // 5:
                    warm = memory(replica)
        print(
            f"MiB: {warm // MIB} after a fifth, {memory(replica) // MIB} at the end, {peak_memory(replica) // MIB} peak"
        )
        assert memory(replica) < warm + 16 * MIB
        assert peak_memory(replica) < MEMORY_LIMIT / 2
        assert {(sample.name, *sample.labels.items()) for sample in replica.samples()} == series
        assert replica.metric("review_errors_total") == 0
        assert replica.process.stop() == 0
    replica.process.log.unlink()  # a line for each finding

    ledger = read_ledger(connect(str(rig.plane.kubeconfig)), home)
    assert len(rig.api.list("ConfigMap", home)) == SHARDS
    assert len(ledger.rows) <= SHARDS * MAX_ROWS_IN_SHARD
    assert {row.namespace for row in ledger.rows} == set(namespaces)
    assert sum(row.count for row in ledger.rows) + ledger.dropped == counted
