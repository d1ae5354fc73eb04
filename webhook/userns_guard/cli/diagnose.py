"""`diagnose`: explains why pods do not start."""

import click

from userns_guard.cli import options
from userns_guard.cli.output import show
from userns_guard.cli.source import SourceOptions, source_options
from userns_guard.diagnose.output import problems_text
from userns_guard.diagnose.problems import find_problems
from userns_guard.documents.output import to_json


@click.command()
@click.argument("target", metavar="[KIND/NAME]", required=False)
@options.namespace_option("The namespace to look in.  [default: all; with KIND/NAME, the context's]", or_all=True)
@options.output_option("text", "json")
@source_options
def command(target: str | None, namespace: str, output: str, where: SourceOptions) -> int:
    """Explain why pods are stuck: the cause, the volume or field at fault, and the fix.

    It reads statuses and Events, and changes nothing. It also finds controllers whose pods the webhook refuses, and
    pods that steering leaves Pending. For --from, save `kubectl get all,events,pvc,pv,nodes -o yaml`.

    Exit status: 0 nothing is stuck, 1 something is, 2 could not run.
    """
    if target and click.get_current_context().params["all_namespaces"]:
        raise click.UsageError("KIND/NAME cannot be looked up in all namespaces; give --namespace")
    with where.open(namespace, or_current=bool(target)) as source:
        result = find_problems(source, target)
    show(to_json(result) if output == "json" else problems_text(result))
    return int(bool(result.problems))
