"""What holds in one namespace: the policy, overridden by the namespace's labels and widened by its annotation."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from functools import lru_cache

from msgspec import Struct

from userns_guard.model import keys
from userns_guard.model.cluster import Namespace
from userns_guard.model.decision import Mode
from userns_guard.model.errors import InputError
from userns_guard.model.patterns import is_pattern
from userns_guard.model.text import suggestion
from userns_guard.model.workload import Workload
from userns_guard.policy.exceptions import Grant, read_annotation
from userns_guard.policy.policy import Policy

LABEL_VALUES = {keys.MODE: ("audit", "enforce"), keys.REQUIRE: ("true", "false"), keys.INJECT: ("true", "false")}

_MAX_REMEMBERED = 20_000


class Mistake(Struct, frozen=True):
    """Something written on a namespace that has no effect."""

    key: str
    message: str
    malformed_exceptions: bool = False


class Settings(Struct, frozen=True):
    namespace: Namespace
    mode: Mode
    require: bool
    inject: bool
    exempt: bool
    grants: tuple[Grant, ...]  # expired ones too
    mistakes: tuple[Mistake, ...]
    _by_name: dict[str, list[Grant]]
    _by_pattern: list[Grant]

    def grants_for(self, workload: Workload) -> list[Grant]:
        return self.grants_matching(workload.exception_names, workload.pod_meta.labels) if self.grants else []

    def grants_matching(self, names: Collection[str], pod_labels: Mapping[str, str]) -> list[Grant]:
        likely = {id(grant): grant for name in names for grant in (*self._by_name.get(name, ()), *self._by_pattern)}
        return [grant for grant in likely.values() if grant.entry.covers(names, pod_labels)]


def settings_of(namespace: Namespace, policy: Policy, today: date, rules: Collection[str]) -> Settings:
    """Worked out once for each state of a namespace, as that parses YAML."""
    remembered = _remembered(policy, today)
    settings = remembered.get(namespace.name)
    if settings is None or settings.namespace != namespace:
        if len(remembered) >= _MAX_REMEMBERED:
            remembered.clear()
        settings = remembered[namespace.name] = _work_out(namespace, policy, today, rules)
    return settings


@lru_cache(maxsize=2)
def _remembered(_policy: Policy, _today: date) -> dict[str, Settings]:
    return {}


def _work_out(namespace: Namespace, policy: Policy, today: date, rules: Collection[str]) -> Settings:
    # A label with any other value falls to the policy's, just as the chart's selectors have it.
    labels = {key: value for key, value in namespace.labels.items() if value in LABEL_VALUES.get(key, ())}
    exempt = namespace.name in policy.exempt_namespaces
    grants = [Grant(entry, "policy") for entry in policy.exceptions_for(namespace.name)]
    mistakes = list(_misspellings(namespace))
    for found in _from_annotation(namespace, policy, today, rules):
        if isinstance(found, Grant):
            grants.append(found)
        else:
            mistakes.append(found)

    by_name: dict[str, list[Grant]] = {}
    by_pattern = []
    for grant in grants:
        names = grant.entry.workloads
        if names is None or any(map(is_pattern, names)):
            by_pattern.append(grant)
        else:
            for name in set(names):
                by_name.setdefault(name, []).append(grant)

    def switch(key: str, default: bool) -> bool:
        return not exempt and (labels[key] == "true" if key in labels else default)

    return Settings(
        namespace,
        "enforce" if labels.get(keys.MODE, policy.mode) == "enforce" else "audit",
        switch(keys.REQUIRE, policy.require),
        switch(keys.INJECT, policy.inject),
        exempt,
        tuple(grants),
        tuple(mistakes),
        by_name,
        by_pattern,
    )


def _from_annotation(
    namespace: Namespace, policy: Policy, today: date, rules: Collection[str]
) -> Iterator[Grant | Mistake]:
    text, limits = namespace.annotations.get(keys.EXCEPTIONS, ""), policy.namespace_exceptions
    try:
        entries = read_annotation(text, namespace.name, rules) if text else ()
    except InputError as error:
        where = f", line {error.line}" if error.line else ""
        message = f"annotation {keys.EXCEPTIONS} grants nothing{where}: {error.cause}"
        yield Mistake(keys.EXCEPTIONS, message, malformed_exceptions=True)
        return
    if entries and not limits.allowed:
        cause = "the policy allows exceptions only in the policy file"
        yield Mistake(keys.EXCEPTIONS, f"annotation {keys.EXCEPTIONS} grants nothing: {cause}")
        return
    for number, entry in enumerate(entries, 1):
        if (entry.expires - today).days > limits.max_days:
            cause = f"it ends on {entry.expires}, more than {limits.max_days} days from today"
            yield Mistake(keys.EXCEPTIONS, f"entry {number} of annotation {keys.EXCEPTIONS} grants nothing: {cause}")
        else:
            yield Grant(entry, "annotation")


def _misspellings(namespace: Namespace) -> Iterator[Mistake]:
    for key, value in sorted(namespace.labels.items()):
        if key in LABEL_VALUES and value not in LABEL_VALUES[key]:
            yield Mistake(key, f"label {key}={value} has no effect; {suggestion(value, LABEL_VALUES[key])}")
    for what, written, known in (
        ("label", namespace.labels, LABEL_VALUES),
        ("annotation", namespace.annotations, [keys.EXCEPTIONS]),
    ):
        for key in sorted(written):
            if key not in known and keys.resembles_ours(key):
                yield Mistake(key, f"{what} {key} has no effect; {_what_was_meant(key, known)}")


def _what_was_meant(key: str, known: Collection[str]) -> str:
    if key == keys.EXCEPTIONS or key in LABEL_VALUES:
        return f"it must be {'an annotation' if key == keys.EXCEPTIONS else 'a label'}"
    return suggestion(key, known)
