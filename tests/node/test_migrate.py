"""`migrate apply`, where a real kubelet decides whether the new pods run."""

import pytest

from tests.node import settings
from tests.support import objects

pytestmark = pytest.mark.node


def migrate(cluster, image):
    """Deploys the image with host users and migrates it. Returns the command's result and the namespace."""
    namespace = cluster.namespace()
    container = {
        "name": "app",
        "image": image,
        "command": ["sh", "-c", "cat /proc/self/uid_map; exec sleep 3600"],
        "readinessProbe": {"exec": {"command": ["true"]}, "periodSeconds": 2, "timeoutSeconds": 10},
    }
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1} | cluster.on_node
    deployment = objects.workload("Deployment", "web", **spec)
    deployment["spec"]["replicas"] = 2
    cluster.api.create(deployment, namespace)
    cluster.kubectl("rollout", "status", "deployment/web", "-n", namespace, "--timeout=3m")
    return cluster.command("migrate", "apply", "-n", namespace, "--yes", "--soak=5s", "--timeout=3m"), namespace


def state(cluster, namespace):
    """The template's hostUsers, and how many replicas are available."""
    deployment = cluster.api.get("Deployment", "web", namespace)
    return deployment["spec"]["template"]["spec"].get("hostUsers"), deployment["status"].get("availableReplicas")


def test_a_healthy_deployment_is_moved(cluster):
    result, namespace = migrate(cluster, settings.BUSYBOX)
    assert (result.returncode, state(cluster, namespace)) == (0, (False, 2)), result.stdout + result.stderr
    pod = next(pod for pod in cluster.api.list("Pod", namespace) if "deletionTimestamp" not in pod["metadata"])
    inside, outside, _ = cluster.kubectl("logs", pod["metadata"]["name"], "-n", namespace).split()
    assert (inside, outside == "0") == ("0", False)


def test_one_whose_image_has_user_100000_is_rolled_back(cluster):
    result, namespace = migrate(cluster, settings.USER_100000)
    assert (result.returncode, state(cluster, namespace)) == (1, (None, 2)), result.stdout + result.stderr
    assert "USER or /etc/group" in result.stdout
