"""The security review: who runs as root on a node, what was measured, what is left, and who approved it."""

import csv
import io
import json

import pytest
from msgspec.structs import replace

from tests.support import objects
from tests.support.company import PRIVILEGED, company
from tests.support.judging import NOW, report_of
from tests.support.objects import ASKS, container, mounting, namespace, node, owned, pod, running, workload, write
from tests.support.processes import userns_guard
from userns_guard.ledger.records import Ledger
from userns_guard.model.errors import InputError
from userns_guard.report.formats import csv as csv_format
from userns_guard.report.formats import html, review
from userns_guard.report.report import build_report
from userns_guard.report.review import NodeProblem, read_measurement
from userns_guard.sources.offline import FileSource

ROOT, USER, NON_ROOT = ({"securityContext": c} for c in ({"runAsUser": 0}, {"runAsUser": 1000}, {"runAsNonRoot": True}))
CONFINED = {"automountServiceAccountToken": False, "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
INJECT = namespace(mode="enforce", inject="true")
TIME = "2027-01-10T11:30:05Z"


def db(**spec):
    return workload("StatefulSet", "db", **spec)


def replica(number=0, uid=None, metadata=None, **spec):
    """A running pod of `db`. The kubelet reports `uid` as its user."""
    item = owned(pod(f"db-{number}", **spec), "StatefulSet", "db", **metadata or {"uid": f"uid-{number}"})
    return running(item, "a", users=None if uid is None else {"app": (uid, uid)})


def only_row(folder, *items):
    (row,) = report_of(folder, node("a"), *items).workloads
    return row


@pytest.mark.parametrize(
    ("items", "host_root", "in_user_namespace"),
    [
        ([db()], None, False),
        ([db(**ROOT)], True, False),
        ([db(**USER)], False, False),
        ([db(**NON_ROOT)], False, False),
        ([db(**USER, **container(**ROOT))], True, False),
        ([db(**ROOT, **container(**USER))], False, False),
        ([db(**USER, initContainers=[{"name": "chown", "image": "busybox", **ROOT}])], True, False),
        ([db(os={"name": "windows"})], False, False),
        ([db(**ASKS)], False, False),
        ([db(**ASKS, **ROOT)], False, True),
        ([INJECT, db(**ROOT)], False, True),
        ([namespace(inject="true"), db(**ROOT)], True, False),
        ([db(), replica()], None, False),
        ([db(), replica(uid=0)], True, False),
        ([db(), replica(uid=999)], False, False),
        ([db(), replica(uid=999), replica(1)], False, False),
        ([db(**ASKS), replica(uid=0, **ASKS)], False, True),
        ([db(**ASKS), replica(uid=0)], True, False),
        ([db(**ASKS), replica(uid=0, **ASKS), replica(1, uid=0)], True, True),
        ([INJECT, db(), replica(uid=0)], True, False),
        ([db(), replica(uid=0, metadata={"annotations": {"userns-guard.io/injected": "true"}}, **ASKS)], False, True),
    ],
)
def test_who_runs_as_root_and_where(tmp_path, items, host_root, in_user_namespace):
    row = only_row(tmp_path, *items)
    assert (row.host_root, row.root_in_user_namespace) == (host_root, in_user_namespace)


TOKEN = mounting({"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}})
SECRET, TOKEN_FOLDER = {"secret": {"secretName": "ci"}}, "/var/run/secrets/kubernetes.io/serviceaccount"
LOGS = {"hostPath": {"path": "/var/log"}}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, []),
        (mounting(LOGS), ["hostPath: /var/log, writable"]),
        (mounting(LOGS, readOnly=True), ["hostPath: /var/log, read-only"]),
        ({"volumes": mounting(LOGS)["volumes"]}, []),
        (objects.mounting_claim(), ["hostPath: /etc (PersistentVolume pv), writable"]),
        (container(**PRIVILEGED), ['privileged: container "app"', 'seccomp: container "app" is unconfined']),
        (container(securityContext={"capabilities": {"add": ["BPF"]}}), ['capability: container "app" adds BPF']),
        (container(resources={"limits": {"nvidia.com/gpu": 1, "cpu": 1}}), ["device: nvidia.com/gpu"]),
        ({"resourceClaims": [{"name": "fpga"}]}, ["device: ResourceClaim fpga"]),
        ({"runtimeClassName": "nvidia"}, ["device: GPUs, by RuntimeClass nvidia"]),
        (container(volumeDevices=[{"name": "disk"}]), ['device: volume "disk" as a raw block device']),
        ({"hostPID": True, "hostIPC": True}, ["hostNamespace: hostPID", "hostNamespace: hostIPC"]),
        ({"securityContext": {}}, ["seccomp: no profile, unless the kubelet has seccompDefault"]),
        (
            container(securityContext={"seccompProfile": {"type": "Unconfined"}}),
            ['seccomp: container "app" is unconfined'],
        ),
        ({"automountServiceAccountToken": None}, ["token: ServiceAccount default, unless that turns it off"]),
        (TOKEN | {"serviceAccountName": "ci"}, ["token: ServiceAccount ci"]),
        (mounting(SECRET, mountPath=TOKEN_FOLDER), ['token: the Secret of volume "data"']),
        (mounting(SECRET, mountPath=f"{TOKEN_FOLDER}/token", subPath="token"), ['token: the Secret of volume "data"']),
        (
            mounting({"projected": {"sources": [{"secret": {"name": "ci"}}]}}, mountPath=TOKEN_FOLDER),
            ['token: the Secret of volume "data"'],
        ),
        (mounting(SECRET), []),
        (mounting({"emptyDir": {}}, mountPath=TOKEN_FOLDER), []),
    ],
)
@pytest.mark.parametrize("users", [{}, ASKS], ids=["host users", "user namespace"])
def test_the_access_that_remains(tmp_path, spec, expected, users):
    storage = objects.volume(hostPath={"path": "/etc"}), objects.claim(volumeName="pv")
    row = only_row(tmp_path, *storage, db(**CONFINED | spec | users))
    assert [f"{each.kind}: {each.detail}" for each in row.remaining_access] == expected


