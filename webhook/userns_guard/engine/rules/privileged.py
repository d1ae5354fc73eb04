from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    for path, container in subject.containers:
        if container.security_context.privileged:
            message = f'container "{container.name}" is privileged, but in a user namespace has no power over the node.'
            fix = "Make sure by a functional test that it needs none"
            if path.startswith("initContainers"):
                message += " If it sets a node-wide sysctl, such as vm.max_map_count, the pod is unlikely to start."
                fix = "Make its change on the node instead and remove it, or test that it needs no such power"
            yield Problem(subject.at(f"{path}.securityContext.privileged"), message, fix)


RULE = Rule(
    name="privileged",
    level="risk",
    summary="A privileged container loses its power over the node.",
    explanation="""
In a user namespace a privileged container is root of its own pod only. For a CI runner that builds images, that is the
largest gain there is. For an agent that configures the node it is a silent break: with `Bidirectional` propagation, for
one, its mounts never reach the node. Only a functional test tells which.

An init container that sets a node-wide sysctl, as Elasticsearch's does with `vm.max_map_count`, is expected to fail and
hold up the pod. Set the sysctl on the node instead.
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
