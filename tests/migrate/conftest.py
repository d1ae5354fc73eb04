import pytest
import yaml

from tests.migrate.harness import CINEMA, Site
from tests.support.control_plane import ControlPlane
from tests.support.kubelet import Kubelet
from tests.support.objects import namespace_labels
from tests.support.webhook import Webhook

CONTROLLERS = "deployment,replicaset,statefulset,daemonset,cronjob,job,garbagecollector,disruption"


@pytest.fixture(scope="package")
def stage(tmp_path_factory):
    """A control plane with its controllers, the cinema's upgraded nodes, and the webhook with the cinema's policy."""
    folder = tmp_path_factory.mktemp("migrate")
    with ControlPlane(folder, controller_manager=CONTROLLERS, scheduler=True) as plane, Kubelet(plane.api) as kubelet:
        for node in yaml.safe_load_all((CINEMA / "nodes.yaml").read_text()):
            kubelet.register(node)
        # As the chart installs it, so that commands find it.
        metadata = {"name": "policy", "labels": {"userns-guard.io/policy": "true"}}
        data = {"policy.yaml": (CINEMA / "policy.yaml").read_text()}
        plane.api.create({"kind": "ConfigMap", "metadata": metadata, "data": data}, "kube-system")
        arguments = ("--policy", CINEMA / "policy.yaml", "--ledger-namespace", "kube-system")
        with Webhook(folder / "webhook", *arguments, plane=plane) as webhook:
            webhook.register()
            yield plane, kubelet


@pytest.fixture
def site(stage, tmp_path):
    """A namespace in enforce mode."""
    plane, kubelet = stage
    yield Site(plane, kubelet, plane.namespace("migrate", namespace_labels(mode="enforce")), tmp_path)
    kubelet.rule = None
