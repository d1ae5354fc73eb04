"""Can I turn on enforce?"""

from datetime import datetime
from typing import Any

import click

from userns_guard.cli import options
from userns_guard.cli.output import complain, render
from userns_guard.cli.surveys import Source, live_ledger, source_options
from userns_guard.report.report import NO_WORKLOAD, build_report
from userns_guard.report.seen import ledger_in


@click.command()
@options.namespace_option()
@options.as_of_option
@options.output_option("text", "json", "markdown", "csv", "html")
@source_options
def command(namespace: str, now: datetime, output: str, **where: Any) -> None:
    """Show what is ready for a user namespace, and whether enforce is safe.

    It only reads, and needs nothing installed in the cluster. It exits 0 whatever it finds.
    """
    source = Source(**where)
    client = source.client()
    survey = source.survey(client, namespace)
    report = build_report(survey, live_ledger(client) if client else ledger_in(survey), now)
    render(output, "report", report)
    if not report.workloads:
        complain("warning", NO_WORKLOAD)
    if output == "csv":  # the one format with no room for them
        for note in report.notes:
            complain("note", note)
