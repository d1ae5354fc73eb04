"""Keeps a copy of one kind of object current: a paged list, then a watch, and again after any fault."""

import logging
import random
import threading
import time
from collections.abc import Set
from typing import Generic, Protocol, TypeVar

import msgspec

from userns_guard.kube.client import NO_QUERY, Client, Query
from userns_guard.kube.errors import ApiError, ClusterError, ExpiredError
from userns_guard.kube.resources import Resource
from userns_guard.model import wire

T = TypeVar("T", bound=wire.Object)
T_contra = TypeVar("T_contra", bound=wire.Object, contravariant=True)

# A quiet watch and a hung one look alike, so the server is asked to end each after this long. Its goodbye is the
# sign of life, and a withdrawn right shows when the next one is opened.
WATCH_SECONDS = 10
SILENCE_SECONDS = WATCH_SECONDS + 5
# A smaller page holds the interpreter for a shorter time while it is decoded.
_PAGE_SIZE = 250
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0

log = logging.getLogger(__name__)


class Sink(Protocol[T_contra]):
    """Called on the reflector's thread. Keys are `metadata.key`."""

    def put(self, item: T_contra, *, listed: bool) -> None: ...

    def remove(self, key: str) -> None: ...

    def keep_only(self, keys: Set[str]) -> None:
        """A list is complete, and held these."""


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 500


class Reflector(Generic[T]):
    def __init__(
        self,
        client: Client,
        resource: Resource,
        shape: type[T],
        sink: Sink[T],
        namespace: str = "",
        query: Query = NO_QUERY,
    ) -> None:
        self.resource = resource
        self.synced = threading.Event()  # the first list is complete
        self._client, self._shape, self._sink, self._namespace, self._query = client, shape, sink, namespace, query
        self._version = ""
        self._failing = False
        self._heard = time.monotonic()

    @property
    def age(self) -> float:
        """Seconds since the copy was last known to be current."""
        return time.monotonic() - self._heard

    @property
    def stale(self) -> bool:
        return self._failing or not self.synced.is_set() or self.age > SILENCE_SECONDS

    def start(self, stop: threading.Event) -> None:
        threading.Thread(target=self._run, args=(stop,), name=f"watch-{self.resource.plural}", daemon=True).start()

    def _run(self, stop: threading.Event) -> None:
        pause = _FIRST_PAUSE
        while not stop.is_set():
            started, wait = time.monotonic(), 0.0
            try:
                if not self._version:
                    self._list()
                self._watch(stop)
            except Exception as error:  # whatever happens, the thread must live on
                wait = self._fail(error)
            # A watch that ends at once, even politely, must not become a busy loop.
            if time.monotonic() - started > WATCH_SECONDS / 2:
                pause = _FIRST_PAUSE
            else:
                wait, pause = max(wait, pause * random.uniform(0.5, 1)), min(pause * 2, _LONGEST_PAUSE)
            stop.wait(wait)

    def _fail(self, error: Exception) -> float:
        """Returns how long the server asked us to wait."""
        self._failing = True
        # 504 is how a server that was restored or restarted says that our version lies in its future.
        if not isinstance(error, ClusterError) or (isinstance(error, ApiError) and error.status in (410, 504)):
            self._version = ""
        level = logging.INFO if isinstance(error, ExpiredError) else logging.WARNING
        log.log(level, "watch interrupted", extra={"resource": self.resource.plural, "cause": str(error)})
        return error.retry_after if isinstance(error, ApiError) else 0

    def _list(self) -> None:
        keys, version = set(), ""
        query = {**self._query, "limit": _PAGE_SIZE}
        for page in self._client.pages(self.resource, self._namespace, shape=self._shape, query=query):
            version = page.metadata.resource_version
            for item in page.items:
                keys.add(item.metadata.key)
                self._sink.put(item, listed=True)
        self._sink.keep_only(keys)
        self._version = version
        self._hear()
        self.synced.set()

    def _watch(self, stop: threading.Event) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": WATCH_SECONDS,
        }
        for line in self._client.lines(self.resource.path(self._namespace), query, SILENCE_SECONDS):
            if stop.is_set():
                return
            if line:
                self._apply(msgspec.json.decode(line, type=_Event))
            self._hear()
        self._hear()

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise self._client.refusal(wire.decode(event.object, _Status).code, bytes(event.object))
        item = wire.decode(event.object, self._shape)
        if event.type == "DELETED":
            self._sink.remove(item.metadata.key)
        elif event.type != "BOOKMARK":
            self._sink.put(item, listed=False)
        self._version = item.metadata.resource_version

    def _hear(self) -> None:
        self._heard, self._failing = time.monotonic(), False
