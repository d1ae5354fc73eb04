"""The cluster as it would be once some manifests were applied to it."""

from userns_guard.model.cluster import NAMESPACES, PARTS, Cluster, Namespace
from userns_guard.sources.manifests import add_record


def lay_over(cluster: Cluster, applied: Cluster) -> None:
    for part in PARTS:
        for key, record in applied.store(part).items():
            # Applying a Namespace leaves the keys that it does not name, such as an operator's `require` label.
            if part is NAMESPACES and (known := cluster.namespaces.get(key)):
                record = Namespace(key, known.labels | record.labels, known.annotations | record.annotations)
            add_record(cluster, part, key, record)
