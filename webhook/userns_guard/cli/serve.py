from pathlib import Path
from typing import Any

import click

from userns_guard.cli.options import cluster_options, from_option, policy_option

_FILE = click.Path(path_type=Path)
_PORT = click.IntRange(1, 65535)


@click.command("serve", context_settings={"show_default": True})
@policy_option
@from_option
@click.option("--host", default="127.0.0.1", help="The address to listen on, for both ports.")
@click.option("--port", type=_PORT, default=8443, metavar="N", help="HTTPS: POST /validate and /mutate.")
@click.option("--ops-port", type=_PORT, default=8080, metavar="N", help="HTTP: GET /healthz, /readyz and /metrics.")
@click.option("--tls-cert", type=_FILE, metavar="FILE", help="The serving certificate. Reloaded when it changes.")
@click.option("--tls-key", type=_FILE, metavar="FILE", help="Its key.")
@click.option("--tls-secret", metavar="NAME", help="Take both from this Secret in our own namespace instead.")
@click.option("--ca-out", type=_FILE, metavar="FILE", help="With neither, it makes its own: write the authority here.")
@click.option("--client-ca", type=_FILE, metavar="FILE", help="Answer only callers whose certificate this signed.")
@click.option("--ledger-namespace", metavar="NS", help="Where the audit ledger is kept.  [default: the pod's]")
@click.option(
    "--shutdown-delay",
    type=click.IntRange(0),
    default=0,
    metavar="SECONDS",
    help="Go on answering this long after SIGTERM, while the API server learns that we are leaving.",
)
@cluster_options
def command(**options: Any) -> None:
    """Run the admission webhook.

    It watches the live cluster, or takes the files of --from as the cluster. A --policy file is reloaded when it
    changes; without one it uses the installed policy, or the Policy among those files, as it is at the start.
    """
    if bool(options["tls_cert"]) != bool(options["tls_key"]):
        raise click.UsageError("--tls-cert and --tls-key go together")
    if sum(bool(options[name]) for name in ("tls_cert", "tls_secret", "ca_out")) > 1:
        raise click.UsageError("give only one of --tls-cert, --tls-secret and --ca-out")

    from userns_guard.admission.server import ServeOptions, serve  # slow to import, and --help does not need it

    serve(ServeOptions(**options))
