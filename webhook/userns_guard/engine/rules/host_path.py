from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    for mount in subject.mounts:
        if mount.host_path and mount.filesystem and mount.filesystem.idmap != "never":
            doubt = mount.filesystem.doubt
            yield Problem(
                mount.path,
                f'volume "{mount.name}" mounts {mount.host_path} from the node, which may fail: {doubt}. '
                "Where it works, the container's root is the real root on those files.",
                "Use a PersistentVolumeClaim or an emptyDir, or try it on each kind of node",
                cause=mount.cause,
            )


RULE = Rule(
    name="host-path",
    level="risk",
    summary="A directory of the node is mounted.",
    explanation="""
The API does not show which filesystem lies under a `hostPath`, so the mount may fail. Where it works it is idmapped, so
what the container's root writes there belongs to the node's root: the user namespace does not protect those files.
""",
    bad="""
containers:
- name: app
  volumeMounts: [{name: cache, mountPath: /cache}]
volumes:
- name: cache
  hostPath: {path: /var/cache/app}
""",
    good="""
containers:
- name: app
  volumeMounts: [{name: cache, mountPath: /cache}]
volumes:
- name: cache
  emptyDir: {}
""",
    check=check,
)
