"""Each node's status, for the default runtime handler."""

from userns_guard.audit.rows import NodeRow
from userns_guard.catalog.platforms import pool_of
from userns_guard.model.cluster import Cluster
from userns_guard.policy.policy import Policy
from userns_guard.resolve.node_support import support_of


def node_rows(cluster: Cluster, policy: Policy) -> tuple[NodeRow, ...]:
    rows = []
    for name, node in sorted(cluster.nodes.items()):
        support = support_of(node, policy.nodes)
        rows.append(NodeRow(name=name, pool=pool_of(node.labels), status=support.status, reasons=support.reasons))
    return tuple(rows)
