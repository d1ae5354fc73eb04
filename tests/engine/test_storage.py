"""From a mounted volume to a verdict."""

import json

import pytest

from tests.support.judging import judge, rules_of
from tests.support.objects import (
    NFS,
    affinity,
    asking,
    claim,
    container,
    mounting,
    mounting_claim,
    node,
    old_node,
    storage_class,
    volume,
    workload,
)
from userns_guard.catalog.storage import BLOCK, storage_catalog

ONCE, MANY, READERS = "ReadWriteOnce", "ReadWriteMany", "ReadOnlyMany"
EBS, LOCAL_PATH = "ebs.csi.aws.com", "rancher.io/local-path"
DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}


def csi(driver, fs_type="", **attributes):
    return {"csi": {"driver": driver, "fsType": fs_type, "volumeAttributes": attributes}}


def word(value):
    return {"userns-guard.io/idmap": value}


def probe(result, **fields):
    return {"userns-guard.io/probe": json.dumps({"version": 1, "result": result, "detail": "no idmap"} | fields)}


def bound(source, *around, mode=ONCE, **fields):
    return judge(asking(**mounting_claim()), claim(volumeName="pv"), volume(modes=[mode], **source, **fields), *around)


@pytest.mark.parametrize(
    ("source", "mode", "verdict"),
    [
        (csi(EBS), ONCE, "ready"),
        (csi(EBS, "XFS"), MANY, "ready"),
        (csi(EBS, "ocfs2"), MANY, "uncertain"),
        (csi(EBS, "reiserfs"), ONCE, "uncertain"),
        (csi("openshift-storage.rbd.csi.ceph.com"), ONCE, "ready"),
        (csi("rook-ceph.nfs.csi.ceph.com"), ONCE, "blocked"),
        (csi("efs.csi.aws.com", "ext4"), ONCE, "blocked"),
        (csi("fsx.openzfs.csi.aws.com"), MANY, "blocked"),
        (csi("fsx.csi.aws.com"), MANY, "blocked"),
        (csi("smb.csi.k8s.io"), MANY, "blocked"),
        (csi("file.csi.azure.com"), MANY, "blocked"),
        (csi("file.csi.azure.com", "ext4"), ONCE, "uncertain"),
        (csi("file.csi.azure.com", fsType="xfs"), ONCE, "uncertain"),
        (csi("s3.csi.aws.com"), MANY, "blocked"),
        (csi("gcsfuse.csi.storage.gke.io"), MANY, "uncertain"),
        (csi("driver.longhorn.io", "ext4"), READERS, "blocked"),
        (csi("driver.longhorn.io", "ext4", share="true"), ONCE, "blocked"),
        (csi("driver.longhorn.io", "ext4", migratable="true"), MANY, "ready"),
        (csi("csi.vsphere.vmware.com", type="vSphere CNS File Volume"), ONCE, "blocked"),
        (csi("csi.vsphere.vmware.com", type="vSphere CNS Block Volume"), MANY, "ready"),
        (csi("linstor.csi.linbit.com", **{"linstor.csi.linbit.com/nfs-export": "nfs://a/b"}), MANY, "blocked"),
        (csi("linstor.csi.linbit.com"), MANY, "ready"),
        (csi("csi.trident.netapp.io", protocol="block"), ONCE, "ready"),
        (csi("csi.san.synology.com"), ONCE, "ready"),
        (csi("csi.san.synology.com", protocol="smb"), ONCE, "blocked"),
        (csi("org.example.truenas", node_attach_driver="iscsi"), ONCE, "ready"),
        (csi("org.example.truenas", node_attach_driver="nfs"), ONCE, "blocked"),
        (csi("org.example.truenas", node_attach_driver="zfs-local"), ONCE, "uncertain"),
        (csi("blob.csi.azure.com", Protocol="NFS"), MANY, "blocked"),
        (csi("blob.csi.azure.com"), MANY, "uncertain"),
        (csi("zfs.csi.openebs.io", "zfs"), ONCE, "uncertain"),
        (csi("zfs.csi.openebs.io", "ext4"), ONCE, "ready"),
        (csi("zfs.csi.openebs.io", "ext4", fstype="zfs"), ONCE, "uncertain"),
        (csi("pxd.portworx.com"), ONCE, "ready"),
        (csi("pxd.portworx.com", shared="true"), ONCE, "uncertain"),
        (csi("csi-powerstore.dellemc.com") | {"mountOptions": ["nfsvers=4"]}, ONCE, "uncertain"),
        (csi("pxd.portworx.com"), MANY, "uncertain"),
        (csi("unknown.example.org", "ext4"), MANY, "uncertain"),
        (csi("unknown.example.org", "cifs"), ONCE, "blocked"),
        (csi("unknown.example.org") | {"mountOptions": ["hard,nfsvers=4.1"]}, ONCE, "blocked"),
        ({"azureFile": {}}, MANY, "blocked"),
        ({"cephfs": {}}, MANY, "uncertain"),
        ({"glusterfs": {}}, MANY, "uncertain"),
        ({"flexVolume": {"fsType": "ext4"}}, ONCE, "uncertain"),
        ({"awsElasticBlockStore": {}}, ONCE, "ready"),
        ({"fc": {"fsType": "xfs"}}, ONCE, "ready"),
        ({"local": {"path": "/dev/sdb", "fsType": "xfs"}}, ONCE, "ready"),
        ({"local": {"path": "/mnt/a"}}, ONCE, "uncertain"),
        ({"hostPath": {"path": "/sys/kernel"}}, ONCE, "blocked"),
        ({"aSourceOfTheFuture": {}}, ONCE, "uncertain"),
    ],
)
def test_a_bound_volume(source, mode, verdict):
    assert bound(source, mode=mode).verdict == verdict


