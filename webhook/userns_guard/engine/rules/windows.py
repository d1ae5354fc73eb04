from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model import keys
from userns_guard.model.selectors import Requirement

_OS_LABELS = (keys.OS, f"beta.{keys.OS}")
_ONLY_WINDOWS = frozenset(Requirement(label, "In", ("windows",)) for label in _OS_LABELS)
_WINDOWS_LABELS = frozenset((label, "windows") for label in _OS_LABELS)


def check(subject: Subject) -> Iterator[Problem]:
    spec, placement = subject.spec, subject.placement
    terms = spec.node_terms
    if spec.os.name == "windows":
        yield _problem(subject.at("os.name"), "this is a Windows pod")
    elif not _WINDOWS_LABELS.isdisjoint((*spec.node_selector.items(), *placement.scheduling.node_selector.items())) or (
        terms and not any(_ONLY_WINDOWS.isdisjoint(term.match_expressions) for term in terms)
    ):
        yield _problem(subject.placement_path, "the pod selects Windows nodes")
    elif placement.candidates and not placement.candidates & ~placement.support.windows:
        yield _problem(subject.placement_path, "every candidate node runs Windows", subject.placement_rests_on)


def _problem(path: str, what: str, rests_on: tuple[str, ...] = ()) -> Problem:
    return Problem(path, f"{what}, and only Linux has user namespaces.", "Run it on Linux", rests_on=rests_on)


RULE = Rule(
    name="windows",
    level="blocker",
    fatal=True,
    summary="The pod is for Windows.",
    explanation="""
User namespaces are a feature of Linux. A pod is for Windows when `os.name` says so, or when only Windows nodes are
selected. Such pods need no exception in a namespace that requires user namespaces.
""",
    bad="""
os: {name: windows}
containers: [{name: app}]
""",
    good="""
os: {name: linux}
containers: [{name: app}]
""",
    check=check,
)
