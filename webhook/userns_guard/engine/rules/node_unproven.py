from collections.abc import Iterator

from userns_guard.engine import fixes
from userns_guard.engine.resolve.node_support import SupportIndex
from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model import keys
from userns_guard.model.node_index import NodeSet


def check(subject: Subject) -> Iterator[Problem]:
    placement, label = subject.placement, subject.policy.nodes.label
    if unproven := placement.after_steering & placement.support.unproven:
        yield Problem(
            subject.placement_path,
            f"the pod may land on nodes not proven to run a user namespace ({placement.support.describe(unproven)}).",
            f"Run {_probe_of(unproven, placement.support)}, or try them and label them {label}=true",
            cause=placement.support.cause(unproven),
        )
    elif placement.unmatched:
        fix = "Make sure that the nodes which will come for it can run a user namespace"
        if placement.gets_fargate_node:
            fix = fixes.either("Try it there", fixes.leave_platform(placement.managed_by))
        yield Problem(subject.placement_path, f"{placement.unmatched}, so nothing is known of where it will run.", fix)


def _probe_of(nodes: NodeSet, support: SupportIndex) -> str:
    cause = support.cause(nodes)
    if len(cause.nodes) == cause.node_count:
        return fixes.probe_command("node", cause.nodes)
    if not nodes & ~support.nodes.labelled(keys.STATUS, "unproven"):
        return fixes.probe_command("node", (), "-l", f"{keys.STATUS}=unproven")
    return fixes.probe_command("node", (), "--all")


RULE = Rule(
    name="node-unproven",
    level="risk",
    summary="A candidate node is unproven, or no node matches today.",
    explanation="""
Some nodes pass the version checks and still fail some or all such pods. Talos and Bottlerocket ship with user
namespaces switched off, and kubelets 1.30 to 1.32 have the feature gate off. Failures are also reported from nodes that
run in a container (kind, k3d, minikube's docker driver), from GKE Image Streaming and from Fargate. A probe, an
administrator's label, or a pod that is ready there in a user namespace settles it. Where no node matches, an autoscaler
may bring one, so the pod is not refused. Nor is a pod for Fargate, which gets a new node.

Kernels 5.19 to 6.2 can run a pod that mounts no tmpfs: no Secret, projected, downward API or memory volume, and no
ServiceAccount token. They count as unproven for such a pod, and for one that names a ServiceAccount, which may switch
the token off.
""",
    check=check,
)
