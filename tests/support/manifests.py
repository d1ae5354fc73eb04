"""Objects in files, and the commands that read them."""

import json
from datetime import UTC, datetime

from tests.support import objects
from tests.support.processes import userns_guard
from tests.support.programs import ROOT
from userns_guard.audit.report import build_report
from userns_guard.ledger.records import Ledger
from userns_guard.sources.survey import survey_files

CINEMA = ROOT / "examples" / "cinema"
NOW = datetime(2027, 1, 10, 12, tzinfo=UTC)
OLD_KERNEL = {"kernelVersion": "5.15.0"}

_API_VERSIONS = {"Job": "batch/v1", "CronJob": "batch/v1", "StorageClass": "storage.k8s.io/v1"}
_API_VERSIONS |= dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1")


def write(path, *items):
    typed = [{"apiVersion": _API_VERSIONS.get(item["kind"], "v1")} | item for item in items]
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": typed}, indent=1))
    return path


def report_of(folder, *items, ledger=None, now=NOW):
    return build_report(survey_files([str(write(folder / "cluster.json", *items))]), ledger or Ledger(), now)


def json_of(*args, status=0, **options):
    """What a command prints with `-o json`."""
    done = userns_guard(*args, "-o", "json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def policy(**keys):
    return {"apiVersion": "userns-guard.io/v1", "kind": "Policy", **keys}


def exception(*workloads, **keys):
    entry = {"reason": "It needs NFS", "approvedBy": "platform", "expires": "2027-02-01"}
    return ({"workloads": list(workloads)} if workloads else {}) | entry | keys


def namespace(name="default", exceptions=None, **settings):
    text = exceptions if isinstance(exceptions, str | None) else json.dumps(exceptions)
    annotations = {} if text is None else {"userns-guard.io/exceptions": text}
    metadata = {"name": name, "labels": objects.namespace_labels(**settings), "annotations": annotations}
    return {"kind": "Namespace", "metadata": metadata}


def mounting(**source):
    """A pod spec's keys for one mounted volume, "data"."""
    container = {"name": "app", "image": "app", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    return {"containers": [container], "volumes": [{"name": "data", **source}] if source else []}


NFS = mounting(nfs={"server": "files", "path": "/"})


def owned(item, kind, name, api_version="apps/v1", **metadata):
    reference = {"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": True}
    return item | {"metadata": item["metadata"] | {"ownerReferences": [reference]} | metadata}


def in_phase(pod, phase="Running"):
    return pod | {"status": {"phase": phase}}
