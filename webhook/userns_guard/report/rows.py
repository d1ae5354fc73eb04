"""The records that `check` and `report` share."""

from typing import Self

from msgspec.structs import asdict

from userns_guard.catalog.kinds import qualified_kind
from userns_guard.documents.output import JsonRecord
from userns_guard.model.decision import Cause, Finding, Level, Verdict
from userns_guard.model.hold import Hold


class FindingRow(JsonRecord, kw_only=True):
    rule: str
    level: Level
    waived: bool
    # It concerns the workload as written, so the webhook reports it. The others matter only once the workload asks.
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
        location: tuple[str, int | None] | None,
        pod: str | None = None,
    ) -> Self:
        file, line = location or (None, None)
        return cls(**asdict(finding), applies=applies, refuses=refuses, file=file, line=line, pod=pod)

    @property
    def counts(self) -> bool:
        return not self.waived and self.level != "note"


class HoldRow(JsonRecord, kw_only=True):
    cause: str
    message: str
    since: str
    retry: str  # the command that ends it

    @classmethod
    def of(cls, hold: Hold | None) -> Self | None:
        return cls(cause=hold.cause, message=hold.message, since=hold.time, retry=hold.retry_command) if hold else None


class WorkloadRow(JsonRecord, kw_only=True):
    namespace: str
    group: str
    kind: str
    name: str
    goes_by: str  # the name that exceptions match
    asks: bool
    verdict: Verdict
    denied: bool
    excepted: bool
    exempt: bool
    inject_label: str | None = None  # its pods' label userns-guard.io/inject, as it is written
    injected: bool = False  # enforce mode gives its new pods hostUsers: false
    withheld: str = ""  # why it does not, where the label or the namespace says to; worded to follow "because"
    awaits_turn: bool = False  # nothing withholds injection but that the autopilot has not come to it
    hold: HoldRow | None = None
    file: str | None = None
    # With --render: where the rendering started, and the Flux or Argo CD object that deploys it
    root: str | None = None
    deployer: str | None = None
    findings: tuple[FindingRow, ...] = ()

    @property
    def shown_kind(self) -> str:
        return qualified_kind(self.group, self.kind)

    @property
    def title(self) -> str:
        return f"{self.shown_kind} {self.namespace}/{self.name}"

    @property
    def title_and_origin(self) -> str:
        origin = " in ".join(filter(None, (self.deployer, self.root)))
        return f"{self.title} (from {origin})" if origin else self.title

    @property
    def reported(self) -> list[FindingRow]:
        """The findings that the webhook would refuse it for or warn of."""
        return [] if self.exempt else [finding for finding in self.findings if finding.applies]
