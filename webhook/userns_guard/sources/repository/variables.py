"""The postBuild variables of a Flux Kustomization, from wherever they can be had."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from userns_guard.documents.reader import parse
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.errors import RenderError
from userns_guard.sources.repository.job import Job
from userns_guard.sources.repository.references import ANY_KEY, Reference
from userns_guard.sources.repository.rendered import RenderedObject
from userns_guard.sources.repository.substitution import substitute
from userns_guard.sources.repository.supplied import NOTHING, Supplied, deciding_fields, is_harmless

_IS_OFF = re.compile(r"(?m)^    kustomize\.toolkit\.fluxcd\.io/substitute: disabled$")
# A variable that is the whole value of a field which alone decides a verdict
_DECIDING_VARIABLE = re.compile(
    r"\b(?:host(?:Users|PID|IPC|Network)|privileged|runAs(?:User|Group)|fsGroup|[ug]id|(?:user|group)Id)"
    r""": ["']?\$\{(\w+)"""
)
_WAY_OUT = "give it with --from or --substitute"


class Variables:
    """Where a value is not known, a stand-in shows whether a verdict could depend on it."""

    def __init__(
        self, job: Job, deployer: RenderedObject, sources: Iterable[Reference], own: Mapping[str, str], *, always: bool
    ) -> None:
        self._job, self._deployer = job, deployer
        self._values: dict[str, tuple[str, Supplied]] = {}
        self._why_others_unknown = ""
        self._why_overridable: dict[str, str] = {}  # by name, where a later source is not known
        self._in_doubt: set[str] = set()  # those of them that a verdict may depend on
        self._unset: dict[str, None] = {}
        for reference in sources:
            self._add(reference)
        # The flag stands for Secrets and ConfigMaps, so the Kustomization's own values still win.
        for name, value in job.context.options.variables.items() if sources else ():
            self._set(name, value, Supplied(frozenset([value])))
        for name, value in own.items():
            self._set(name, value, NOTHING)
        self._is_on = always or bool(self._values or self._why_others_unknown)

    def substitute(self, text: str) -> tuple[str, Supplied]:
        """Fills in one object."""
        if not self._is_on or _IS_OFF.search(text):
            return text, NOTHING
        supplied = NOTHING
        # A default is taken for a variable that may be set in the cluster, except where it alone decides a verdict.
        deciding = set(_DECIDING_VARIABLE.findall(text)) if self._why_others_unknown else set()
        if self._why_overridable and "${" in text:
            self._in_doubt |= self._why_overridable.keys() & {*deciding, *_in_deciding_fields(text)}

        def value_of(name: str, has_default: bool, operated: Callable[[str], str]) -> str:
            nonlocal supplied
            if name in self._values:
                value, source = self._values[name]
            elif self._why_others_unknown and (not has_default or name in deciding):
                value, source = _stand_in(name, self._why_others_unknown)
            else:
                self._unset |= {} if has_default else {name: None}
                return operated("")
            supplied |= source
            if source.stood_for(value):  # changed, it could not be found again
                return value.replace("\n", "")
            value = operated(value.replace("\n", ""))
            supplied |= Supplied(frozenset([value])) if source.secrets else NOTHING
            return value

        return substitute(text, value_of), supplied

    def report_overridable(self) -> None:
        """They keep the value that is known, so that a workload which that value blocks is still refused."""
        for name in sorted(self._in_doubt):
            cause = f"${{{name}}} may be overridden, as {self._why_overridable[name]}; {_WAY_OUT}"
            self._job.lacks(self._deployer.place(("spec", "postBuild", "substituteFrom")), cause)

    def report_unset(self) -> None:
        """They were left empty, as Flux did before it became strict, so that the objects are judged all the same."""
        context, place = self._job.context, self._deployer.place(("spec", "postBuild"))
        if not self._unset or context.has_older_flux:
            return
        cause = f"${{{next(iter(self._unset))}}} is not set, and since Flux 2.9 that fails the whole Kustomization"
        if context.flux_version:
            self._job.report(RenderError(cause, place))
        else:
            self._job.lacks(place, cause)

    def _add(self, reference: Reference) -> None:
        entries = self._job.context.references.entries(reference, self._deployer)
        if entries is None:
            self._add_unknown(f"the repository does not hold {reference}")
            return
        if any_key := entries.pop(ANY_KEY, None):
            self._add_unknown(f"{reference} {any_key.why_unknown}")
        for name, entry in entries.items():
            if entry.why_unknown:
                self._set(name, *_stand_in(name, f"{reference} {entry.why_unknown}"))
            else:
                self._set(name, entry.text.data, entry.supplied)

    def _add_unknown(self, why: str) -> None:
        """A source whose keys are not known may give any variable, and wins over the sources before it."""
        self._why_others_unknown = why
        known = (name for name, (value, source) in self._values.items() if not source.stood_for(value))
        self._why_overridable = dict.fromkeys(known, why)

    def _set(self, name: str, value: str, source: Supplied) -> None:
        self._values[name] = value, source
        self._why_overridable.pop(name, None)


def _in_deciding_fields(text: str) -> Iterator[str]:
    """The variables that an object has in its security contexts, its volumes and the like."""
    with suppress(InputError):  # it is reported once its variables are filled in
        for steps, value in (field for document in parse(text, "") for field in deciding_fields(document.data)):
            if not is_harmless(steps):
                yield from re.findall(r"(?<!\$)\$\{(\w+)", str(value))


def _stand_in(name: str, why: str) -> tuple[str, Supplied]:
    text = f"unknown-{name.lower().replace('_', '-')}"
    return text, Supplied(unknown=frozenset([(text, f"${{{name}}}, but {why}; {_WAY_OUT}")]))
