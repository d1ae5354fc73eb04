"""Finds out whether the API server keeps hostUsers. With its feature gate off, it drops the field without a word."""

from userns_guard.kube.client import Client
from userns_guard.kube.resources import POD_TEMPLATES


def gate_is_on(client: Client, namespace: str) -> bool:
    """A dry run of a PodTemplate: the right to create one starts nothing, unlike the right to create a pod."""
    template = {
        "metadata": {"generateName": "userns-guard-gate-"},
        "template": {"spec": {"hostUsers": False, "containers": [{"name": "gate", "image": "gate"}]}},
    }
    stored = client.create(POD_TEMPLATES, template, namespace, dry_run=True)
    return "hostUsers" in stored["template"]["spec"]
