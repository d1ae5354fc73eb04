"""How Kubernetes objects choose one another: label selectors, node selectors, taints and tolerations."""

import re
from collections.abc import Callable, Mapping, Sequence

from userns_guard.model.wire import Wire

_TERM = re.compile(
    r"\s*(?:!\s*(?P<absent>[\w./-]+)|(?P<key>[\w./-]+)"
    r"(?:\s*(?P<sign>==?|!=)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<values>[\w\s.,-]+)\))?)\s*",
    re.ASCII,
)


class Requirement(Wire):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def is_met_by(self, labels: Mapping[str, str]) -> bool:
        """For the four operators of a label selector."""
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


class LabelSelector(Wire):
    """Chooses objects by their labels. An empty selector chooses all of them."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "LabelSelector":
        """Reads the form that `kubectl -l` takes. Raises ValueError."""
        terms = []
        for part in re.split(r",(?![^(]*\))", text):
            if not (term := _TERM.fullmatch(part)):
                raise ValueError(
                    f'"{part}" is not a selector; write key=value, key!=value, key, !key or "key in (a,b)"'
                )
            if term["sign"] or term["word"]:
                values = [term["value"]] if term["sign"] else [value.strip() for value in term["values"].split(",")]
                operator = "NotIn" if (term["sign"] or term["word"]) in ("!=", "notin") else "In"
                terms.append(Requirement(term["key"], operator, tuple(values)))
            else:
                terms.append(Requirement(term["key"] or term["absent"], "Exists" if term["key"] else "DoesNotExist"))
        return cls(match_expressions=tuple(terms))

    def selects(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.is_met_by(labels) for requirement in self.match_expressions
        )

    def __str__(self) -> str:
        """The form that `kubectl -l` and a labelSelector query take."""
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
        terms = [f"{key}={value}" for key, value in self.match_labels.items()]
        terms += [forms[term.operator].format(term.key, ",".join(term.values)) for term in self.match_expressions]
        return ",".join(terms)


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


def any_tolerates(tolerations: Sequence[Toleration]) -> Callable[[Taint], bool]:
    """Returns a test that looks a taint up, so that 500 tolerations and 5,000 taints are not compared in pairs."""
    comparing = [each for each in tolerations if each.operator in ("Gt", "Lt")]
    tolerated: dict[tuple[str, str], set[str | None]] = {}  # the values, by key and effect; None stands for any
    for each in tolerations:
        if each.operator not in ("Gt", "Lt"):
            tolerated.setdefault((each.key, each.effect), set()).add(None if each.operator == "Exists" else each.value)

    def test(taint: Taint) -> bool:
        for slot in ((taint.key, taint.effect), (taint.key, ""), ("", taint.effect), ("", "")):
            if (values := tolerated.get(slot)) and (None in values or taint.value in values):
                return True
        return any(each.tolerates(taint) for each in comparing)

    return test


def compares(value: str, operator: str, bound: str) -> bool:
    """Gt and Lt, which match nothing that is not a whole number."""
    try:
        return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
    except ValueError:
        return False
