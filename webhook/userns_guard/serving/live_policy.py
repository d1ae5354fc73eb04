"""The policy of a running server. It follows its file, and a bad file never replaces a good policy."""

import logging
import threading
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge

from userns_guard.documents.reader import read_text
from userns_guard.model.errors import InputError
from userns_guard.serving.repeat import repeat
from userns_guard.sources.policies import MAX_POLICY_BYTES, ChosenPolicy, policy_from_text

_LOOK_EVERY_SECONDS = 0.4

log = logging.getLogger(__name__)


class LivePolicy:
    """Raises at once if the file is bad. Without a file, `fallback` stays for good."""

    def __init__(self, path: Path | None, fallback: ChosenPolicy, registry: CollectorRegistry) -> None:
        self._path = path
        self._taken = self._glimpsed = read_text(path, MAX_POLICY_BYTES) if path else ""
        self.current, self.origin = policy_from_text(self._taken, str(path)) if path else fallback
        self._failures = Counter(
            "userns_guard_policy_reload_failures", "Bad policies that were not taken", registry=registry
        )
        self._valid = Gauge("userns_guard_policy_valid", "0 while the policy file is bad", registry=registry)
        self._valid.set(1)

    def start(self, stop: threading.Event) -> None:
        if self._path:
            repeat("reloading the policy", self.look, _LOOK_EVERY_SECONDS, stop)

    def look(self) -> None:
        """Takes a text only once two looks agree on it: the first half of a policy can be a valid, laxer one."""
        assert self._path
        try:
            text, failure = read_text(self._path, MAX_POLICY_BYTES), None
        except InputError as error:
            text, failure = f"\0{error}", error
        settled, self._glimpsed = text == self._glimpsed, text
        if not settled or text == self._taken:
            return
        self._taken = text
        try:
            if failure:
                raise failure
            self.current = policy_from_text(text, str(self._path)).policy
        except InputError as error:
            self._failures.inc()
            self._valid.set(0)
            log.error("the policy file is bad; the last good policy stays", extra={"cause": str(error)})
        else:
            self._valid.set(1)
            log.info("policy reloaded", extra={"mode": self.current.mode})
