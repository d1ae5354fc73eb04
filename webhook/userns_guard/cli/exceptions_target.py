"""The namespace whose annotation `exceptions add` and `remove` edit."""

from collections.abc import Callable
from functools import cached_property

from userns_guard.cli.output import show
from userns_guard.cli.surveys import Source, known_policy
from userns_guard.documents.writer import to_yaml
from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.policy.policy import Policy
from userns_guard.sources.annotation import edit_annotation, read_namespace
from userns_guard.sources.survey import Survey


class Target:
    """In the live cluster, or in files, which are only ever read."""

    def __init__(self, source: Source, namespace: str) -> None:
        self._source, self._namespace, self._client = source, namespace, source.client()

    @cached_property
    def _files(self) -> Survey:
        return self._source.survey(None, self._namespace)

    def policy(self) -> Policy | None:
        """None where the installed one cannot be read, as is usual for someone who may edit only one namespace."""
        if self._client is None:
            return self._files.policy.policy if self._files.policy_known else None
        return known_policy(self._client, self._source.policy_file)

    def text(self) -> str:
        name = self._namespace
        found = read_namespace(self._client, name) if self._client else self._files.cluster.namespaces.get(name)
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
