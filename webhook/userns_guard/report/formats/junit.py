"""JUnit XML: one test case a workload."""

from xml.etree import ElementTree

from userns_guard.model.text import printable
from userns_guard.report.check import NO_WORKLOAD, CheckResult
from userns_guard.report.formats import wording
from userns_guard.report.rows import WorkloadRow


def check(result: CheckResult) -> str:
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name="userns-guard")
    for workload in result.workloads:
        _add_workload(suite, workload, fails=result.fails(workload))
    for each in result.unreadable:
        case = _add(suite, "testcase", classname=each.file, name=str(each), file=each.file, line=each.line)
        _add(case, "error", message=each.cause)
    for entry in result.unjudged:
        case = _add(suite, "testcase", classname=entry.file, name=entry.title, file=entry.file, line=entry.line)
        tag = "error" if entry.failed else "failure" if result.fails_for(entry) else "skipped"
        _add(case, tag, message=f"not judged: {entry.reason}")
    if not result.workloads:
        _add(_add(suite, "testcase", classname="userns-guard", name="workloads"), "skipped", message=NO_WORKLOAD)
    _add(suite, "system-out").text = "\n".join(map(printable, (*result.notes, wording.policy_and_date(result))))
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add_workload(suite: ElementTree.Element, workload: WorkloadRow, *, fails: bool) -> None:
    findings = sorted(workload.reported, key=lambda finding: not finding.refuses)
    line = findings[0].line if findings else None
    case = _add(
        suite, "testcase", classname=workload.file, name=workload.title_and_origin, file=workload.file, line=line
    )
    if findings:
        first = findings[0]
        details = _add(case, "failure", type=first.rule, message=first.message) if fails else _add(case, "system-out")
        details.text = "\n".join(
            printable(f"{wording.location(f)}: {f.level} {f.rule}: {f.message} {f.fix}") for f in findings
        )


def _add(parent: ElementTree.Element, tag: str, **attributes: str | int | None) -> ElementTree.Element:
    """XML cannot hold control characters, even escaped."""
    return ElementTree.SubElement(
        parent, tag, {key: printable(str(value)) for key, value in attributes.items() if value}
    )
