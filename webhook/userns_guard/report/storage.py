"""Whether a new PVC of each StorageClass could be mounted in a user namespace."""

from collections import Counter
from typing import Literal

from userns_guard.documents.output import JsonRecord
from userns_guard.engine.resolve.idmap import volume_problem
from userns_guard.engine.resolve.mounts import class_mount
from userns_guard.model.cluster import Cluster
from userns_guard.model.probe import USUAL_ACCESS
from userns_guard.policy.policy import Policy

StorageStatus = Literal["supported", "unproven", "unsupported"]


class ClassRow(JsonRecord, kw_only=True):
    name: str
    provisioner: str
    filesystem: str
    status: StorageStatus
    reason: str
    default: bool
    claims: int


def class_rows(cluster: Cluster, policy: Policy) -> tuple[ClassRow, ...]:
    claims = Counter(claim.storage_class for claim in cluster.claims.values())
    rows = []
    for name, storage_class in sorted(cluster.storage_classes.items()):
        mount = class_mount(storage_class, (USUAL_ACCESS,), policy.storage)
        status: StorageStatus = "supported"
        reason = "a probe passed" if mount.probe else ""
        if storage_class.idmap_annotation == "supported":
            reason = "marked supported"
        if problem := volume_problem(mount):
            status = "unsupported" if problem.certainty == "never" else "unproven"
            reason = problem.reason
        rows.append(
            ClassRow(
                name=name,
                provisioner=storage_class.backend.driver,
                filesystem=mount.filesystem.title if mount.filesystem else "",
                status=status,
                reason=reason,
                default=storage_class.default,
                claims=claims[name],
            )
        )
    return tuple(rows)
