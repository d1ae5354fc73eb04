"""A small client over the `kubernetes` package's credentials and transport.

Its typed models and its watch are not used: the models drop unknown fields and cost many times the CPU of decoding
into structs, and the watch has no read timeout and fails on an expired resource version.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, Literal, TypeVar

import msgspec
import urllib3
from kubernetes.client import ApiClient
from kubernetes.client.exceptions import ApiException

from userns_guard import __version__
from userns_guard.kube.config import Connection, find_cluster
from userns_guard.kube.errors import BY_STATUS, ApiError, ClusterError, NotFoundError
from userns_guard.kube.resources import Resource
from userns_guard.model import wire
from userns_guard.model.text import shorten

T = TypeVar("T")

Json = dict[str, Any]
Query = Mapping[str, str | int | None]
PatchKind = Literal["merge", "json", "strategic-merge"]

NO_QUERY: Query = {}
PAGE_SIZE = 500
TIMEOUT = 30.0
CONNECT_TIMEOUT = 5.0
_READ_ATTEMPTS = 4
_TRANSIENT = (429, 500, 502, 503, 504)


class ListMeta(wire.Wire):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class Page(wire.Wire, Generic[T]):
    metadata: ListMeta = ListMeta()
    items: tuple[T, ...] = ()


class Client:
    """Safe to share between threads. `shape` is a wire struct, or Json for the whole object."""

    def __init__(self, connection: Connection) -> None:
        configuration = connection.configuration
        # One more try for a pooled connection that the server has closed. urllib3 never repeats a POST or PATCH.
        configuration.retries = urllib3.Retry(total=1, connect=0, respect_retry_after_header=False)
        configuration.connection_pool_maxsize = 32
        self._api = ApiClient(configuration)
        self._api.user_agent = f"userns-guard/{__version__}"
        self._credential_trouble = connection.credential_trouble
        self.server: str = configuration.host
        self.description = f"server {self.server}"
        self.default_namespace = connection.namespace

    def get(
        self, resource: Resource, name: str, namespace: str = "", *, shape: type[T], timeout: float = TIMEOUT
    ) -> T | None:
        """None where there is no such object."""
        try:
            return self._decode(self.request("GET", resource.path(namespace, name), timeout=timeout), shape)
        except NotFoundError:
            return None

    def pages(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        shape: type[T],
        query: Query = NO_QUERY,
        timeout: float = TIMEOUT,
    ) -> Iterator[Page[T]]:
        token = None
        while True:
            raw = self._read(resource.path(namespace), {"limit": PAGE_SIZE, **query, "continue": token}, timeout)
            page = self._decode(raw, Page[shape])  # type: ignore[valid-type]
            del raw
            yield page
            if not (token := page.metadata.continue_token):
                return

    def items(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        shape: type[T],
        query: Query = NO_QUERY,
        timeout: float = TIMEOUT,
    ) -> Iterator[T]:
        """Every object, a page at a time. `query` may hold a labelSelector or fieldSelector."""
        for page in self.pages(resource, namespace, shape=shape, query=query, timeout=timeout):
            yield from page.items

    def create(
        self, resource: Resource, body: Json, namespace: str = "", *, dry_run: bool = False, timeout: float = TIMEOUT
    ) -> Json:
        return self._write("POST", resource.path(namespace), body, "application/json", dry_run, timeout)

    def replace(self, resource: Resource, body: Json, *, timeout: float = TIMEOUT) -> Json:
        """Raises ConflictError if the body's resourceVersion is not the latest."""
        path = resource.path(body["metadata"].get("namespace", ""), body["metadata"]["name"])
        return self._write("PUT", path, body, "application/json", dry_run=False, timeout=timeout)

    def patch(
        self,
        resource: Resource,
        name: str,
        namespace: str,
        patch: Json | list[Json],
        *,
        kind: PatchKind = "merge",
        dry_run: bool = False,
    ) -> Json:
        """With metadata.resourceVersion in a merge patch, it is a compare-and-swap."""
        return self._write("PATCH", resource.path(namespace, name), patch, f"application/{kind}-patch+json", dry_run)

    def delete(self, resource: Resource, name: str, namespace: str = "", options: Json | None = None) -> bool:
        """False where it was gone already."""
        try:
            self.request("DELETE", resource.path(namespace, name), body=options)
        except NotFoundError:
            return False
        return True

    def request(
        self,
        method: str,
        path: str,
        query: Query = NO_QUERY,
        body: object = None,
        content_type: str = "application/json",
        timeout: float = TIMEOUT,
    ) -> bytes:
        with self._explained():
            data: bytes = self._send(method, path, query, body, content_type, timeout).data
            return data

    def lines(self, path: str, query: Query, silence: float) -> Iterator[bytes]:
        """A watch's events. `silence` seconds without a byte end it."""
        with self._explained():
            response = self._send("GET", path, query, None, "application/json", silence)
            try:
                pending = b""
                for chunk in response.stream(65536):
                    *complete, pending = (pending + chunk).split(b"\n")
                    yield from filter(None, complete)
            except urllib3.exceptions.ReadTimeoutError:
                # Idle connections went the same way, and each would take a time-out of its own to find out.
                self._api.rest_client.pool_manager.clear()
                raise
            finally:
                response.close()
                response.release_conn()

    def _read(self, path: str, query: Query, timeout: float) -> bytes:
        """A busy server's "not now" on one page should not lose all the pages before it."""
        deadline = time.monotonic() + timeout
        for attempt in range(1, _READ_ATTEMPTS):
            try:
                return self.request("GET", path, query, timeout=timeout)
            except ApiError as error:
                pause = error.retry_after or 0.2 * attempt
                if error.status not in _TRANSIENT or time.monotonic() + pause > deadline:
                    raise
                time.sleep(pause)
        return self.request("GET", path, query, timeout=timeout)

    def _write(
        self, method: str, path: str, body: object, content_type: str, dry_run: bool, timeout: float = TIMEOUT
    ) -> Json:
        query = {"fieldManager": "userns-guard", "dryRun": "All" if dry_run else None}
        return self._decode(self.request(method, path, query, body, content_type, timeout), Json)

    def _send(self, method: str, path: str, query: Query, body: object, content_type: str, timeout: float) -> Any:
        _, url, headers, _, _ = self._api.param_serialize(
            method,
            path,
            query_params=[(key, value) for key, value in query.items() if value is not None],
            header_params={"Accept": "application/json, */*", "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        timeouts = (min(CONNECT_TIMEOUT, timeout), timeout)
        response = self._api.call_api(method, url, headers, body, _request_timeout=timeouts).response
        if response.status >= 300:
            raise self.refusal(response.status, response.data, response.headers.get("Retry-After", ""))
        return response

    def refusal(self, status: int, body: bytes, retry_after: str = "") -> ApiError:
        try:
            message = str(msgspec.json.decode(body)["message"])
        except (msgspec.DecodeError, KeyError, TypeError):
            message = shorten(" ".join(body.decode(errors="replace").split()), 200)
        if status == 401:
            plugin = f" (the credential plugin failed: {self._credential_trouble})" if self._credential_trouble else ""
            message = f"{self.server} does not accept the credential, which may have expired; log in again{plugin}"
        elif status not in (403, 404, 409, 422):
            message = f"{self.server} answered {status}: {message}"
        return BY_STATUS.get(status, ApiError)(status, message, float(retry_after) if retry_after.isdigit() else 0)

    def _decode(self, raw: bytes, shape: type[T]) -> T:
        try:
            return wire.decode(raw, shape)
        except msgspec.DecodeError as error:
            raise ClusterError(f"{self.server} did not answer as a Kubernetes API server does: {error}") from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            cause: BaseException = error
            while deeper := cause.__cause__:
                cause = deeper
            raise ClusterError(f"cannot reach {self.server}: {' '.join(str(cause).split())}") from None


def connect(kubeconfig: str | None = None, context: str | None = None) -> Client:
    return Client(find_cluster(kubeconfig, context))
