"""Fixtures for every test. For a control plane of your own: `with ControlPlane(tmp_path, ...) as plane`."""

import pytest

from tests.support.control_plane import ControlPlane


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    """A bare API server that tests share: remove whatever cluster-scoped objects you make, namespaces aside."""
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane
