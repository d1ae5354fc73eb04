import pytest

from tests.support import objects
from tests.support.installation import Installation
from tests.support.waiting import wait_for


@pytest.fixture(scope="package")
def unstarted(tmp_path_factory):
    """The chart with its default values, and none of its pods: what the API server does by itself."""
    with Installation(tmp_path_factory.mktemp("unstarted")) as installation:
        installation.install()
        api, namespace = installation.api, installation.plane.namespace()
        wait_for(lambda: api.create(objects.pod(**objects.ASKS), namespace, dry_run=True) and installation.calls())
        yield installation
