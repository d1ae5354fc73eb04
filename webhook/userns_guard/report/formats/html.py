"""One self-contained page. Workloads travel as data and are drawn a page at a time, so 10,000 stay quick."""

import base64
import hashlib
from importlib.resources import files

import jinja2

from userns_guard.documents.output import TONES
from userns_guard.model.text import printable
from userns_guard.report.formats import tables, wording
from userns_guard.report.report import Report
from userns_guard.report.workloads import OwnerRow

# A workload's state, its field in WorkloadCounts, and its name for a reader
_STATES = (
    ("in-user-namespace", "in_user_namespace", "In a user namespace"),
    ("ready", "ready", "Ready"),
    ("uncertain", "uncertain", "Uncertain"),
    ("blocked", "blocked", "Blocked"),
)


def report(report: Report) -> str:
    style, script = _asset("report.css"), _asset("report.js")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_as_text
    )
    page = environment.from_string(_asset("report.html")).render(
        report=report,
        states=_STATES,
        tables=tables,
        tones=TONES,
        wording=wording,
        rules=sorted({finding.rule for workload in report.workloads for finding in workload.findings}),
        workloads=[_workload(workload) for workload in report.workloads],
        style=style,
        script=script,
        content_policy=f"default-src 'none'; img-src data:; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
    )
    return page + "\n"


def _workload(workload: OwnerRow) -> dict[str, object]:
    pods = f"{workload.running_in_user_namespace:,} of {workload.running:,}" if workload.running else ""
    return {
        "namespace": printable(workload.namespace),
        "kind": printable(workload.shown_kind),
        "name": printable(workload.name),
        "state": workload.state,
        "standing": printable("; ".join(wording.remarks(workload))),
        "refused": workload.would_be_refused,
        "pods": pods,
        "findings": [
            [printable(text) for text in (wording.level(f), f.rule, f.message, f.fix, wording.location(f))]
            for f in workload.findings
        ],
    }


def _as_text(value: object) -> object:
    """What the template has marked as safe is a subclass of str, and passes as it is."""
    return printable(value) if type(value) is str else value


def _asset(name: str) -> str:
    return (files("userns_guard.report.formats") / "page" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
