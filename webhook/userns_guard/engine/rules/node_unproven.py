from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    placement = subject.placement
    if unproven := placement.after_steering & placement.support.unproven:
        yield Problem(
            subject.placement_path,
            f"the pod may land on nodes not proven to run a user namespace ({placement.support.describe(unproven)}).",
            f"Run `userns-guard probe node`, or try them and label them {subject.policy.nodes.label}=true",
            cause=placement.support.cause(unproven),
        )
    elif placement.unmatched:
        yield Problem(
            subject.placement_path,
            f"{placement.unmatched}, so nothing is known of where it will run.",
            "Make sure that the nodes which will come for it can run a user namespace",
        )


RULE = Rule(
    name="node-unproven",
    level="risk",
    summary="A candidate node is unproven, or no node matches today.",
    explanation="""
Some nodes pass the version checks and still cannot run a user namespace: Talos and Bottlerocket ship with them switched
off, and kubelets 1.30 to 1.32 have the feature gate off. A probe or an administrator's label settles it. Where no node
matches, an autoscaler may bring one, so the pod is not refused. Nor is a pod for Fargate, which gets a new node.

Kernels 5.19 to 6.2 can run a pod that mounts no tmpfs: no Secret, projected, downward API or memory volume, and no
ServiceAccount token. They count as unproven for such a pod, and for one that names a ServiceAccount, which may switch
the token off.
""",
    check=check,
)
