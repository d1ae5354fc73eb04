from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    for problem in subject.volume_problems:
        if problem.certainty == "never":
            yield Problem(
                problem.mount.path, problem.message, problem.fix, rests_on=problem.rests_on, cause=problem.cause
            )


RULE = Rule(
    name="volume-no-idmap",
    level="blocker",
    fatal=True,
    summary="A mounted volume is on a filesystem that cannot be idmapped.",
    explanation="""
The runtime idmaps every volume that a container mounts, read-only and `subPath` mounts too, and the container does not
start if the filesystem refuses. NFS, SMB and Lustre never allow it, nor do `/proc`, `/sys` and `/dev`. Others need a
newer kernel or runtime than any candidate node has. A PersistentVolumeClaim (PVC) is followed to its
PersistentVolume (PV), else to its StorageClass, else to the default StorageClass. A StorageClass or PV that is marked
`unsupported`, or whose probe failed, counts too.

A `hostPath` to `/dev/net/tun`, `/dev/fuse` or `/dev/kvm` fails for the same reason. Get such a device from a device
plugin, or from the `base_runtime_spec` of a containerd runtime handler.
""",
    bad="""
containers:
- name: app
  volumeMounts: [{name: data, mountPath: /data}]
volumes:
- name: data
  nfs: {server: nas, path: /data}
""",
    good="""
containers:
- name: app
  volumeMounts: [{name: data, mountPath: /data}]
volumes:
- name: data
  iscsi: {targetPortal: san, iqn: "iqn.2001-04.org.example:data", lun: 0, fsType: xfs}
""",
    check=check,
)
