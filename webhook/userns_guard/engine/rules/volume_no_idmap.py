from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    for obstacle in subject.obstacles:
        if obstacle.certainty == "never":
            yield Problem(obstacle.mount.path, obstacle.message, obstacle.fix, rests_on=obstacle.rests_on)


RULE = Rule(
    name="volume-no-idmap",
    level="blocker",
    fatal=True,
    summary="A mounted volume is on a filesystem that cannot be idmapped.",
    explanation="""
The runtime idmaps every volume that a container mounts, read-only and `subPath` mounts too, and the container does not
start if the filesystem refuses. NFS, SMB and Lustre never allow it, nor do `/proc`, `/sys` and `/dev`. Others need a
newer kernel or runtime than any candidate node has. A claim is followed to its bound volume, else to its class, else to
the default class. A class or volume that is marked `unsupported`, or whose probe failed, counts too.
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
