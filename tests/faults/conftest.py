"""One control plane and one webhook for the faults, with a proxy between them and the chart's own permissions."""

import pytest

from tests.faults.rig import Rig
from tests.support.pod_stream import PodStream


@pytest.fixture(scope="package")
def _rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("faults")) as rig:
        yield rig


@pytest.fixture
def rig(_rig):
    _rig.becomes_fresh()
    _rig.remove_pools()
    return _rig


@pytest.fixture
def stream(rig):
    with PodStream(rig.api, rig.namespace) as stream:
        yield stream