@pytest.mark.parametrize(("added", "kinds"), [({}, ["seccomp"]), (TOKEN, ["seccomp", "token"])])
def test_a_live_pod_shows_whether_its_service_account_gives_a_token(tmp_path, added, kinds):
    assert [each.kind for each in only_row(tmp_path, db(), replica(**added)).remaining_access] == kinds


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"running": {}}, ['debug container "sh"', "/var/log, writable", 'debug container "sh" is unconfined']),
        ({"terminated": {"exitCode": 0}}, []),
    ],
)
def test_a_debug_container_counts_until_it_has_ended(tmp_path, state, expected):
    spec = CONFINED | {"volumes": mounting(LOGS)["volumes"]}
    shell = mounting(LOGS)["containers"][0] | PRIVILEGED | {"name": "sh"}
    debugged = replica(1, **spec, ephemeralContainers=[shell])
    debugged["status"]["ephemeralContainerStatuses"] = [{"name": "sh", "state": state}]
    cluster = write(tmp_path / "cluster.json", node("a"), db(**spec), replica(**spec), debugged)
    (row,) = json.loads(userns_guard("report", "--from", cluster, "-o", "json", check=True).stdout)["workloads"]
    assert ([each["detail"] for each in row["remainingAccess"]], row["verdict"]) == (expected, "ready")


def test_a_plans_remaining_risk_has_what_is_left_in_a_user_namespace(tmp_path):
    agent = workload(name="agent", **ASKS, **mounting(LOGS))
    agent["spec"]["template"]["spec"]["containers"][0] |= PRIVILEGED
    cluster = write(tmp_path / "cluster.json", node("a"), agent, db(**ASKS))
    _, line = userns_guard("migrate", "plan", "--from", cluster).stdout.partition("Remaining risk")[2].splitlines()
    assert line.endswith(
        'agent keeps this even in a user namespace: privileged: container "app"; hostPath: /var/log, writable'
    )


