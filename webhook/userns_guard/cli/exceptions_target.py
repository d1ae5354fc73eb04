"""The namespace whose annotation `exceptions add` and `remove` edit."""

from collections.abc import Callable

from userns_guard.cli.output import announce, show
from userns_guard.cli.source import SourceOptions
from userns_guard.documents.writer import to_yaml
from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.policy.policy import Policy
from userns_guard.sources.annotation import edit_annotation
from userns_guard.sources.live import LiveSource, read_namespace


class Target:
    """In the live cluster, or in files, which are only ever read."""

    def __init__(self, where: SourceOptions, namespace: str, printed: bool) -> None:
        with where.open(namespace) as self._source:
            self._namespace = namespace
            self._client = self._source.client if isinstance(self._source, LiveSource) else None
        if self._client and not printed:
            announce(self._client)

    def policy(self) -> Policy | None:
        chosen = self._source.policy()
        return chosen.policy if chosen.known else None

    def text(self) -> str:
        name = self._namespace
        found = read_namespace(self._client, name) if self._client else self._source.cluster().namespaces.get(name)
        if found is None:
            raise GuardError(f"the files hold no Namespace {name}, so the exceptions that it has are not known")
        return found.annotations.get(keys.EXCEPTIONS, "")

    def edit(self, printed: bool, edit: Callable[[str], str]) -> None:
        if self._client and not printed:
            changed = edit_annotation(self._client, self._namespace, edit)
            show(f"namespace/{self._namespace} {'annotated' if changed else 'unchanged'}\n")
        else:
            metadata = {"name": self._namespace, "annotations": {keys.EXCEPTIONS: edit(self.text())}}
            show(to_yaml({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
