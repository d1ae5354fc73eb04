from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    for problem in subject.volume_problems:
        if problem.certainty == "unproven":
            yield Problem(problem.mount.path, problem.message, problem.fix, cause=problem.cause)


RULE = Rule(
    name="volume-unproven",
    level="risk",
    summary="Whether a mounted volume can be idmapped cannot be told from the API.",
    explanation="""
The driver is unknown, the PVC is missing, the volume is a directory on the node, it is CephFS, FUSE or ZFS, or only
some candidate nodes can idmap it. Settle it with `userns-guard probe class`, with the annotation
`userns-guard.io/idmap` on the StorageClass or PersistentVolume, or with a `storage` entry in the policy. A ready pod in
a user namespace settles the PVCs that it mounts.
""",
    bad="""
containers:
- name: app
  volumeMounts: [{name: data, mountPath: /data}]
volumes:
- name: data
  csi: {driver: unknown.example.org}
""",
    good="""
containers:
- name: app
  volumeMounts: [{name: data, mountPath: /data}]
volumes:
- name: data
  csi: {driver: secrets-store.csi.k8s.io}
""",
    check=check,
)