@pytest.mark.parametrize(
    ("provisioner", "parameters", "mode", "verdict"),
    [
        ("kubernetes.io/gce-pd", {}, ONCE, "ready"),
        ("cluster.local/data-nfs-server-provisioner", {}, ONCE, "blocked"),
        ("kubernetes.io/no-provisioner", {}, ONCE, "uncertain"),
        ("csi.vsphere.vmware.com", {}, READERS, "blocked"),
        ("csi.vsphere.vmware.com", {}, ONCE, "ready"),
        ("linstor.csi.linbit.com", {}, MANY, "blocked"),
        ("linstor.csi.linbit.com", {}, READERS, "ready"),
        ("csi.trident.netapp.io", {"backendType": "ontap-nas-economy"}, ONCE, "blocked"),
        ("csi.trident.netapp.io", {"backendType": "solidfire-san"}, ONCE, "ready"),
        ("csi.trident.netapp.io", {}, ONCE, "uncertain"),
        ("zfs.csi.openebs.io", {"fstype": "zfs"}, ONCE, "uncertain"),
        ("unknown.example.org", {"csi.storage.k8s.io/fstype": "nfs4"}, ONCE, "blocked"),
    ],
)
def test_a_pvc_that_is_not_bound_yet(provisioner, parameters, mode, verdict):
    around = claim(modes=[mode], storageClassName="c"), storage_class("c", provisioner, parameters=parameters)
    assert judge(asking(**mounting_claim()), *around).verdict == verdict


def test_the_message_gives_the_whole_trail():
    assert str(bound(csi("nfs.csi.k8s.io")).refusals[0]) == (
        'volume-no-idmap: volume "data" is NFS (PVC data -> PV pv -> nfs.csi.k8s.io), and it cannot be mounted in '
        "a user namespace. Move the data to a block volume, or remove hostUsers: false."
    )


