"""`report`: the readiness of a whole cluster or namespace."""

from datetime import datetime

import click

from userns_guard.cli import options
from userns_guard.cli.output import complain, render
from userns_guard.cli.source import SourceOptions, source_options
from userns_guard.report.report import NO_WORKLOAD, build_report
from userns_guard.sources.files import RenderOptions


@click.command()
@options.namespace_option()
@options.as_of_option
@options.output_option("text", "json", "markdown", "csv", "html")
@options.all_option
@source_options
@options.render_options
def command(
    namespace: str, now: datetime, output: str, whole: bool, where: SourceOptions, rendering: RenderOptions | None
) -> None:
    """Show which workloads are ready for a user namespace, and whether enforce mode is safe.

    It only reads, and needs nothing installed in the cluster. It exits 0 whatever it finds.
    """
    with where.open(namespace, render=rendering) as source:
        report = build_report(source.read(), source.ledger(), now, where.commands(rendering))
    render(output, "report", report, **({"whole": whole} if output in ("text", "markdown") else {}))
    if not report.workloads:
        complain("warning", NO_WORKLOAD)
    if output == "csv":  # the only format with no place for notes
        for note in report.notes:
            complain("note", note)
