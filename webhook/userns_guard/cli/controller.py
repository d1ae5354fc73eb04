"""`controller`: runs the controller."""

from typing import Any

import click

from userns_guard.cli.options import cluster_options, policy_file_option

_POSITIVE = click.IntRange(1)
# Each of these options has no effect without another.
_NEEDS = {
    "tls-secret": "webhook-configuration",
    "issue-for": "tls-secret",
    "taint-rootless": "label-nodes",
    "probe-image": "probe-nodes",
    "probe-pull-secret": "probe-nodes",
    "write-reports": "audit-interval",
}


@click.command("controller", context_settings={"show_default": True})
@policy_file_option
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option(
    "--ops-port",
    type=click.IntRange(1, 65535),
    default=8080,
    metavar="N",
    help="HTTP: GET /healthz, /readyz and /metrics.",
)
@click.option("--tls-secret", metavar="NAME", help="The webhook's TLS Secret, in the pod's namespace.")
@click.option(
    "--webhook-configuration",
    metavar="NAME",
    help="The webhook configurations' name. They get that Secret's CA, and the autopilot waits while they are gone.",
)
@click.option(
    "--certificate-overlap",
    type=_POSITIVE,
    default=600,
    metavar="SECONDS",
    help="How long a replaced CA stays in the caBundle.",
)
@click.option("--issue-for", metavar="HOST", help="Also issue and renew the certificate, for this DNS name.")
@click.option(
    "--certificate-days",
    type=click.IntRange(1, 3650),
    default=365,
    metavar="N",
    help="The lifetime of issued certificates.",
)
@click.option("--label-nodes", is_flag=True, help="Keep the labels userns-guard.io/status and /rootless on nodes.")
@click.option("--taint-rootless", is_flag=True, help="Also taint rootless nodes.")
@click.option("--probe-nodes", is_flag=True, help="Probe new and upgraded nodes, from the pod's namespace.")
@click.option("--probe-image", metavar="REF", help="The BusyBox image for probes.  [default: as for `probe`]")
@click.option(
    "--probe-pull-secret", multiple=True, metavar="NAME", help="An image pull Secret for probes. May be repeated."
)
@click.option(
    "--fall-back",
    is_flag=True,
    help="Put injected pods that fail back on host users. Holds are kept in the pod's namespace.",
)
@click.option(
    "--autopilot",
    is_flag=True,
    help="Also move the workloads of namespaces whose inject is auto, a few at a time. It includes --fall-back.",
)
@click.option(
    "--read-logs/--no-read-logs", default=True, help="Whether the autopilot looks for permission errors in logs."
)
@click.option("--audit-interval", type=_POSITIVE, metavar="SECONDS", help="How often to audit all running workloads.")
@click.option("--write-reports", is_flag=True, help="Publish each audit as a Report or PolicyReport per namespace.")
@cluster_options
def command(**options: Any) -> None:
    """Run the controller for certificates, node labels, falling back, the autopilot and reports.

    The chart runs one. Each task is off unless its option is given; with none, it only exports node metrics.
    """
    for option, needed in _NEEDS.items():
        if options[option.replace("-", "_")] and not options[needed.replace("-", "_")]:
            raise click.UsageError(f"--{option} needs --{needed}")
    if options["webhook_configuration"] and not (options["tls_secret"] or options["autopilot"]):
        raise click.UsageError("--webhook-configuration needs --tls-secret or --autopilot")

    # Slow to import, and --help does not need it.
    from userns_guard.controller.server import ControllerOptions, ControllerServer

    ControllerServer(ControllerOptions(**options)).run()
