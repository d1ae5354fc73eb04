from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    for obstacle in subject.obstacles:
        if obstacle.certainty == "unproven":
            yield Problem(obstacle.mount.path, obstacle.message, obstacle.fix)


RULE = Rule(
    name="volume-unproven",
    level="risk",
    summary="Whether a mounted volume can be idmapped cannot be told from the API.",
    explanation="""
The driver is unknown, the claim is missing, the volume is a directory on the node, it is CephFS, FUSE or ZFS, or only
some candidate nodes can idmap it. Settle it with `userns-guard probe class`, with the annotation
`userns-guard.io/idmap` on the class or volume, or with a `storage` entry in the policy.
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
