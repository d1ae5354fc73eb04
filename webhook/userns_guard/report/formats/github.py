"""Workflow commands, which GitHub Actions shows beside the offending line."""

from userns_guard.model.text import printable
from userns_guard.report.check import CheckResult
from userns_guard.report.formats import wording
from userns_guard.sources.files import in_checkout


def check(result: CheckResult) -> str:
    lines = [_command("error", each.cause, "cannot be read", each.file, each.line) for each in result.unreadable]
    for workload in result.workloads:
        for finding in workload.reported:
            level = "error" if result.fails_on(finding) else "warning"
            lines.append(_command(level, wording.sentence(workload, finding), finding.rule, finding.file, finding.line))
    for entry in result.unjudged:
        level = "error" if result.fails_for(entry) else "warning"
        lines.append(_command(level, f"{entry.title}: {entry.reason}", "not judged", entry.file, entry.line))
    for note in (*result.notes, wording.policy_and_date(result)):
        lines.append(_command("notice" if result.workloads else "warning", note, "userns-guard"))
    return "\n".join([*lines, wording.check_summary(result), ""])


def _command(level: str, message: str, title: str, file: str | None = None, line: int | None = None) -> str:
    path = in_checkout(file)
    properties = {"file": path.as_posix(), "line": line, "title": title} if path else {"title": title}
    written = (
        f"{key}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
        if value
    )
    return f"::{level} {','.join(written)}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25")
