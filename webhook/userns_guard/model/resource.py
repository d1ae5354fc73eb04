"""A kind of object, and where it lives in the API."""

from urllib.parse import quote

from msgspec import Struct


class Resource(Struct, frozen=True, cache_hash=True):
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str = "", name: str = "") -> str:
        parts = ["/apis" if self.group else "/api", self.api_version]
        if namespace and self.namespaced:
            parts += ["namespaces", quote(namespace, safe="")]
        return "/".join(part for part in (*parts, self.plural, quote(name, safe="")) if part)
