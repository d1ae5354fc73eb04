"""A client of the API server for tests: plain dicts, and a millisecond a call where kubectl takes a hundred."""

import json
import re

import httpx

from tests.support.objects import API_VERSIONS, typed

_WARNING = re.compile(r'299 - ("(?:[^"\\]|\\.)*")')


class ApiError(AssertionError):
    """The API server said no. Being an AssertionError, it means "not yet" to `wait_for`."""

    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class Reply(dict):
    """An object from the API server, with the warnings that came with it."""

    warnings = ()


class Api:
    """Objects need `apiVersion` only if their kind is not built in; name such a kind as "group/version/Kind"."""

    def __init__(self, url, ssl_context, headers):
        self._url, self._ssl_context, self._headers = url, ssl_context, headers
        self._http = httpx.Client(base_url=url, verify=ssl_context, headers=headers, timeout=60, trust_env=False)
        self._children = []

    def close(self):
        for client in (self._http, *self._children):
            client.close()

    def as_user(self, user, groups=()):
        """The same client, impersonating someone."""
        headers = [*self._headers, ("Impersonate-User", user), *(("Impersonate-Group", group) for group in groups)]
        self._children.append(Api(self._url, self._ssl_context, headers))
        return self._children[-1]

    def request(self, method, path, body=None, content_type="application/json", **params):
        content = None if body is None else json.dumps(body)
        response = self._http.request(
            method, path, content=content, headers={"Content-Type": content_type}, params=params
        )
        is_json = response.headers.get("Content-Type", "").startswith("application/json")
        reply = Reply(response.json() if is_json else {"message": response.text})
        if response.is_error:
            raise ApiError(response.status_code, reply.get("message"))
        reply.warnings = [json.loads(text) for text in _WARNING.findall(response.headers.get("Warning", ""))]
        return reply

    def create(self, item, namespace=None, dry_run=False):
        """Creates it, and writes its `status` too if the API server dropped that."""
        item = typed(item)
        namespace = namespace or item["metadata"].get("namespace")
        path = _path(_kind(item), None, namespace)
        created = self.request("POST", path, item, **_dry(dry_run))
        if dry_run or "status" not in item or item["status"].items() <= created.get("status", {}).items():
            return created
        patched = self.patch(_kind(item), created["metadata"]["name"], {"status": item["status"]}, namespace, "status")
        patched.warnings = created.warnings
        return patched

    def get(self, kind, name, namespace=None):
        return self.request("GET", _path(kind, name, namespace))

    def find(self, kind, name, namespace=None):
        """Like `get`, but None if there is none."""
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind, namespace=None, **params):
        return self.request("GET", _path(kind, None, namespace), **params)["items"]

    def watch(self, kind, namespace=None, **params):
        """Yields events until the server ends the watch, which `timeoutSeconds` makes it do."""
        with self._http.stream("GET", _path(kind, None, namespace), params={"watch": "true"} | params) as response:
            if response.is_error:
                raise ApiError(response.status_code, response.read().decode())
            yield from map(json.loads, response.iter_lines())

    def replace(self, item, subresource=None, dry_run=False):
        item = typed(item)
        path = _path(_kind(item), item["metadata"]["name"], item["metadata"].get("namespace"), subresource)
        return self.request("PUT", path, item, **_dry(dry_run))

    def patch(self, kind, name, patch, namespace=None, subresource=None, dry_run=False, strategic=False):
        """A list is a JSON patch; a dict is a merge patch."""
        style = "json" if isinstance(patch, list) else "strategic-merge" if strategic else "merge"
        path = _path(kind, name, namespace, subresource)
        return self.request("PATCH", path, patch, f"application/{style}-patch+json", **_dry(dry_run))

    def delete(self, kind, name, namespace=None, **options):
        """Deletes it with no grace period, as there is no kubelet to end one. `options` are DeleteOptions."""
        return self.request("DELETE", _path(kind, name, namespace), {"gracePeriodSeconds": 0} | options)


def _dry(dry_run):
    return {"dryRun": "All"} if dry_run else {}


def _kind(item):
    return f"{item['apiVersion']}/{item['kind']}"


def _path(kind, name, namespace, subresource=None):
    api_version, _, kind = kind.rpartition("/")
    api_version = api_version or API_VERSIONS.get(kind, "v1")
    plural = re.sub(r"sss$", "sses", re.sub(r"ys$", "ies", kind.lower() + "s"))
    root = "api" if api_version == "v1" else "apis"
    parts = [root, api_version, namespace and f"namespaces/{namespace}", plural, name, subresource]
    return "/" + "/".join(filter(None, parts))
