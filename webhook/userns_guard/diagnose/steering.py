"""Tells a pod that steering holds Pending from one that would be Pending anyway."""

from msgspec.structs import replace

from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster, Scheduling
from userns_guard.model.pod import Affinity, NodeAffinity
from userns_guard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from userns_guard.model.text import listed
from userns_guard.model.workload import Workload
from userns_guard.resolve.candidates import allowed_by_spec, selected_by

_PATH = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"
_STATUS = Requirement(keys.STATUS, "NotIn", ("incompatible",))
_OPERATORS_WORD = (("NotIn", ("false",)), ("In", ("true",)))


def blame_steering(workload: Workload, complaint: str, cluster: Cluster) -> Diagnosis | None:
    """`complaint` is the scheduler's."""
    spec, nodes = workload.spec, cluster.nodes
    required = spec.affinity.node_affinity.required
    if not workload.asks or required is None or "node affinity" not in complaint:
        return None
    marked = keys.STEERED in workload.meta.annotations or keys.STEERED in workload.meta.labels
    own_terms = tuple(_unsteered(term, marked) for term in required.node_selector_terms)
    if own_terms == required.node_selector_terms:
        return None

    which = "nodes that cannot run a user namespace"
    if nodes.everything:
        # Steering made the term that is empty without it, for a pod that had none.
        own = None if NodeSelectorTerm() in own_terms else NodeSelector(own_terms)
        runtime_class = cluster.runtime_classes.get(spec.runtime_class_name)
        scheduling = runtime_class.scheduling if runtime_class else Scheduling()
        allowed = allowed_by_spec(replace(spec, affinity=Affinity(NodeAffinity(own))), scheduling, nodes)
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


def _unsteered(term: NodeSelectorTerm, marked: bool) -> NodeSelectorTerm:
    """The policy may rename the operator's label. Steering appends it, so on a pod that it marked it comes last."""
    kept = [wanted for wanted in term.match_expressions if wanted != _STATUS]
    own = [wanted for wanted in kept if wanted.key != keys.COMPATIBLE]
    if marked and own == kept and own and (own[-1].operator, own[-1].values) in _OPERATORS_WORD:
        own.pop()
    return replace(term, match_expressions=tuple(own))