def test_the_totals_say_who_gains_most_and_what_was_gained(tmp_path):
    items = [workload(**spec) for spec in (ROOT, ROOT, ROOT | {"hostPID": True}, ROOT | ASKS, USER, {})]
    excepted = namespace(exceptions=[objects.exception("kept")]), workload(name="kept", **ROOT)
    assert review.findings(report_of(tmp_path, node("a"), *items, *excepted))[0] == (
        "Root on their node: 4 workloads, of which 2 could move now. Not known for 1: the image decides. "
        "Root only in a user namespace: 1."
    )


def test_the_csv_says_who_approved_host_users_and_never_calls_a_held_workload_ready(tmp_path):
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(csv_format.report(report_of(tmp_path, *company()))))}
    columns = ("state", "isolation", "exceptionOrHold", "approvedBy", "expires")
    names = ("fraud-check", "billing", "node-exporter", "coredns", "payouts", "cart")
    assert [tuple(rows[name][column] for column in columns) for name in names] == [
        ("held", "host-users", "hold", "", ""),
        ("blocked", "host-users", "expired exception", "security", "2026-12-29"),
        ("blocked", "host-users", "exception", objects.exception()["approvedBy"], "2027-07-29"),
        ("uncertain", "host-users", "exempt", "", ""),
        ("ready", "host-users", "neither", "", ""),
        ("in-user-namespace", "not-measured", "", "", ""),
    ]
    assert (rows["fluent-bit"]["hostRoot"], rows["cart"]["hostRoot"]) == ("unknown", "false")
    assert rows["fluent-bit"]["remainingAccess"].startswith("hostPath: /var/log, writable; ")


def seen(number=0, isolation="isolated", **more):
    ids = [{"first": 65536 * (number + 1), "last": 65536 * (number + 2) - 1}] * (isolation != "host-users")
    found = {"namespace": "default", "name": f"db-{number}", "uid": f"uid-{number}", "node": "a", "asks": True}
    return found | {"isolation": isolation, "hostIds": ids, "time": TIME} | more


def saved(folder, *pods, result="passed"):
    probe = {"kind": "isolation", "name": "a", "result": result, "detail": "it is not Ready.", "pods": pods}
    (path := folder / "isolation.json").write_text(json.dumps({"schema": 1, "probes": [probe]}, indent=2))
    return path


def measured_report(folder, items, *pods, **node_result):
    state = FileSource([str(write(folder / "cluster.json", node("a"), *items))]).read()
    return build_report(state, Ledger(), NOW, measurement=read_measurement(saved(folder, *pods, **node_result)))


MOVED = db(**ASKS), replica(uid=0, **ASKS), replica(1, uid=0, **ASKS)
NO_UID = {"metadata": {"labels": {}}}
SAVED = db(**ASKS), replica(**ASKS, **NO_UID)
INITIALISING = replica(2, **ASKS) | {
    "status": {"phase": "Pending", "initContainerStatuses": [{"name": "wait", "state": {"running": {}}}]}
}


@pytest.mark.parametrize(
    ("items", "pods", "isolation", "state", "host_root"),
    [
        (MOVED, [seen(0), seen(1)], "isolated", "in-user-namespace", False),
        (MOVED, [seen(0)], "not-measured", "in-user-namespace", False),
        (MOVED, [seen(0), seen(1, uid="of an earlier pod")], "not-measured", "in-user-namespace", False),
        (MOVED, [seen(0), seen(1, "not-measured")], "not-measured", "in-user-namespace", False),
        (MOVED, [seen(0), seen(1, "host-users")], "not-isolated", "failing", True),
        (MOVED, [seen(0), seen(1, "shared-range")], "not-isolated", "failing", False),
        ([db(**ASKS)], [seen(0)], "not-measured", "ready", False),
        ([db(), replica(uid=0)], [seen(0, "host-users", asks=False)], "host-users", "ready", True),
        ([db(), replica(uid=0)], [seen(0, asks=False)], "isolated", "ready", False),
        ([*MOVED, INITIALISING], [seen(0), seen(1)], "not-measured", "in-user-namespace", False),
        ([*MOVED, INITIALISING], [seen(0), seen(1), seen(2)], "isolated", "in-user-namespace", False),
        ([*MOVED, INITIALISING], [seen(0), seen(1), seen(2, "host-users")], "not-isolated", "failing", True),
        (SAVED, [seen(0)], "isolated", "in-user-namespace", False),
        (SAVED, [seen(0, node="of another cluster")], "not-measured", "in-user-namespace", False),
        (SAVED, [seen(0, time="2027-01-10T11:30:05+02:00")], "not-measured", "in-user-namespace", False),
        ([db(), replica(uid=0, **NO_UID)], [seen(0)], "host-users", "ready", True),
    ],
)
def test_a_workload_is_isolated_only_if_each_of_its_pods_was_measured(
    tmp_path, items, pods, isolation, state, host_root
):
    (row,) = measured_report(tmp_path, items, *pods).workloads
    assert (row.isolation, row.state, row.host_root) == (isolation, state, host_root)


