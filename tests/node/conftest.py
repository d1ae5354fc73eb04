import os

import pytest

from tests.node import settings
from tests.node.cluster import Cluster
from tests.support.processes import run
from tests.support.programs import program


@pytest.fixture(scope="session")
def throwaway_kubeconfig(tmp_path_factory):
    """A copy of the current context alone, so that switching contexts meanwhile cannot turn the tests elsewhere."""
    if not os.environ.get("KUBECONFIG"):
        pytest.exit("Set KUBECONFIG to a throwaway cluster: these tests run privileged pods and a webhook there.", 2)
    view = ("config", "view", "--minify", "--flatten")
    path = tmp_path_factory.mktemp("cluster") / "kubeconfig"
    path.touch(mode=0o600)
    path.write_text(run(program("kubectl"), *view, env={"KUBECONFIG": os.environ["KUBECONFIG"]}, check=True).stdout)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def any_cluster(throwaway_kubeconfig):
    cluster = Cluster(throwaway_kubeconfig)
    yield cluster
    cluster.remove_all()


@pytest.fixture(scope="module")
def cluster(any_cluster):
    """One whose node can run a user namespace."""
    if any_cluster.has_old_runtime:
        pytest.skip("the node has containerd 1")
    return any_cluster


@pytest.fixture(scope="module", params=[settings.NODE, *settings.OTHER_NODES], ids=lambda name: name or "node")
def each_node(request, throwaway_kubeconfig):
    cluster = Cluster(throwaway_kubeconfig, request.param)
    yield cluster
    cluster.remove_all()
