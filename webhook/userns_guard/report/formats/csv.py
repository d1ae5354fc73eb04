"""For spreadsheets."""

from collections.abc import Iterator

from userns_guard.documents.output import Cell, to_csv
from userns_guard.report.report import Report

_WORKLOAD = "namespace,enforce,kind,name,state,verdict,asks,denied,replacementsRefused,excepted,running"
_FINDING = "rule,level,waived,path,message,fix,file,line,pod"


def report(report: Report) -> str:
    return to_csv(f"{_WORKLOAD},{_FINDING}", _findings(report))


def _findings(report: Report) -> Iterator[tuple[Cell, ...]]:
    """One row a finding, and one for a workload that has none or for something that was not judged."""
    enforce = {namespace.name: namespace.enforce for namespace in report.namespaces}
    for w in report.workloads:
        start = (w.namespace, enforce[w.namespace], w.shown_kind, w.name, w.state, w.verdict, w.asks, w.denied)
        workload = (*start, bool(w.replacements_refused_by), w.excepted, w.running)
        for f in w.findings:
            yield (*workload, f.rule, f.level, f.waived, f.path, f.message, f.fix, f.file, f.line, f.pod)
        if not w.findings:
            yield (*workload, *(None for _ in _FINDING.split(",")))
    for entry in report.unjudged:
        known: dict[str, Cell] = {"namespace": entry.namespace, "kind": entry.kind, "name": entry.name}
        known |= {"state": "unjudged", "message": entry.reason, "file": entry.file, "line": entry.line}
        yield tuple(map(known.get, f"{_WORKLOAD},{_FINDING}".split(",")))
