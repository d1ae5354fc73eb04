from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model.pod import Container

# The kernel checks these against the node's own user namespace. ALL includes them.
_VOID = frozenset({
    "ALL", "AUDIT_CONTROL", "AUDIT_READ", "AUDIT_WRITE", "BLOCK_SUSPEND", "BPF", "IPC_LOCK", "LINUX_IMMUTABLE",
    "MAC_ADMIN", "MAC_OVERRIDE", "MKNOD", "PERFMON", "SYSLOG", "SYS_MODULE", "SYS_NICE", "SYS_PACCT", "SYS_RAWIO",
    "SYS_RESOURCE", "SYS_TIME", "WAKE_ALARM",
})  # fmt: skip


def void_capabilities(container: Container) -> list[str]:
    added = container.security_context.capabilities.add
    return [name for name in added if name.upper().removeprefix("CAP_") in _VOID]


def check(subject: Subject) -> Iterator[Problem]:
    for path, container in subject.containers:
        if container.security_context.capabilities.add and (void := void_capabilities(container)):
            yield Problem(
                subject.at(f"{path}.securityContext.capabilities.add"),
                f'container "{container.name}" adds {", ".join(dict.fromkeys(void))}, '
                "which has no power over the node in a user namespace.",
                "Test that it works without, and drop the capability",
            )


RULE = Rule(
    name="capability-void",
    level="risk",
    summary="An added capability has no effect in a user namespace.",
    explanation="""
Capabilities hold only over what the pod's own namespaces own. Those that govern the whole machine, such as
`SYS_MODULE`, `SYS_TIME`, `MKNOD`, `IPC_LOCK`, `SYS_NICE` and `BPF`, are granted and do nothing: the pod starts, and the
call fails later. `SYS_ADMIN`, `NET_ADMIN` and `NET_RAW` work inside the pod.
""",
    bad="""
containers:
- name: app
  securityContext: {capabilities: {add: [IPC_LOCK]}}
""",
    good="""
containers:
- name: app
  securityContext: {capabilities: {add: [NET_ADMIN]}}
""",
    check=check,
)
