"""Tells a pod that steering holds Pending from one that would be Pending anyway."""

from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.engine.resolve.candidates import allowed_by_spec, selected_by
from userns_guard.engine.steering import without_steering
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster, Scheduling
from userns_guard.model.text import listed
from userns_guard.model.workload import Workload

_PATH = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"


def blame_steering(
    workload: Workload, complaint: str, cluster: Cluster, label: str = keys.COMPATIBLE
) -> Diagnosis | None:
    """`complaint` is the scheduler's."""
    spec, nodes = workload.spec, cluster.nodes
    required, own = spec.affinity.node_affinity.required, without_steering(workload, label)
    if required is None or own == spec or "node affinity" not in complaint:
        return None

    which = "nodes that cannot run a user namespace"
    if nodes.everything:
        runtime_class = cluster.runtime_classes.get(spec.runtime_class_name)
        scheduling = runtime_class.scheduling if runtime_class else Scheduling()
        allowed = allowed_by_spec(own, scheduling, nodes)
        barred = allowed & ~selected_by(required, nodes)
        if not barred:
            return None
        which += f" ({listed(nodes.names(barred))})"
    return Diagnosis(
        cause="held-by-steering",
        user_namespace=True,
        message=f"steering keeps the pod off {which}, and no other node can take it.",
        fix="Add or upgrade nodes (`userns-guard report` gives each one's reasons), or remove hostUsers: false.",
        path=_PATH,
    )
