from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    for path, container in subject.containers:
        if container.security_context.privileged:
            yield Problem(
                subject.at(f"{path}.securityContext.privileged"),
                f'container "{container.name}" is privileged. It will start, with no power over the node.',
                "Make sure by a functional test that it needs none",
            )


RULE = Rule(
    name="privileged",
    level="risk",
    summary="A privileged container loses its power over the node.",
    explanation="""
In a user namespace a privileged container is root of its own pod only. For a CI runner that builds images, that is the
largest gain there is. For an agent that configures the node it is a silent break: with `Bidirectional` propagation, for
one, its mounts never reach the node. Only a functional test tells which.
""",
    bad="""
containers:
- name: app
  securityContext: {privileged: true}
""",
    good="""
containers:
- name: app
  securityContext: {capabilities: {add: [SYS_ADMIN]}}
""",
    check=check,
)
