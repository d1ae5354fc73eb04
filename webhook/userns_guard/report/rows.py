"""The records that `check` and `report` share. Their fields, in camel case, are the keys of `-o json`."""

from typing import Self, dataclass_transform

from msgspec import Struct, field

from userns_guard.model.decision import Cause, Finding, Level, NodeVerdict, Verdict

SCHEMA = 1


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Row(Struct, rename="camel", frozen=True, gc=False):
    pass


class FindingRow(Row, kw_only=True):
    rule: str
    level: Level
    waived: bool
    # It concerns the workload as written, so that the webhook speaks of it. The others would, if the workload asked.
    applies: bool
    refuses: bool
    path: str
    message: str
    fix: str
    cause: Cause | None = None
    file: str | None = None
    line: int | None = None
    # The live pod that has it, where the template does not. `path` is then within that pod.
    pod: str | None = None

    @classmethod
    def of(
        cls,
        finding: Finding,
        *,
        applies: bool,
        refuses: bool,
        place: tuple[str, int | None] | None,
        pod: str | None = None,
    ) -> Self:
        file, line = place or (None, None)
        return cls(
            rule=finding.rule,
            level=finding.level,
            waived=finding.waived,
            applies=applies,
            refuses=refuses,
            path=finding.path,
            message=finding.message,
            fix=finding.fix,
            cause=finding.cause,
            file=file,
            line=line,
            pod=pod,
        )

    @property
    def counts(self) -> bool:
        return not self.waived and self.level != "note"


class WorkloadRow(Row, kw_only=True):
    namespace: str
    kind: str
    name: str
    goes_by: str  # the name that exceptions match
    asks: bool
    verdict: Verdict
    denied: bool
    excepted: bool
    exempt: bool
    file: str | None = None
    findings: tuple[FindingRow, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    @property
    def spoken(self) -> list[FindingRow]:
        """The findings that the webhook would refuse it for or warn of."""
        return [] if self.exempt else [finding for finding in self.findings if finding.applies]


class NodeRow(Row, kw_only=True):
    name: str
    pool: str
    status: NodeVerdict
    reasons: tuple[str, ...]
