"""Tells a pod that steering holds Pending from one that would be Pending anyway."""

from itertools import zip_longest

from msgspec.structs import replace

from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.engine.resolve.candidates import allowed_by_spec, selected_by
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster, Scheduling
from userns_guard.model.pod import Affinity, NodeAffinity
from userns_guard.model.selectors import NodeSelector, NodeSelectorTerm
from userns_guard.model.steering import OPERATORS_WORD, STATUS_NOT_INCOMPATIBLE
from userns_guard.model.text import listed
from userns_guard.model.workload import Workload

_PATH = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"


def blame_steering(workload: Workload, complaint: str, cluster: Cluster) -> Diagnosis | None:
    """`complaint` is the scheduler's."""
    spec, nodes = workload.spec, cluster.nodes
    required = spec.affinity.node_affinity.required
    if not workload.asks or required is None or "node affinity" not in complaint:
        return None
    own_terms = tuple(map(_unsteered, required.node_selector_terms))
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


def _unsteered(term: NodeSelectorTerm) -> NodeSelectorTerm:
    """The policy may rename the operator's label, but steering always puts it just before the status label."""
    written = term.match_expressions
    own = tuple(
        wanted
        for wanted, following in zip_longest(written, written[1:])
        if wanted != STATUS_NOT_INCOMPATIBLE
        and not (
            (wanted.operator, wanted.values) in OPERATORS_WORD
            and (wanted.key == keys.COMPATIBLE or following == STATUS_NOT_INCOMPATIBLE)
        )
    )
    return replace(term, match_expressions=own)
