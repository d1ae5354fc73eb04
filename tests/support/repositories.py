"""Builds small repositories, and serves their charts on loopback."""

import hashlib
import io
import json
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent

import yaml

from tests.support.programs import program

REMOTE = "https://git.example.org/platform/clusters.git"
NFS_VOLUME = {"name": "media", "nfs": {"server": "nas", "path": "/media"}}

TEMPLATE = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {version: {{ .Chart.Version | quote }}}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {{ merge (dict "app" .Release.Name) .Values.podLabels | toJson }}
    spec:
      {{- if hasKey .Values "hostUsers" }}
      hostUsers: {{ .Values.hostUsers }}
      {{- end }}
      containers:
        - name: app
          image: {{ .Values.image }}
          args: {{ .Values.args | toJson }}
          {{- range .Values.volumes }}
          volumeMounts: [{name: {{ .name }}, mountPath: /data}]
          {{- end }}
      volumes: {{ .Values.volumes | toJson }}
"""


def tools_path(*names):
    """A PATH with real Helm and kubectl, or only the programs named."""
    return os.pathsep.join(str(Path(program(name)).parent) for name in names or ("helm", "kubectl"))


def write_files(folder, files):
    """A value is a file's text, an object, or a tuple of objects."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(as_text(content))
    return folder


def as_text(content):
    if isinstance(content, str):
        return dedent(content)
    objects = content if isinstance(content, tuple) else [content]
    return yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False)


def checkout(folder, files):
    """The same, with REMOTE as its Git remote."""
    config = '[remote "origin"]\n\turl = git@git.example.org:platform/clusters\n'
    return write_files(folder, {".git/config": config} | files)


def line_at(file, line):
    return Path(file).read_text().splitlines()[line - 1].strip()


def chart(at="", name="web", version="1.0.0", template=TEMPLATE, **metadata):
    files = {
        "Chart.yaml": {"apiVersion": "v2", "name": name, "version": version, **metadata},
        "values.yaml": {"image": "web:1", "args": [], "volumes": [], "podLabels": {}},
        "templates/deployment.yaml": template,
    }
    return {str(Path(at, path)): content for path, content in files.items()}


def package(files, name="web"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for path, content in files.items():
            member, data = tarfile.TarInfo(f"{name}/{path}"), as_text(content).encode()
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def resource(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def deployment(name="web", namespace=None, **pod_spec):
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in pod_spec.get("volumes", ())]
    container = {"name": "app", "image": "web:1"} | ({"volumeMounts": mounts} if mounts else {})
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **pod_spec}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pod}
    return resource("apps/v1", "Deployment", name, namespace, spec=spec)


def asking_patch(name="web"):
    return resource("apps/v1", "Deployment", name, spec={"template": {"spec": {"hostUsers": False}}})


def flux_source(kind, name, namespace="shop", **spec):
    return resource("source.toolkit.fluxcd.io/v1", kind, name, namespace, spec=spec)


def flux_kustomization(name, path, namespace="flux-system", **spec):
    spec = {"path": path, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}, **spec}
    return resource("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, namespace, spec=spec)


def helm_release(name="web", namespace="shop", chart="./charts/web", source=("GitRepository", "flux-system"), **spec):
    if "chartRef" not in spec:
        version = {"version": spec.pop("version")} if "version" in spec else {}
        spec["chart"] = {"spec": {"chart": chart, **version, "sourceRef": {"kind": source[0], "name": source[1]}}}
    return resource("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, namespace, spec=spec)


def application(name="web", namespace="shop", sources=None, **source):
    spec = {"sources": sources} if sources else {"source": {"repoURL": REMOTE, **source}}
    spec["destination"] = {"server": "https://kubernetes.default.svc", "namespace": namespace}
    return resource("argoproj.io/v1alpha1", "Application", name, "argocd", spec=spec)


class ChartServer(ThreadingHTTPServer):
    """A chart repository at /stable and an OCI registry, both with the chart `web`. It notes every request."""

    def __init__(self, *versions):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.repository, self.registry = f"http://{self.address}/stable", f"oci://{self.address}/charts"
        self.requests, self.digests = [], {}
        entries = [{"name": "web", "version": version, "urls": [f"web-{version}.tgz"]} for version in versions]
        self.content = {
            "/stable/index.yaml": json.dumps({"apiVersion": "v1", "entries": {"web": entries}}).encode(),
            "/v2/": b"{}",
            "/v2/charts/web/tags/list": json.dumps({"name": "charts/web", "tags": versions}).encode(),
        }
        for version in versions:
            self._publish(version)

    def _publish(self, version):
        def blob(media_type, data):
            self.content[f"/v2/charts/web/blobs/{_digest(data)}"] = data
            return {"mediaType": f"application/vnd.cncf.helm.{media_type}", "digest": _digest(data), "size": len(data)}

        files = chart(version=version)
        archive = self.content[f"/stable/web-{version}.tgz"] = package(files)
        config = blob("config.v1+json", json.dumps(files["Chart.yaml"]).encode())
        layers = [blob("chart.content.v1.tar+gzip", archive)]
        manifest = json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode()
        self.digests[version] = _digest(manifest)
        for reference in (version, _digest(manifest)):
            self.content[f"/v2/charts/web/manifests/{reference}"] = manifest

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x16":  # a TLS handshake, answered as Go's servers do
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        self.server.requests.append(self.path)
        data = self.server.content.get(self.path.partition("?")[0])
        self.send_response(404 if data is None else 200)
        self.send_header("Content-Length", str(len(data or b"")))
        if data and "/manifests/" in self.path:
            self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
            self.send_header("Docker-Content-Digest", _digest(data))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data or b"")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass
