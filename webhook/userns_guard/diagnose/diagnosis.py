"""The answer for one pod or controller."""

from msgspec import Struct

from userns_guard.catalog.node_errors import NodeError


class Diagnosis(Struct, rename="camel", frozen=True, kw_only=True):
    cause: str  # one of a small fixed set, so it can label a metric
    user_namespace: bool  # False: it is failing, for some other reason
    message: str
    fix: str = ""
    path: str = ""  # of the field at fault, within the pod
    volume: str = ""
    volume_type: str = ""  # its CSI driver or built-in source, such as nfs or hostPath; through a claim where known
    evidence: str = ""  # what Kubernetes said

    def __str__(self) -> str:
        return f"{self.cause}: {self.message} {self.fix}".rstrip()


def diagnosis_of(error: NodeError) -> Diagnosis:
    return Diagnosis(cause=error.cause, user_namespace=True, message=error.message, fix=error.fix + ".")
