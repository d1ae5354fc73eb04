from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    placement = subject.placement
    if not placement.unavoidable:
        return
    if placement.unavoidable == placement.candidates:
        what, fix = "no node that the pod can land on can run", "let the pod onto others"
        if subject.spec.runtime_class_name:
            fix += ", choose another RuntimeClass"
    elif subject.workload.entry.every_node:
        kind = subject.workload.kind
        what, fix = f"the {kind} covers nodes that cannot run", f"keep the {kind} off them"
    else:
        what, fix = "a replica's PersistentVolume holds it to nodes that cannot run", "move the volume"
    yield Problem(
        subject.placement_path,
        f"{what} a user namespace ({placement.support.describe(placement.unavoidable)}).",
        f"{placement.support.remedy(placement.unavoidable, 'those nodes')}, {fix}",
        rests_on=subject.placement_rests_on,
        cause=placement.support.cause(placement.unavoidable),
    )


RULE = Rule(
    name="node-incompatible",
    level="blocker",
    fatal=True,
    summary="Every node that the pod can land on is incompatible.",
    explanation="""
The scheduler does not check whether a node can run a user namespace. Candidate nodes are those that the pod's
`nodeName`, `nodeSelector`, required affinity, tolerations, RuntimeClass, namespace's node selector, PersistentVolumes
and StorageClasses' `allowedTopologies` allow. For a DaemonSet one incompatible candidate is enough, as it is for a
StatefulSet with one replica whose volume lies on such a node. `userns-guard report` gives each node's reasons.

The API does not show whether the PodNodeSelector and ExtendedResourceToleration admission plugins are on, so a pod is
refused only if it would fail either way. The taints of a node that is starting or leaving do not count.

Nobody can upgrade or configure the nodes of Fargate or EKS Auto Mode, so there the way out is a managed node group.
""",
    check=check,
)
