"""Which of an operator's pods are kept apart, and so judged and held in memory."""

import pytest

from tests.support.judging import report_of
from tests.support.objects import (
    NFS,
    claim,
    exception,
    mounting_claim,
    namespace,
    node,
    operators_pod,
    policy,
    volume,
    write,
)
from userns_guard.sources.offline import FileSource

BY_ROLE = exception(selector={"matchLabels": {"role": "primary"}})
BY_NAME = exception(selector={"matchExpressions": [{"key": "pod-name", "operator": "In", "values": ["db-7"]}]})
BY_PRESENCE = exception(selector={"matchExpressions": [{"key": "backup", "operator": "Exists"}]})


@pytest.mark.parametrize(
    ("around", "odd_labels", "kept"),
    [
        (namespace(), {"role": "primary"}, 1),
        (namespace(), {"userns-guard.io/inject": "true"}, 2),
        (namespace(), {"eks.amazonaws.com/fargate-profile": "db"}, 2),
        (namespace(exceptions=[BY_ROLE]), {"role": "primary"}, 2),
        (namespace(exceptions=[BY_NAME]), {}, 2),
        (namespace(exceptions=[BY_PRESENCE]), {"backup": "nightly"}, 2),
        (namespace(exceptions="not: [valid"), {"role": "primary"}, 1),
        (policy(exceptions=[BY_ROLE | {"namespace": "default"}]), {"role": "primary"}, 2),
        (policy(exceptions=[BY_ROLE | {"namespace": "other"}]), {"role": "primary"}, 1),
    ],
)
def test_only_labels_that_bear_on_a_verdict_tell_pods_apart(tmp_path, around, odd_labels, kept):
    pods = [operators_pod(labels={"pod-name": f"db-{number}", "role": "replica"}) for number in range(20)]
    for number, item in enumerate(pods):
        item["metadata"]["name"] = f"db-{number}"
    pods[7]["metadata"]["labels"] |= odd_labels
    (deployed,) = FileSource([str(write(tmp_path / "pods.json", around, *pods))]).read().workloads.deployed
    assert (deployed.pod_count, len(deployed.pods)) == (20, kept)


DISK = {"csi": {"driver": "ebs.csi.aws.com", "fsType": "ext4"}}


@pytest.mark.parametrize(
    ("odd", "kept", "verdict"),
    [
        (DISK, 1, "ready"),
        (NFS, 2, "blocked"),
        (DISK | {"annotations": {"pv.beta.kubernetes.io/gid": "70000"}}, 2, "blocked"),
        (DISK | {"annotations": {"userns-guard.io/idmap": "unsupported"}}, 2, "blocked"),
    ],
)
def test_pvcs_tell_pods_apart_by_what_they_lead_to(tmp_path, odd, kept, verdict):
    items = [node("worker")]
    for name in (f"db-{number}" for number in range(20)):
        item = operators_pod(**mounting_claim(name))
        item["metadata"]["name"] = name
        items += [item, claim(name, volumeName=name), volume(name, **odd if name == "db-7" else DISK)]
    (deployed,) = FileSource([str(write(tmp_path / "pods.json", *items))]).read().workloads.deployed
    assert (len(deployed.pods), report_of(tmp_path, *items).workloads[0].verdict) == (kept, verdict)
