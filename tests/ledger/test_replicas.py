"""Replicas as processes, called by a real API server, and stopped as Kubernetes stops them."""

import json
import signal
import time
from contextlib import ExitStack, closing

import httpx
import pytest

from tests.support.objects import namespace_labels, review
from tests.support.pod_stream import PodStream, fate, nfs_pod
from tests.support.processes import answers, free_port
from tests.support.service_proxy import ServiceProxy
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook
from userns_guard.ledger.store import read_ledger, shard_of


@pytest.fixture
def replicas(control_plane, home, tmp_path):
    """Starts so many, side by side, in audit mode."""

    started = []

    def start(number, *args, **options):
        for index in range(len(started), len(started) + number):
            like = started[0] if started else None
            options = {"plane": control_plane, "policy": {"mode": "audit"}, "wait": False} | options
            replica = Webhook(tmp_path / str(index), "--ledger-namespace", home, *args, like=like, **options)
            started.append(running.enter_context(replica))
        wait_for(lambda: all(answers(f"{replica.ops_url}/readyz") for replica in started), 60)
        return started[-number:]

    with ExitStack() as running:
        yield start


def only(namespace):
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}


def total(client, home):
    return sum(row.count for row in read_ledger(client, home).rows)


def is_called(plane, item, namespace):
    wait_for(lambda: "volume-no-idmap" in fate(plane.api, item, namespace), what="the API server to call the webhook")


def test_fifty_pods_across_two_replicas_are_in_the_report_after_both_have_restarted(control_plane, home, replicas):
    api, namespace, pair = control_plane.api, control_plane.namespace(), replicas(2)
    pods = [nfs_pod() | {"metadata": {"name": "posters", "labels": {"replica": name}}} for name in "ab"]
    for replica, item in zip(pair, pods, strict=True):
        replica.register(only(namespace), {"matchLabels": item["metadata"]["labels"]})
        is_called(control_plane, item, namespace)  # by dry runs, which must not count
    for item in pods * 25:
        assert fate(api, item, namespace, dry_run=False).startswith("warned")
        api.delete("Pod", "posters", namespace)
    for replica in pair:
        assert sum(line.get("dryRun") is False for line in replica.log_lines()) == 25
        assert replica.process.stop() == 0
        replica.start()
    damaged = {"name": "userns-guard-ledger-old", "labels": {"userns-guard.io/ledger": "true"}}
    api.create({"kind": "ConfigMap", "metadata": damaged, "data": {"ledger.json": "{"}}, home)

    report = json.loads(control_plane.userns_guard("report", "-n", namespace, "-o", "json", check=True).stdout)
    (seen,) = report["seen"]
    expected = {"namespace": namespace, "kind": "Pod", "name": "posters", "rule": "volume-no-idmap", "count": 50}
    assert expected.items() <= seen.items()
    assert report["ledger"]["since"] <= seen["first"] <= seen["last"] <= report["ledger"]["until"]
    assert report["workloads"] == []
    assert any("userns-guard-ledger-old: it is damaged" in damage for damage in report["ledger"]["damaged"])


def test_at_sigterm_no_call_fails_and_no_count_is_lost(control_plane, client, home, replicas):
    namespace, port = control_plane.namespace(labels=namespace_labels(mode="enforce")), free_port()
    (leaving,) = replicas(1, "--shutdown-delay", 3)
    (staying,) = replicas(1)  # with no delay, in which a periodic write could stand in for the last one
    with closing(ServiceProxy("127.0.0.1", port)) as service:
        service.endpoints = [("127.0.0.1", leaving.port)]
        staying.register(only(namespace), url=f"https://127.0.0.1:{port}")
        is_called(control_plane, nfs_pod(), namespace)
        leaving.review(review(nfs_pod(), namespace=namespace, dryRun=True))  # leaves an idle caller that never hangs up

        with PodStream(control_plane.api, namespace, recorded=True) as stream:
            stream.goes_on()
            leaving.process.popen.send_signal(signal.SIGTERM)
            wait_for(lambda: httpx.get(f"{leaving.ops_url}/readyz", trust_env=False, verify=False).is_error)
            stream.goes_on(5)  # the Service has not heard yet
            service.endpoints = [("127.0.0.1", staying.port)]
            assert leaving.process.popen.wait(30) == 0
        assert staying.process.stop() == 0
    assert stream.let_through == 0
    assert total(client, home) == stream.refused
    assert [line for line in leaving.log_lines() if line["level"] != "info"] == []


def test_at_sigkill_what_was_written_in_the_meantime_stays(control_plane, client, home, replicas):
    namespace = control_plane.namespace(labels=namespace_labels(mode="enforce"))
    name = f"userns-guard-ledger-{shard_of(namespace)}"
    control_plane.api.create({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"ledger.json": "{"}}, home)
    (replica,) = replicas(1)
    replica.register(only(namespace))
    is_called(control_plane, nfs_pod(), namespace)
    with PodStream(control_plane.api, namespace, recorded=True) as stream:
        stream.goes_on()
        counted = stream.refused
        wait_for(lambda: total(client, home) >= counted, what="a write that nothing asked for")
        assert replica.metric("ledger_set_aside") == 1
    replica.process.kill()
    assert counted <= total(client, home) <= stream.refused


@pytest.mark.soak
def test_the_ledger_is_never_ten_seconds_behind(control_plane, client, home, replicas):
    namespace = control_plane.namespace(labels=namespace_labels(mode="enforce"))
    (replica,) = replicas(1)
    replica.register(only(namespace))
    is_called(control_plane, nfs_pod(), namespace)
    with PodStream(control_plane.api, namespace, recorded=True) as stream:
        history, end = [], time.monotonic() + 35
        while (now := time.monotonic()) < end:
            history.append((now, stream.refused))
            assert total(client, home) >= max((count for then, count in history if now - then > 10), default=0)
            stream.goes_on()


@pytest.mark.soak
@pytest.mark.parametrize("recovers", [True, False])
def test_an_api_server_that_hangs_at_sigterm_does_not_hold_up_the_exit(client, home, proxy, replicas, recovers):
    (replica,) = replicas(1, kubeconfig=proxy.kubeconfig)
    with proxy.holding(("create", "update") if recovers else (), ("configmaps",)) as hung:
        replica.review(review(nfs_pod()))
        wait_for(lambda: hung.hits, what="a write")
        replica.review(review(nfs_pod()))
        if not recovers:
            assert replica.process.stop(timeout=20) == 0
            assert "may be lost" in replica.process.output()
            return
        proxy.lose_connections()
    assert replica.process.stop(timeout=20) == 0
    assert total(client, home) == 2
