import pytest

from tests.support.api_proxy import ApiProxy
from tests.support.control_plane import connect


@pytest.fixture
def home(control_plane):
    """The ledger's namespace. It is emptied afterwards, since `report` finds a ledger wherever it is."""
    name = control_plane.namespace("ledger")
    yield name
    control_plane.api.request("DELETE", f"/api/v1/namespaces/{name}/configmaps")


@pytest.fixture
def client(control_plane):
    return connect(str(control_plane.kubeconfig))


@pytest.fixture
def proxy(control_plane):
    with ApiProxy(control_plane) as proxy:
        yield proxy
