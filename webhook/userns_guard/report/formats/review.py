"""The part of a report for a security reviewer, as sentences and tables that each format lays out in its own way."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from userns_guard.documents.output import Table
from userns_guard.model.text import counted, listed
from userns_guard.report.exposure import ACCESS_KINDS, TO_THE_NODE
from userns_guard.report.formats import wording
from userns_guard.report.report import Report
from userns_guard.report.review import Allowance, on_host_users
from userns_guard.report.workloads import OwnerRow

TITLE = "Security review"

_PODS_IN_A_ROW = 5
_WORST_FIRST = ("not-isolated", "not-measured", "isolated")
_UNAPPROVED_FIRST = ("hold", "expired exception", "neither", "exception", "exempt")
_ROOT = {True: "yes", None: "not known", False: "no"}


def findings(report: Report) -> list[str]:
    """Who gains most, what was gained, what was measured, and what is left."""
    return [_roots(report), " ".join(_measured(report)), *filter(None, (_allowed(report), _left(report)))]


def _roots(report: Report) -> str:
    counts = report.summary
    unknown = f" Not known for {counts.host_root_unknown:,}: the image decides." if counts.host_root_unknown else ""
    movable = f", of which {counts.host_root_ready:,} could move now" if counts.host_root else ""
    return (
        f"Root on their node: {counted(counts.host_root, 'workload')}{movable}.{unknown} "
        f"Root only in a user namespace: {counts.root_in_user_namespace:,}."
    )


def _measured(report: Report) -> Iterator[str]:
    found, measurement = Counter(row.isolation for row in report.workloads), report.measurement
    if measurement is None:
        yield "Isolation was not measured: give a saved `probe isolation -o json` with --isolation."
        return
    when = f" at {_period(measurement.since, measurement.until)}" if measurement.since and measurement.until else ""
    yield f"Measured{when}, on {counted(measurement.nodes, 'node')}: {counted(found['isolated'], 'workload')} isolated."
    if not measurement.pods:
        yield "None of the pods that it measured runs here now."
    if failed := [f"{row.namespace}/{row.name}" for row in report.workloads if row.isolation == "not-isolated"]:
        yield f"Not isolated, despite hostUsers: false: {listed(failed)}."
    if found["not-measured"]:
        yield f"Not measured in full: {found['not-measured']:,}."
    if unsure := [node.name for node in measurement.problems if node.result == "inconclusive"]:
        yield f"The probe was inconclusive on {listed(unsure)}."


def _allowed(report: Report) -> str:
    found = Counter[str](allowance.basis for _, allowance in on_host_users(report.workloads, report.exceptions))
    words = {
        "exception": "with an exception",
        "expired exception": "with an expired exception",
        "hold": "held, which nobody approved",
        "exempt": "exempt",
        "neither": "with neither exception nor hold",
    }
    parts = [f"{found[basis]:,} {text}" for basis, text in words.items() if found[basis]]
    return f"On host users: {counted(found.total(), 'workload')} ({'; '.join(parts)})." if parts else ""


def _left(report: Report) -> str:
    confined = [row for row in report.workloads if row.isolation != "host-users"]
    having = {kind: sum(any(a.kind == kind for a in row.remaining_access) for row in confined) for kind in ACCESS_KINDS}
    if not (parts := [f"{kind} ({counted(number, 'workload')})" for kind, number in having.items() if number]):
        return ""
    reaching = [f"{r.namespace}/{r.name}" for r in confined if any(a.kind in TO_THE_NODE for a in r.remaining_access)]
    first = f" Look first at {listed(reaching)}." if reaching else ""
    return f"Access that remains in a user namespace: {', '.join(parts)}.{first}"


def tables(report: Report) -> dict[str, Table]:
    """By the id that each has on the HTML page."""
    nodes = report.measurement.problems if report.measurement else ()
    problems = [(node.name, node.result, node.detail) for node in nodes]
    return {
        "probed": Table("Nodes that did not pass", ("Node", "Result", "Why"), problems, 1),
        "isolated": _isolated(report),
        "host-users": _on_host_users(report),
        "access": _access(report),
    }


def _isolated(report: Report) -> Table:
    confined = (row for row in report.workloads if row.isolation != "host-users")
    rows = [
        (row.title, _isolation(row), _root(row), measured_at(row), host_ids(row, _PODS_IN_A_ROW))
        for row in sorted(confined, key=lambda row: _WORST_FIRST.index(row.isolation))
    ]
    return Table("In a user namespace", ("Workload", "Isolation", "Known to be root", "Measured", "Pods"), rows, 1)


def _root(row: OwnerRow) -> str:
    return "of the node" if row.host_root else "of its pod" if row.root_in_user_namespace else ""


def _on_host_users(report: Report) -> Table:
    def order(pair: tuple[OwnerRow, Allowance]) -> tuple[int, int]:
        return _UNAPPROVED_FIRST.index(pair[1].basis), [*_ROOT].index(pair[0].host_root)

    rows = [
        (row.title, allowance.basis, _ROOT[row.host_root], _terms(row, allowance))
        for row, allowance in sorted(on_host_users(report.workloads, report.exceptions), key=order)
    ]
    return Table("On host users", ("Workload", "Exception or hold", "Root on the node", "Terms"), rows, 1)


def _terms(row: OwnerRow, allowance: Allowance) -> str:
    if exception := allowance.exception:
        return f"Approved by {exception.approved_by}, {exception.ends} {exception.expires}: {exception.reason}"
    if row.hold:
        return f"Nobody approved it, and it does not expire. Held since {row.hold.since[:10]}: {row.hold.message}"
    if row.exempt:
        return "The policy exempts its namespace."
    return "It could move now." if row.could_move else ""


def _access(report: Report) -> Table:
    def order(row: OwnerRow) -> tuple[int, bool]:
        return ACCESS_KINDS.index(row.remaining_access[0].kind), row.isolation == "host-users"

    exposed = sorted((row for row in report.workloads if row.remaining_access), key=order)
    rows = [(row.title, _isolation(row), access(row)) for row in exposed]
    return Table("Access that remains", ("Workload", "Isolation", "Access"), rows, 1)


def _isolation(row: OwnerRow) -> str:
    return row.isolation.replace("-", " ")


def access(row: OwnerRow) -> str:
    return "; ".join(f"{each.kind}: {each.detail}" for each in row.remaining_access)


def host_ids(row: OwnerRow, limit: int) -> str:
    """What was measured of each pod, faults first."""
    pods = sorted(row.measured, key=lambda pod: (not pod.is_fault, pod.isolation == "isolated"))
    parts = [f"{pod.name} on {pod.node}: {pod.summary}" for pod in pods[:limit]]
    if pods[limit:]:
        parts.append(f"and {len(pods) - limit:,} more")
    if len(pods) < row.running:
        parts.append(f"{counted(row.running - len(pods), 'running pod')} not measured")
    return "; ".join(parts) or "no pod is running"


def measured_at(row: OwnerRow) -> str:
    times = [pod.time for pod in row.measured if pod.isolation != "not-measured"]
    return _period(min(times), max(times)) if times else ""


def _period(since: datetime, until: datetime) -> str:
    minutes = dict.fromkeys(map(wording.utc_minute, (since, until)))
    return f"{' to '.join(minutes)} UTC"
