"""The IDs that running containers have from their images."""

import pytest

from tests.support.judging import NOW, report_of
from tests.support.objects import (
    ASKS,
    claim,
    mounting_claim,
    node,
    operators_pod,
    owned,
    pod,
    running,
    volume,
    workload,
    write,
)
from userns_guard.report.check import check_manifests
from userns_guard.sources.offline import FileSource

HIGH = 100_000
USER, GROUP, SUPPLEMENTAL = (HIGH, HIGH), (1000, HIGH), (1000, 1000, HIGH)
DIGEST = "db@sha256:" + "0" * 64


def app(image="db:1", **fields):
    return {"containers": [{"name": "app", "image": image, **fields}]}


def context(**fields):
    return app() | {"securityContext": fields}


def db_pod(ids, spec, name="app"):
    return running(owned(pod("db-0", **spec), "StatefulSet", "db"), "worker", users={name: ids})


def found_in(row):
    return [(f.level, f.path, f.message, f.fix) for f in row.findings if f.rule == "id-out-of-range"]


def findings(folder, live_pod, spec, *around):
    """What `report` finds once the template has this spec. `check` must find the same."""
    template, cluster = workload("StatefulSet", "db", **spec), (node("worker"), live_pod, *around)
    (row,) = report_of(folder, template, *cluster).workloads
    state = FileSource([str(write(folder / "live.json", *cluster))]).read()
    (checked,) = check_manifests(FileSource([str(write(folder / "db.json", template))]).inventory, state, NOW).workloads
    assert found_in(checked) == found_in(row)
    return found_in(row)


def test_the_finding_names_the_container_the_image_and_the_way_out(tmp_path):
    assert findings(tmp_path, db_pod(USER, app()), app() | ASKS) == [
        (
            "blocker",
            "spec.template.spec.containers[0].image",
            'a running pod shows that container "app" has user 100000 from its image db:1, but a user namespace holds '
            "only IDs 0-65535.",
            "Set runAsUser to at most 65535, or use an image with a lower USER, or remove hostUsers: false.",
        )
    ]


@pytest.mark.parametrize(
    ("ids", "before", "after", "level"),
    [
        ((65535, 65535), app(), app(), None),
        ((65536, 0), app(), app(), "blocker"),
        (GROUP, app(), app(), "blocker"),
        (SUPPLEMENTAL, app(), app(), "blocker"),
        (USER, app(), app("db:2"), None),
        (USER, app(), context(runAsUser=1000), None),
        (USER, app(), app(securityContext={"runAsUser": 1000}), None),
        (USER, app(), context(runAsGroup=1000, fsGroup=1000), "blocker"),
        (GROUP, app(), context(runAsGroup=1000), None),
        (GROUP, context(runAsUser=1000), context(runAsUser=1000), "blocker"),
        (GROUP, context(runAsUser=1000), context(runAsUser=1001), None),
        (SUPPLEMENTAL, app(), context(runAsGroup=2000), "blocker"),
        (SUPPLEMENTAL, app(), context(supplementalGroupsPolicy="Merge"), "blocker"),
        (SUPPLEMENTAL, app(), context(supplementalGroupsPolicy="Strict"), None),
        (USER, app(), app(imagePullPolicy="Always"), "risk"),
        (USER, app("db"), app("db"), "risk"),
        (USER, app("registry:5000/db"), app("registry:5000/db"), "risk"),
        (USER, app("db:latest"), app("db:latest", imagePullPolicy="IfNotPresent"), "blocker"),
        (USER, app(DIGEST), app(DIGEST, imagePullPolicy="Always"), "blocker"),
        # It runs in a user namespace, so that node's range is wider.
        (USER, app() | ASKS, app() | ASKS, None),
    ],
)
def test_an_id_counts_while_what_decides_it_is_the_same(tmp_path, ids, before, after, level):
    assert [each[0] for each in findings(tmp_path, db_pod(ids, before), after)] == ([level] if level else [])


@pytest.mark.parametrize(
    ("ids", "spec"),
    [
        ((HIGH, 0), context(runAsUser=HIGH)),
        (GROUP, context(runAsGroup=HIGH)),
        (SUPPLEMENTAL, context(fsGroup=HIGH)),
        (SUPPLEMENTAL, context(supplementalGroups=[HIGH])),
    ],
)
def test_an_id_from_the_spec_is_not_blamed_on_the_image(tmp_path, ids, spec):
    (finding,) = findings(tmp_path, db_pod(ids, spec), spec)
    assert "securityContext" in finding[1]


def test_a_group_from_a_persistent_volume_is_not_blamed_on_the_image(tmp_path):
    annotated = volume(annotations={"pv.beta.kubernetes.io/gid": str(HIGH)}, csi={"driver": "ebs.csi.aws.com"})
    spec = mounting_claim()
    (finding,) = findings(tmp_path, db_pod(SUPPLEMENTAL, spec), spec, claim(volumeName="pv"), annotated)
    assert "PersistentVolume pv adds group 100000" in finding[2]


@pytest.mark.parametrize("fields", [{}, {"restartPolicy": "Always"}], ids=["init", "sidecar"])
def test_init_containers_count(tmp_path, fields):
    spec = app() | {"initContainers": [{"name": "first", "image": "first:1", **fields}]}
    (finding,) = findings(tmp_path, db_pod(USER, spec, "first"), spec)
    assert finding[:2] == ("blocker", "spec.template.spec.initContainers[0].image")


def test_a_wider_range_holds_it(tmp_path):
    wider = {"apiVersion": "userns-guard.io/v1", "kind": "Policy", "idsPerPod": 131072}
    assert findings(tmp_path, db_pod(USER, app()), app(), wider) == []


def test_a_report_sees_added_containers_and_operators_pods_and_blames_no_neighbour(tmp_path):
    meshed = {"containers": [*app()["containers"], {"name": "proxy", "image": "proxy:1"}]}
    rows = report_of(
        tmp_path,
        node("worker"),
        workload("StatefulSet", "db", **app()),
        db_pod(USER, meshed, "proxy"),
        running(operators_pod("orders", **app()), "worker", users={"app": GROUP}),
        running(pod("bare", **app()), "worker", users={"app": SUPPLEMENTAL}),
        workload("Deployment", "neighbour", **app()),
    ).workloads
    verdicts = {row.name: row.verdict for row in rows}
    assert verdicts == {"db": "blocked", "orders": "blocked", "bare": "blocked", "neighbour": "ready"}


def test_a_claim_template_that_nothing_mounts_does_not_hide_the_images_group(tmp_path):
    template = workload("StatefulSet", "db", **app())
    template["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": {}}]
    live = app() | {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]}
    (row,) = report_of(tmp_path, node("worker"), template, db_pod(SUPPLEMENTAL, live)).workloads
    assert [each[0] for each in found_in(row)] == ["blocker"]
