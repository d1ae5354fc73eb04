"""The commands that a report suggests. Each runs as printed, on the cluster or the files that the report is about."""

from collections.abc import Sequence
from typing import NamedTuple

from userns_guard.engine.fixes import probe_words
from userns_guard.model.text import shell_words


class Commands(NamedTuple):
    cluster: tuple[str, ...] = ()  # the options that chose the cluster and the user
    reading: tuple[str, ...] = ()  # the options that chose files and a policy

    def probe(self, subject: str, names: Sequence[str], *options: str) -> str:
        return shell_words(*probe_words(subject, names, *options, *self.cluster))

    def kubectl(self, *words: str) -> str:
        return shell_words("kubectl", *self.cluster, *words)

    def suggest_exceptions(self, namespace: str = "") -> str:
        scope = ("-n", namespace) if namespace else ()
        return shell_words("userns-guard", "exceptions", "suggest", *scope, *self.reading, *self.cluster)

    def in_namespace(self, command: str, namespace: str) -> str:
        return f"{command} {shell_words('-n', namespace, *self.cluster)}"