def test_a_node_that_was_not_reached_is_named(tmp_path):
    report = measured_report(tmp_path, MOVED, seen(0, "not-measured"), result="inconclusive")
    assert review.findings(report)[1] == (
        "Measured at 2027-01-10 11:30 UTC, on 1 node: 0 workloads isolated. None of the pods that it measured runs "
        "here now. Not measured in full: 1. The probe was inconclusive on a."
    )


@pytest.mark.parametrize("output", ["text", "markdown", "csv", "html", "json"])
def test_every_format_has_the_measured_ids_and_their_time(tmp_path, output):
    cluster = write(tmp_path / "cluster.json", node("a"), *MOVED)
    options = "--from", cluster, "--isolation", saved(tmp_path, seen(0), seen(1)), "--all", "-o", output
    printed = userns_guard("report", *options, check=True).stdout
    assert all(part in printed for part in ("131072", "196607", "2027-01-10", "11:30"))


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ('"isolation",', '"node",', r"json:5: probes\[0\].kind: .* save it with `userns-guard probe isolation"),
        ('"first": 65536', '"first": "x"', r"json:19: probes\[0\].pods\[0\].hostIds\[0\].first: expected int"),
        (TIME, "yesterday", r"json:23: probes\[0\].pods\[0\].time"),
        ('"schema": 1', '"schema": 2', "json:2: schema 2 is from a later release"),
        ('"probes"', '"workloads"', "json: this is not one measurement"),
    ],
)
def test_a_file_that_is_no_measurement_is_refused(tmp_path, old, new, error):
    path = saved(tmp_path, seen())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=error):
        read_measurement(path)


def test_what_a_measurement_says_stays_text(tmp_path):
    words = "=1+1</script><img src=x>\x1b[2J"
    report = measured_report(tmp_path, MOVED, seen(0, "not-measured", node=words, detail=words))
    report = replace(report, measurement=replace(report.measurement, problems=(NodeProblem(words, "failed", words),)))
    page, cells = html.report(report), [*csv.reader(io.StringIO(csv_format.report(report)))][1]
    assert "=1+1" in page
    assert not any(markup in page for markup in ("<img", "1</script>", "\x1b"))
    assert any("=1+1" in cell for cell in cells)
    assert all(cell.isprintable() and not cell.startswith("=") for cell in cells)


@pytest.mark.parametrize("source", ["hostPath", "local"])
@pytest.mark.parametrize(("name", "kinds"), [("written", ["hostPath"]), ("pvc-81c", [])])
def test_a_path_of_the_node_counts_unless_a_provisioner_made_its_volume(tmp_path, source, name, kinds):
    storage_class = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "fast"}}
    storage = (
        storage_class | {"provisioner": "rancher.io/local-path"},
        objects.volume(name, storageClassName="fast", **{source: {"path": "/etc"}}),
        objects.claim(volumeName=name, storageClassName="fast"),
    )
    row = only_row(tmp_path, *storage, db(**CONFINED | objects.mounting_claim()))
    assert [each.kind for each in row.remaining_access] == kinds
