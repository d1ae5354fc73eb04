"""Names a workload that `migrate` can change."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from userns_guard.kube.resources import CRON_JOBS, DAEMON_SETS, DEPLOYMENTS, STATEFUL_SETS, workload_kind
from userns_guard.model.errors import GuardError
from userns_guard.model.text import closest, listed

RESOURCES = {resource.kind: resource for resource in (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS, CRON_JOBS)}

# Such a name is safe in a path, a file name and a query.
NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class Target(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    @property
    def argument(self) -> str:
        """As the command line takes it."""
        return f"{self.namespace}/{self.kind.lower()}/{self.name}"


def parse_target(text: str, namespace: str = "") -> Target:
    """KIND/NAME, with kinds spelt as kubectl takes them, or NAMESPACE/KIND/NAME."""
    parts = text.split("/")
    if len(parts) == 3:
        namespace = parts.pop(0)
    if len(parts) != 2 or not NAME.fullmatch(parts[1]):
        raise GuardError(f'"{text}" does not name a workload; write KIND/NAME, as in deployment/web')
    kind = workload_kind(parts[0])
    if kind is None or kind not in RESOURCES:
        raise GuardError(f'"{text}": migrate changes only these kinds: {", ".join(RESOURCES)}')
    return Target(namespace, kind, parts[1])


def choose(texts: Sequence[str], namespace: str, known: Collection[Target], among: str) -> set[Target]:
    """A name without a namespace must fit just one of the known workloads."""
    chosen = set()
    for text in texts:
        wanted = parse_target(text, namespace)
        found = sorted(t for t in known if t[1:] == wanted[1:] and wanted.namespace in ("", t.namespace))
        if not found:
            near = closest(wanted.name, (target.name for target in known if target.kind == wanted.kind))
            hint = f'; did you mean "{near}"?' if near and near != wanted.name else ""
            raise GuardError(f"{text} is not among {among}{hint}")
        if len(found) > 1:
            raise GuardError(f"{text} is in several namespaces; write one of {listed([t.argument for t in found])}")
        chosen.add(found[0])
    return chosen
