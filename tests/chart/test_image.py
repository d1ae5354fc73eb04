"""What can be said of the image without building it."""

from importlib.metadata import requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.programs import ROOT


def test_every_dependency_is_pinned_within_its_range():
    lines = (ROOT / "webhook/constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(name): pin for name, pin in (line.split("==") for line in lines if line[0] != "#")}
    for wanted in map(Requirement, requires("userns-guard")):
        if "extra" not in str(wanted.marker):
            assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted
