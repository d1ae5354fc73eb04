"""Kubernetes' controllers, a kubelet and the webhook, each reduced to what a migration can see of it."""

import heapq
import itertools
import json
import zlib
from dataclasses import dataclass, field
from datetime import timedelta

from tests.simulation import histories
from tests.simulation.api import HOME, Api, merged
from tests.support import objects
from userns_guard.engine import mutation
from userns_guard.kube.errors import ApiError, NotFoundError
from userns_guard.model import wire
from userns_guard.model.cluster import PARTS, Cluster
from userns_guard.model.workload import Template
from userns_guard.records.config_maps import RecordConfigMap, take_in
from userns_guard.rollout.injection import decide_next_pod
from userns_guard.sources.policies import policy_from_text

# A replica of the webhook may learn of a record this late.
WEBHOOK_LAG = 6
_PLURALS = {"Deployment": "deployments", "StatefulSet": "statefulsets", "CronJob": "cronjobs", "Job": "jobs"}
_PARTS = {part.plural: part for part in PARTS}


@dataclass(eq=False)
class App:
    """`kind` is one of Kubernetes' own, or Cluster for an operator that makes pods itself."""

    name: str
    namespace: str
    kind: str
    replicas: int
    moved: object  # its pods' history in a user namespace; or a function of the pod, which gives one
    unmoved: object
    template: dict  # where no object has it
    pods: dict = field(default_factory=dict)
    revisions: dict = field(default_factory=dict)  # of a Deployment: [template, size] by hash
    fewest_ready: int = 10**6
    down_seconds: int = 0
    created: list = field(default_factory=list)  # whether each pod that it ever had was in a user namespace

    @property
    def ready(self):
        return [pod for pod in self.pods.values() if pod["status"].get("ready")]

    @property
    def in_user_namespace(self):
        return [pod["spec"].get("hostUsers") is False for pod in self.pods.values()]

    def runs(self, *, moved):
        return len(self.ready) == self.replicas and self.in_user_namespace == [moved] * self.replicas


