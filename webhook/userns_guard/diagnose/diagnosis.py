"""Why one pod does not start, or why one controller cannot create its pods."""

from typing import Literal

from msgspec import Struct

from userns_guard.model.decision import Finding

MAX_EVIDENCE = 1000

# In the order in which they are shown: a known user namespace error; one that may be; one that host users meet alike
ErrorKind = Literal["user-namespace", "unrecognised", "unrelated"]


class Diagnosis(Struct, rename="camel", frozen=True, kw_only=True):
    cause: str  # one of a small fixed set, so it can label a metric
    user_namespace: bool  # True: a user namespace is known to be why
    recognised: bool = True  # False: the pod is in one, and whether that is why is not known
    message: str
    fix: str = ""
    path: str = ""  # of the field at fault, within the pod
    volume: str = ""
    volume_type: str = ""  # its CSI driver or built-in source, such as nfs; for a PVC, that of its PV
    evidence: str = ""  # what Kubernetes said
    findings: tuple[Finding, ...] = ()  # what `check` says of a pod whose failure is not recognised

    @property
    def error_kind(self) -> ErrorKind:
        return "user-namespace" if self.user_namespace else "unrelated" if self.recognised else "unrecognised"

    def __str__(self) -> str:
        return f"{self.cause}: {self.message} {self.fix}".rstrip()

    @property
    def with_evidence(self) -> str:
        return f"{self} Kubernetes said: {self.evidence}" if self.evidence else str(self)
