"""Real Helm, on the chart in this checkout."""

import json

import yaml

from tests.support.processes import run
from tests.support.programs import ROOT, program

CHART = ROOT / "charts" / "userns-guard"
RELEASE = NAMESPACE = "userns-guard"


def helm(*args, values=None, kubeconfig=None, check=True):
    env = {"KUBECONFIG": kubeconfig, "KUBECACHEDIR": kubeconfig.with_name("kubectl-cache")} if kubeconfig else None
    from_stdin = () if values is None else ("--values", "-")
    command = (program("helm"), *args, "--namespace", NAMESPACE, *from_stdin)
    return run(*command, stdin=values if isinstance(values, str) else json.dumps(values), env=env, check=check)


def template(values=None, *args, check=True):
    return helm("template", RELEASE, CHART, "--kube-version=1.30.0", *args, values=values or {}, check=check)


def render(values=None, *args):
    """The chart's objects, by "Kind/name"."""
    objects = filter(None, yaml.load_all(template(values, *args).stdout, yaml.CSafeLoader))
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in objects}
