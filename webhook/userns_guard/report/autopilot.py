"""What the autopilot has done and will do, as the webhook, a report and `migrate status` show it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, Self, get_args

from msgspec.structs import replace

from userns_guard.catalog.kinds import qualified_kind
from userns_guard.documents.output import JsonRecord, Table
from userns_guard.model.migration import EVERY_NAMESPACE
from userns_guard.model.text import counted, listed, shell_words
from userns_guard.model.workload import Owner
from userns_guard.report.workloads import JudgedWorkload
from userns_guard.workloads.names import WorkloadKey

# In the order in which they are shown. docs/reports.md describes them.
AutopilotPhase = Literal["failing", "rolling-back", "moving", "soaking", "held", "waiting", "unverified", "verified"]
ITS_TURN = "turn"

_PHASES: tuple[AutopilotPhase, ...] = get_args(AutopilotPhase)
_NAMES_IN_A_ROW = 12


class PhaseRow(JsonRecord, kw_only=True):
    namespace: str
    group: str
    kind: str
    name: str
    phase: AutopilotPhase
    reason: str = ""  # one word for why it waits or is held
    detail: str = ""  # the same in words
    position: int | None = None  # from 1, among those that wait only for their turn
    since: str = ""
    until: str = ""  # the end of its soak time

    @property
    def key(self) -> WorkloadKey:
        return WorkloadKey(self.namespace, Owner(self.kind, self.name, self.group))

    @property
    def shown_kind(self) -> str:
        return qualified_kind(self.group, self.kind)

    @property
    def words(self) -> str:
        """What follows its phase."""
        if self.position:
            return f"for its turn, as number {self.position:,}"
        if self.phase == "held":
            return f"on host users ({self.reason}): {self.detail}"
        return f"until {self.until}" if self.until else self.detail and f"because {self.detail}"


class Forecast(JsonRecord, kw_only=True):
    """It covers the namespaces with `inject: auto`."""

    running: bool | None  # a controller runs the autopilot; None where its record was not read
    is_known: bool = True  # False where its records or the policy were not read, so that it has no workloads
    paused: dict[str, str] = {}  # why, by namespace or "*"
    back_off_until: str = ""
    unregistered: bool = False  # the MutatingWebhookConfiguration is missing
    not_enforced: tuple[str, ...] = ()  # namespaces in audit mode, which are shown as if they enforced
    notes: tuple[str, ...] = ()  # what could not be taken into account
    totals: dict[AutopilotPhase, int] = {}
    workloads: tuple[PhaseRow, ...] = ()

    def with_rows(self, rows: Iterable[PhaseRow]) -> Self:
        ordered = sorted(rows, key=lambda r: (_PHASES.index(r.phase), not r.position, r.position or 0, r.key.target))
        return replace(self, workloads=tuple(ordered), totals=dict(Counter(row.phase for row in ordered)))

    def with_failures(self, judged: Iterable[JudgedWorkload]) -> Self:
        """A record says that a workload was verified. Only its pods say whether it still works."""
        failures = {key: each.row.failure for each in judged if each.row.failure for key in each.deployed.keys}
        return self.with_rows(
            replace(row, phase="failing", detail=f"it fails in its user namespace ({failures[row.key]})", since="")
            if row.phase in ("verified", "unverified") and row.key in failures
            else row
            for row in self.workloads
        )

    @property
    def headline(self) -> str:
        totals = ", ".join(f"{number:,} {phase}" for phase, number in self.totals.items())
        nothing = "no workload is left to move" if self.is_known else "how far it has got is not known"
        return f"Autopilot: {totals or nothing}."

    def obstacles(self) -> Iterator[str]:
        """A sentence for each thing that keeps whole namespaces from moving, with the way on."""
        if self.running is False:
            yield (
                "No controller runs the autopilot, so nothing moves. "
                "Install the chart with controller.autopilot.enabled=true, or read the controller's log."
            )
        elif self.unregistered:
            yield "The MutatingWebhookConfiguration is missing, so nothing moves. `helm upgrade` brings it back."
        if self.not_enforced:
            names = listed(self.not_enforced, limit=_NAMES_IN_A_ROW)
            yield f"Nothing moves in {names} before enforce mode; this shows what will happen then."
        for namespace, why in self.paused.items():
            where = "everywhere" if namespace == EVERY_NAMESPACE else f"in namespace {namespace}"
            resume = shell_words(
                "userns-guard", "migrate", "resume", *("-n", namespace) * (namespace != EVERY_NAMESPACE)
            )
            yield f"The autopilot is paused {where}, as {why}. `{resume}` starts it again."
        if self.back_off_until:
            yield (
                f"The autopilot backs off until {self.back_off_until}, as a new pod was not injected. "
                "It then goes on by itself; check that the webhook is up."
            )

    @property
    def sentences(self) -> list[str]:
        return [self.headline, *self.obstacles(), *self.notes]

    def alike(self) -> Iterable[Sequence[PhaseRow]]:
        """Those that wait only for their turn make one group, in their order."""
        groups: dict[tuple[str, str], list[PhaseRow]] = {}
        for row in self.workloads:
            groups.setdefault((row.phase, "" if row.position else row.words), []).append(row)
        return groups.values()

    def table(self, *, whole: bool) -> Table:
        """Unless `whole` is set, workloads of which the same is said share a row."""
        rows = []
        for first, *others in ([row] for row in self.workloads) if whole else self.alike():
            if others:
                names = listed([f"{row.namespace}/{row.name}" for row in (first, *others)], limit=_NAMES_IN_A_ROW)
                words = "for their turns, in this order" if first.position else first.words
                rows.append(
                    (counted(len(others) + 1, "workload"), first.phase, f"{words}: {names}" if words else names)
                )
            else:
                rows.append((str(first.key.target), first.phase, first.words))
        return Table("What the autopilot does", ("Workload", "Phase", "Detail"), rows, 1)