class SimulatedCluster(Api):
    def __init__(self, **settings):
        super().__init__()
        self.chosen_policy = policy_from_text(json.dumps(objects.policy(**settings)), "policy")
        self.apps, self.webhook_is_up, self.quota_is_full = {}, True, set()
        self.webhook_is_registered = True
        self.refuse_eviction = lambda pod: None  # gives the error
        self._known, self._agenda, self._dirty, self._numbers = Cluster(), [], {}, itertools.count()
        self._deaths = {}
        for name in "abc":
            self.put("nodes", objects.node(name))
        self.put("nodes", objects.old_node("old", {"userns-guard.io/status": "incompatible"}))
        self.namespace(HOME)

    def namespace(self, name="shop", **settings):
        labels = {f"userns-guard.io/{key}": value for key, value in ({"mode": "enforce"} | settings).items()}
        self.put("namespaces", {"metadata": {"name": name, "labels": labels}})

    def deploy(self, name="web", kind="Deployment", moved=None, unmoved=None, replicas=1, namespace="shop", **changes):
        """`changes` are a patch to its spec."""
        usual = histories.SUCCEEDS if kind in ("CronJob", "Job") else histories.healthy()
        item = objects.workload(kind if kind in _PLURALS else "Deployment", name)
        item = merged(item, {"metadata": {"namespace": namespace}, "spec": {"replicas": replicas} | changes})
        app = App(name, namespace, kind, replicas, moved or usual, unmoved or usual, item["spec"].get("template"))
        self.apps[namespace, name] = self._dirty[app] = app
        if kind in _PLURALS:
            self.put(_PLURALS[kind], item)
        return app

    def stored(self, app):
        return self.find(_PLURALS.get(app.kind, ""), app.name, app.namespace)

    def template_of(self, app):
        if (item := self.stored(app)) is None:
            return app.template
        return item["spec"].get("jobTemplate", item)["spec"]["template"]

    def change(self, app, **template):
        """As someone who deploys it."""
        patch = objects.template_patch(app.kind, **template)
        if app.kind in _PLURALS:
            self.edit(_PLURALS[app.kind], app.name, app.namespace, patch)
        else:
            app.template = merged(app.template, template)

    def scale(self, app, replicas):
        app.replicas = replicas
        self.edit(_PLURALS[app.kind], app.name, app.namespace, {"spec": {"replicas": replicas}})

    def remove(self, app):
        del self.apps[app.namespace, app.name]
        self.drop(_PLURALS[app.kind], app.name, app.namespace)
        self.drain(app)

    def drain(self, app, count=None):
        for name in list(app.pods)[:count]:
            self.drop("pods", name, app.namespace)

    def impose(self, app, history, count=None, *, name=None):
        """What becomes of its present pods from now on, or of the one that is named."""
        for pod in [app.pods[name]] if name else list(app.pods.values())[:count]:
            self._schedule(pod, history)

    def start_run(self, app):
        name = f"{app.name}-{30_000_000 + next(self._numbers)}"
        owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": app.name, "controller": True}
        metadata = {"name": name, "namespace": app.namespace, "ownerReferences": [owner]}
        self.put("jobs", {"metadata": metadata, "spec": {"template": self.template_of(app)}})
        self.edit("cronjobs", app.name, app.namespace, {"status": {"lastScheduleTime": self.stamp()}})
        self._create(app, self.template_of(app), f"{name}-x", "batch/v1", "Job", name)

    def at(self, seconds, work):
        heapq.heappush(self._agenda, (self.now + timedelta(seconds=seconds), next(self._numbers), work))

    def tick(self, seconds=1):
        for app in self.apps.values():
            app.down_seconds += seconds * (not app.ready)
        self.now += timedelta(seconds=seconds)
        while self._dirty or (self._agenda and self._agenda[0][0] <= self.now):
            while self._agenda and self._agenda[0][0] <= self.now:
                heapq.heappop(self._agenda)[2]()
            if self._dirty:
                self._sync(self._dirty.popitem()[0])

    def settle(self, seconds=100):
        """Lets all start, and forgets that they were down until then."""
        for _ in range(0, seconds, 5):
            self.tick(5)
        for app in self.apps.values():
            app.down_seconds, app.fewest_ready, app.created = 0, len(app.ready), []

    def request(self, method, path, query=None, body=None, **_):
        *_, namespace, _, name, subresource = path.split("/")
        if (pod := self.find("pods", name, namespace)) is None:
            raise NotFoundError(404, "not found")
        if subresource == "log":
            self.calls.append(("log", "pods", name))
            return pod["status"].get("log", "").encode()
        if error := self.refuse_eviction(pod):
            self.calls.append(("refused", "pods", name))
            raise ApiError(*error)
        return self.write("evict", "pods", name, lambda: self.drop("pods", name, namespace))

    def changed(self, plural, item, old):
        meta = item["metadata"]
        namespace, name = meta.get("namespace", ""), meta["name"]
        present = self.find(plural, name, namespace)
        if plural in _PARTS and present:
            decoded = wire.convert(item, _PARTS[plural].shape)
            self._known.store(_PARTS[plural])[decoded.metadata.key] = _PARTS[plural].record(decoded)
        elif plural == "configmaps" and namespace == HOME and name != "userns-guard-autopilot":
            record = present and wire.convert(item, RecordConfigMap)
            self.at(WEBHOOK_LAG, lambda: take_in(self._known, name, record))
        elif app := self.apps.get((namespace, meta["labels"]["app"] if plural == "pods" else name)):
            if plural == "pods":
                app.pods.update({name: present}) if present else app.pods.pop(name)
                app.fewest_ready = min(app.fewest_ready, len(app.ready))
            self._dirty[app] = app

    # Controllers

    def _sync(self, app):
        if self.apps.get((app.namespace, app.name)) is not app or app.kind == "CronJob":
            return
        template = self.template_of(app)
        revision = f"{zlib.crc32(json.dumps(template, sort_keys=True).encode()):08x}"
        if app.kind == "Job":
            if not app.created:
                self._create(app, template, f"{app.name}-x", "batch/v1", "Job", app.name)
            return
        is_refused = (self._roll if app.kind == "Deployment" else self._keep_ordinals)(app, template, revision)
        if item := self.stored(app):
            failure = {
                "type": "ReplicaFailure",
                "status": "True",
                "reason": "FailedCreate",
                "message": "exceeded quota",
            }
            status = {
                "observedGeneration": item["metadata"]["generation"],
                "replicas": len(app.pods),
                "updatedReplicas": len(_of_revision(app, revision)),
                "availableReplicas": len(app.ready),
                "conditions": [failure] if is_refused else [],
            }
            if status != item.get("status"):
                self.put(_PLURALS[app.kind], item | {"status": status})

    def _roll(self, app, template, revision):
        """A rolling update with one more pod at a time, and none unavailable."""
        if not self.stored(app)["spec"].get("paused") or not app.revisions:
            new = app.revisions.setdefault(revision, [template, 0])
            old = {name: each for name, each in app.revisions.items() if name != revision and each[1]}
            new[1] = min(app.replicas, max(new[1], app.replicas + 1 - sum(size for _, size in old.values())))
            for name, each in old.items():
                ready = sum(pod in app.ready for pod in _of_revision(app, name))
                if ready < each[1] and sum(size for _, size in app.revisions.values()) > app.replicas:
                    each[1] -= ready < each[1] and (
                        len(app.ready) >= app.replicas or new[1] == app.replicas or not ready
                    )
                elif len(app.ready) > app.replicas:
                    each[1] -= 1
                    break
        is_refused = False
        for name, (each, size) in app.revisions.items():
            pods = sorted(_of_revision(app, name), key=lambda pod: pod not in app.ready)
            for pod in pods[size:]:
                self.drop("pods", pod["metadata"]["name"], app.namespace)
            for _ in range(size - len(pods)):
                if app.namespace in self.quota_is_full and len(app.pods) >= app.replicas:
                    is_refused = True
                else:
                    pod_name, owner = f"{app.name}-{name}-{next(self._numbers)}", f"{app.name}-{name}"
                    self._create(app, each, pod_name, "apps/v1", "ReplicaSet", owner, name)
        return is_refused

    def _keep_ordinals(self, app, template, revision):
        """A StatefulSet replaces an old pod only while all are ready. An operator replaces none."""
        api_version = "apps/v1" if app.kind == "StatefulSet" else "postgresql.cnpg.io/v1"
        for name in [name for n in range(app.replicas) if (name := f"{app.name}-{n}") not in app.pods]:
            self._create(app, template, name, api_version, app.kind, app.name, revision)
        old = sorted(set(app.pods) - {pod["metadata"]["name"] for pod in _of_revision(app, revision)})
        if old and app.kind == "StatefulSet" and len(app.ready) == len(app.pods):
            self.drop("pods", old[-1], app.namespace)

    # The webhook and the kubelet

    def _create(self, app, template, name, api_version, kind, owner, revision=""):
        reference = {"apiVersion": api_version, "kind": kind, "name": owner, "uid": owner, "controller": True}
        metadata = {"name": name, "namespace": app.namespace, "ownerReferences": [reference]}
        pod = json.loads(
            json.dumps(merged(template, {"metadata": metadata | {"labels": {"pod-template-hash": revision}}}))
        )
        policy, decoded = self.chosen_policy.policy, wire.convert(pod, Template)
        if self.webhook_is_up and "hostUsers" not in pod["spec"]:
            decision = decide_next_pod(
                policy.known_kinds.pod_workload(decoded, app.namespace), self._known, policy, self.now
            )
            if decision.inject and decision.mode == "enforce":
                mutation.inject(pod, decoded.metadata, decision.steering, self.now)
        moved = pod["spec"].get("hostUsers") is False
        pod["spec"]["nodeName"] = "ab"[len(app.pods) % 2]
        app.created.append(moved)
        history = app.moved if moved else app.unmoved
        history = history(pod) if callable(history) else history
        if history[0][1].kind == "unschedulable":
            mutation.steer(pod, [mutation.STATUS_NOT_INCOMPATIBLE] * moved)
            del pod["spec"]["nodeName"]
        self._schedule(self.put("pods", pod | {"status": {"phase": "Pending"}}), history)

    def _schedule(self, pod, history):
        meta = pod["metadata"]
        self._deaths[meta["uid"]] = turn = next(self._numbers)
        for age, state in history:
            self.at(age, lambda state=state: self._deaths[meta["uid"]] == turn and self._become(meta, state))

    def _become(self, meta, state):
        pod = self.find("pods", meta["name"], meta["namespace"])
        if pod is None or pod["metadata"]["uid"] != meta["uid"]:
            return
        if state.kind == "sandbox":
            about = {"kind": "Pod"} | {key: meta[key] for key in ("namespace", "name", "uid")}
            event = {
                "type": "Warning",
                "reason": "FailedCreatePodSandBox",
                "message": state.text,
                "count": state.restarts,
            }
            metadata = {"name": meta["uid"], "namespace": meta["namespace"]}
            self.put("events", event | {"metadata": metadata, "involvedObject": about, "lastTimestamp": self.stamp()})
        self.put("pods", pod | {"status": self._status(pod["status"], state)})
        owner = meta["ownerReferences"][0]
        if state.kind == "retried":  # its Job has tries left
            app = self.apps[meta["namespace"], meta["labels"]["app"]]
            retry = (app, self.template_of(app), f"{meta['name']}x", "batch/v1", "Job", owner["name"])
            self.at(10, lambda: self._create(*retry))
        if state.kind in ("succeeded", "failed") and self.find("jobs", owner["name"], meta["namespace"]):
            condition = {"type": "Complete" if state.kind == "succeeded" else "Failed", "status": "True"}
            self.edit("jobs", owner["name"], meta["namespace"], {"status": {"conditions": [condition]}})

    def _status(self, before, state):
        ready, restarts = state.kind == "ready", 0 if state.kind == "sandbox" else state.restarts
        started = before.get("containerStatuses", [{}])[0].get("state", {}).get("running", {"startedAt": self.stamp()})
        phase, now = {
            "ready": ("Running", {"running": started}),
            "unready": ("Running", {"running": started}),
            "crashed": ("Running", {"waiting": {"reason": "CrashLoopBackOff"}}),
            "start-error": ("Pending", {"waiting": {"reason": "CreateContainerError", "message": state.text}}),
            "pull": ("Pending", {"waiting": {"reason": "ImagePullBackOff"}}),
            "succeeded": ("Succeeded", {"terminated": {"exitCode": 0}}),
            "failed": ("Failed", {"terminated": {"exitCode": 1}}),
            "retried": ("Failed", {"terminated": {"exitCode": 1}}),
        }.get(state.kind, ("Pending", {"waiting": {"reason": "ContainerCreating"}}))
        last = {"terminated": {"exitCode": 1, "reason": state.text, "finishedAt": self.stamp()}} if restarts else {}
        is_same = before.get("ready") == ready and before["containerStatuses"][0]["restartCount"] == restarts * ready
        since = (
            before["conditions"][0]["lastTransitionTime"] if is_same or before.get("ready") is ready is False else None
        )
        conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": since or self.stamp()}]
        if state.kind == "unschedulable":
            conditions.append(
                {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": state.text}
            )
        container = {"name": "app", "ready": ready, "restartCount": restarts, "state": now, "lastState": last}
        if state.kind == "lost":  # only the pod's condition changes, as no kubelet reports any more
            phase, container = "Running", before["containerStatuses"][0]
        log = state.log or before.get("log", "")
        return {"phase": phase, "ready": ready, "log": log, "conditions": conditions, "containerStatuses": [container]}


def _of_revision(app, revision):
    return [pod for pod in app.pods.values() if pod["metadata"]["labels"]["pod-template-hash"] == revision]