def test_the_newest_default_storage_class_is_taken_only_by_a_pvc_that_names_none():
    older, newer = storage_class("a", EBS, DEFAULT), storage_class("b", "nfs.csi.k8s.io", DEFAULT)
    older["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    newer["metadata"]["creationTimestamp"] = "2026-02-01T00:00:00Z"
    pod = asking(**mounting_claim())
    assert judge(pod, claim(), older, newer).verdict == "blocked"
    assert judge(pod, claim(storageClassName=""), older, newer).verdict == "uncertain"
    assert judge(pod, claim(volumeName="unseen"), older, newer).verdict == "uncertain"


@pytest.mark.parametrize(
    ("source", "on_volume", "on_class", "verdict"),
    [
        (csi(LOCAL_PATH), {}, word("supported"), "ready"),
        (csi(LOCAL_PATH), word("unsupported"), word("supported"), "blocked"),
        (csi(LOCAL_PATH), word("supported"), word("unsupported"), "ready"),
        (csi(EBS), {}, word("unsupported"), "blocked"),
        (NFS, word("supported"), probe("passed"), "blocked"),
        (csi(LOCAL_PATH), {}, probe("passed"), "ready"),
        (csi(EBS), {}, probe("failed"), "blocked"),
        (csi(LOCAL_PATH), {}, probe("failed") | word("supported"), "ready"),
        (csi(LOCAL_PATH), {}, probe("passed", version=2), "uncertain"),
        (csi(LOCAL_PATH), {}, {"userns-guard.io/probe": "{"}, "uncertain"),
    ],
)
def test_the_annotation_then_a_probe_then_the_catalog(source, on_volume, on_class, verdict):
    decision = bound(source, storage_class("c", "any", on_class), annotations=on_volume, storageClassName="c")
    assert decision.verdict == verdict


@pytest.mark.parametrize(
    ("driver", "record", "mode", "verdict"),
    [
        ("driver.longhorn.io", probe("failed", accessMode=MANY), ONCE, "ready"),
        ("driver.longhorn.io", probe("failed"), "ReadWriteOncePod", "blocked"),
        ("pxd.portworx.com", probe("passed"), MANY, "uncertain"),
        ("pxd.portworx.com", probe("passed", accessMode=MANY), MANY, "ready"),
        ("unknown.example.org", probe("passed"), MANY, "ready"),
    ],
)
def test_a_probe_speaks_for_access_modes_like_the_one_that_it_tried(driver, record, mode, verdict):
    known = storage_class("c", driver, record)
    assert bound(csi(driver), known, mode=mode, storageClassName="c").verdict == verdict
    assert judge(asking(**mounting_claim()), claim(modes=[mode], storageClassName="c"), known).verdict == verdict


@pytest.mark.parametrize("driver", [LOCAL_PATH, EBS])
def test_a_misspelt_annotation_is_reported(driver):
    (finding,) = bound(csi(driver), annotations=word("unsuported")).findings
    assert 'unsuported on PV pv has no effect; did you mean "unsupported"?' in finding.message


def test_the_policys_entries_come_first():
    pod = asking(**mounting(csi("s3.csi.aws.com", tier="disk")))
    entry = {"driver": "s3.*", "filesystem": "block"}
    assert judge(pod, storage=[entry]).verdict == "ready"
    assert judge(pod, storage=[entry | {"when": {"parameters": {"tier": ["bucket"]}}}]).verdict == "blocked"


@pytest.mark.parametrize(
    ("path", "sub_path", "rule"),
    [
        *[
            (path, "", "volume-no-idmap")
            for path in ("/proc", "/sys/", "//dev/fuse", "/var/../dev", "/sys/fs/cgroup/cpu")
        ],
        *[(path, "", "host-path") for path in ("/", "/devices", "/dev/shm/a", "/dev/hugepages", "/sys/fs/cgroup")],
        ("/dev/hugepages-1Gi/a", "", "host-path"),
        ("/dev/shmem", "", "volume-no-idmap"),
        ("/", "proc", "volume-no-idmap"),
        ("/dev", "shm", "host-path"),
    ],
)
def test_a_path_on_the_node(path, sub_path, rule):
    assert rules_of(judge(asking(**mounting({"hostPath": {"path": path}}, subPath=sub_path)))) == [rule]


HUGE_PAGES, IMAGE = {"emptyDir": {"medium": "HugePages"}}, {"image": {"reference": "models:1"}}
EL9 = "5.14.0-570.83.1.el9_6.x86_64"


@pytest.mark.parametrize(
    ("source", "field", "versions", "verdict"),
    [
        (HUGE_PAGES, "kernelVersion", ["6.9.0", "6.12.1"], "ready"),
        (HUGE_PAGES, "kernelVersion", ["6.8.0", "6.12.1"], "uncertain"),
        (HUGE_PAGES, "kernelVersion", ["6.8.0"], "blocked"),
        (HUGE_PAGES, "kernelVersion", [EL9], "uncertain"),
        (HUGE_PAGES, "kernelVersion", [], "uncertain"),
        ({"emptyDir": {"medium": "Memory"}}, "kernelVersion", [EL9], "ready"),
        (csi("secrets-store.csi.k8s.io"), "kernelVersion", [EL9], "ready"),
        ({"cephfs": {}}, "kernelVersion", ["6.6.0"], "blocked"),
        ({"cephfs": {}}, "kernelVersion", ["6.7.0"], "uncertain"),
        (csi("cephfs.csi.ceph.com", mounter="fuse"), "kernelVersion", ["6.8.0"], "blocked"),
        (
            IMAGE,
            "containerRuntimeVersion",
            [f"containerd://{v}" for v in ("2.1.7", "2.2.2", "2.3.0", "3.0.0")],
            "ready",
        ),
        (IMAGE, "containerRuntimeVersion", [f"containerd://{v}" for v in ("2.0.9", "2.1.6", "2.2.1")], "blocked"),
        (IMAGE, "containerRuntimeVersion", ["cri-o://1.33.8"], "uncertain"),
    ],
)
def test_what_needs_more_of_the_node(source, field, versions, verdict):
    nodes = [node(f"node-{number}", **{field: version}) for number, version in enumerate(versions)]
    assert judge(asking(**mounting(source)), *nodes).verdict == verdict


@pytest.mark.parametrize(
    ("kernels", "verdict"), [([EL9], "ready"), (["6.6.0"], "ready"), (["6.6.0", "6.8.0"], "uncertain")]
)
def test_a_probe_that_passed_outranks_version_numbers_unless_another_node_explains_it(kernels, verdict):
    nodes = [node(f"node-{number}", kernelVersion=kernel) for number, kernel in enumerate(kernels)]
    assert (
        bound({"cephfs": {}}, storage_class("c", "any", probe("passed")), *nodes, storageClassName="c").verdict
        == verdict
    )


def stateful_set(replicas, template_class):
    item = workload("StatefulSet", "db", hostUsers=False, **container(volumeMounts=[{"name": "data"}]))
    item["spec"] |= {"replicas": replicas, "volumeClaimTemplates": [claim(storageClassName=template_class)]}
    return item


CLASSES = storage_class("block", EBS), storage_class("share", "nfs.csi.k8s.io")


@pytest.mark.parametrize(
    ("replicas", "template", "existing", "verdict"),
    [
        (1, "block", {0: "share"}, "blocked"),
        (0, "block", {0: "share"}, "blocked"),
        (1, "share", {0: "block"}, "ready"),
        (2, "share", {0: "block"}, "blocked"),
        (1, "block", {1: "share"}, "ready"),
        (2_000_000_000, "block", {}, "ready"),
    ],
)
def test_claim_templates_resolve_through_the_pvcs_that_exist(replicas, template, existing, verdict):
    claims = [claim(f"data-db-{ordinal}", storageClassName=name) for ordinal, name in existing.items()]
    assert judge(stateful_set(replicas, template), *claims, *CLASSES).verdict == verdict


def test_one_replica_whose_pv_is_on_an_old_node_blocks_the_set():
    around = [node("new", {"host": "new"}), old_node("old", {"host": "old"})]
    for ordinal, host in enumerate(["new", "old"]):
        (required,) = affinity([("host", "In", host)])["affinity"]["nodeAffinity"].values()
        around += [
            claim(f"data-db-{ordinal}", volumeName=host),
            volume(host, nodeAffinity={"required": required}, **csi(EBS)),
        ]
    assert rules_of(judge(stateful_set(1, "block"), *around)) == []
    (finding,) = judge(stateful_set(2, "block"), *around).refusals
    assert finding.message.startswith(
        "a replica's PersistentVolume holds it to nodes that cannot run a user namespace (old: "
    )


@pytest.mark.parametrize(("host", "rules"), [("new", []), ("old", ["node-incompatible"])])
def test_a_pvc_that_nothing_mounts_still_holds_the_pod_to_its_node(host, rules):
    (required,) = affinity([("host", "In", host)])["affinity"]["nodeAffinity"].values()
    around = [node("new", {"host": "new"}), old_node("old", {"host": "old"})]
    around += [claim("data-db-0", volumeName="pv"), volume(nodeAffinity={"required": required}, **NFS)]
    unmounting_set = stateful_set(1, "block")
    unmounting_set["spec"]["template"]["spec"] |= container()
    for item in (asking(volumes=mounting_claim("data-db-0")["volumes"]), unmounting_set):
        assert rules_of(judge(item, *around)) == rules


def test_every_catalog_entry_has_a_source_and_a_known_filesystem():
    catalog = storage_catalog()
    assert all(entry.source and entry.filesystem in (BLOCK, *catalog.filesystems) for entry in catalog.drivers)
    assert set(catalog.host_paths.values()) <= set(catalog.filesystems)
    assert all(known.doubt for known in catalog.filesystems.values() if known.idmap == "unproven")
