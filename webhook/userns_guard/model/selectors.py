"""How Kubernetes objects choose one another: label selectors, node selectors, taints and tolerations."""

from collections.abc import Mapping

from userns_guard.model.wire import Wire


class Requirement(Wire):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Wire):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class Taint(Wire):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if (self.effect and self.effect != taint.effect) or (self.key and self.key != taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return compares(taint.value, self.operator, self.value)
        return self.operator == "Exists" or self.value == taint.value


def compares(value: str, operator: str, bound: str) -> bool:
    """Gt and Lt, which match nothing that is not a whole number."""
    try:
        return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
    except ValueError:
        return False


def labels_meet(labels: Mapping[str, str], key: str, operator: str, values: tuple[str, ...]) -> bool:
    if operator in ("In", "NotIn"):
        return (labels.get(key) in values) == (operator == "In")
    return (key in labels) == (operator == "Exists")
