"""`diagnose`: explains why pods do not start."""

import click

from userns_guard.cli import options
from userns_guard.cli.output import show
from userns_guard.diagnose.output import problems_text
from userns_guard.diagnose.scene import live_scene, saved_scene
from userns_guard.diagnose.survey import parse_target, survey
from userns_guard.documents.output import to_json
from userns_guard.kube.kubeconfig import ClusterAccess


@click.command()
@click.argument("target", metavar="[KIND/NAME]", required=False)
@options.namespace_option("The namespace to look in.  [default: all; with KIND/NAME, the context's]", or_all=True)
@options.from_option
@options.output_option("text", "json")
@options.cluster_options
def command(
    target: str | None,
    namespace: str,
    from_paths: tuple[str, ...],
    output: str,
    access: ClusterAccess,
) -> int:
    """Explain why pods are stuck: the cause, the volume or field at fault, and the fix.

    It reads statuses and Events, and changes nothing. It also finds controllers whose pods the webhook refuses, and
    pods that steering leaves Pending. For --from, save `kubectl get all,events,pvc,pv,nodes -o yaml`.

    Exit status: 0 nothing is stuck, 1 something is, 2 could not run.
    """
    if target and click.get_current_context().params["all_namespaces"]:
        raise click.UsageError("KIND/NAME cannot be looked up in all namespaces; give --namespace")
    if from_paths and access.flags:
        raise click.UsageError(f"{access.flags} would have no effect with --from")
    wanted = parse_target(target) if target else None
    if from_paths:
        scene = saved_scene(from_paths, namespace)
    else:
        client = access.connect()
        scene = live_scene(client, namespace or (client.default_namespace if wanted else ""))
    result = survey(scene, wanted)
    show(to_json(result) if output == "json" else problems_text(result))
    return int(bool(result.problems))
