"""Objects in files, and the commands that read them."""

import json
from datetime import UTC, datetime

from tests.support.judging import typed
from tests.support.processes import userns_guard
from tests.support.programs import ROOT
from userns_guard.ledger.records import Ledger
from userns_guard.report.report import build_report
from userns_guard.sources.offline import FileSource

CINEMA = ROOT / "examples" / "cinema"
NOW = datetime(2027, 1, 10, 12, tzinfo=UTC)
OLD_KERNEL = {"kernelVersion": "5.15.0"}


def write(path, *items):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [*map(typed, items)]}, indent=1))
    return path


def report_of(folder, *items, ledger=None, now=NOW):
    return build_report(FileSource([str(write(folder / "cluster.json", *items))]).read(), ledger or Ledger(), now)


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
