import pytest

from tests.support.installation import Installation


@pytest.fixture(scope="package")
def release(tmp_path_factory):
    """The chart, running, with its waits cut short."""
    with Installation(tmp_path_factory.mktemp("controller")) as installation:
        installation.values["controller"]["audit"] = {"intervalSeconds": 1}
        installation.values["certificates"] = {"overlapSeconds": 3}
        installation.install()
        installation.start()
        yield installation
        assert installation.denied_by_rbac() == []
