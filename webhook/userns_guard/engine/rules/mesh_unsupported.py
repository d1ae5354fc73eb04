from collections.abc import Iterator

from userns_guard.catalog.platforms import is_before, parse_version
from userns_guard.engine.rules.rule import Problem, Rule, Subject

_FIXED_IN = "1.30"  # istio/istio#58750


def check(subject: Subject) -> Iterator[Problem]:
    for index, container in enumerate(subject.spec.init_containers):
        if container.name == "istio-validation":
            tag = container.image.partition("@")[0].rpartition("/")[2].partition(":")[2]
            version = parse_version(tag)
            if version is None or is_before(version, _FIXED_IN):
                yield Problem(
                    subject.at(f"initContainers[{index}]"),
                    f"Istio's CNI mode fails in a user namespace before Istio {_FIXED_IN}, "
                    f"and this pod has {tag if version else 'a version that cannot be read'}.",
                    f"Upgrade Istio to {_FIXED_IN} or later",
                )


RULE = Rule(
    name="mesh-unsupported",
    level="risk",
    summary="A service mesh has added a container that is known to fail.",
    explanation="""
Istio's CNI mode, told by the init container `istio-validation`, fails in a user namespace before Istio 1.30. A mesh
adds its containers to pods and not to templates, so `report` judges a live pod of each workload too.
""",
    bad="""
initContainers: [{name: istio-validation, image: "istio/proxyv2:1.29.1"}]
containers: [{name: app}]
""",
    good="""
initContainers: [{name: istio-validation, image: "istio/proxyv2:1.30.0"}]
containers: [{name: app}]
""",
    check=check,
)
