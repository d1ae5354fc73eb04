"""A hold keeps a workload from being injected, because a user namespace has broken it or is known to."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from userns_guard.model.pod import Volume
from userns_guard.model.stored import VERSION
from userns_guard.model.text import shell_words, shorten
from userns_guard.model.wire import Wire
from userns_guard.model.workload import Owner, Workload

# Its name in `Cluster.stale`
HOLDS = "holds"
# The causes of holds that are placed before any pod has failed. Any other cause is a failure's.
ROLLED_BACK = "rolled-back"
RUNS_WITH_HIGH_ID = "runs-with-high-id"

_MAX_MESSAGE = 500
_MAX_POD_FINGERPRINTS = 8
_TOKEN_VOLUME = "kube-api-access-"

# A short digest for each container, each kind of volume, and the pod's own settings; sorted.
Fingerprint = tuple[str, ...]
# A hold ends when its cause may have. All but the last also end with new security contexts or kinds of volume, so that
# a hold cannot be used to gain access.
EndsWith = Literal["image", "volume", "access", "retry"]


class Hold(Wire, kw_only=True):
    # The workload, by the name that its pods can tell
    kind: str
    name: str
    group: str = ""
    cause: str
    message: str  # whole sentences
    time: str
    ends_with: EndsWith = "image"
    # What it is tied to. Admission adds sidecars and rewrites images, so a template and its pods are kept apart.
    template: Fingerprint = ()
    pods: tuple[Fingerprint, ...] = ()
    volume: str = ""  # a digest
    # The rollback that placed it, by its time, so that one rollback is held once
    rollback: str = ""
    # When it ended. The record stays for as long as the same evidence would otherwise place it again.
    ended: str = ""

    @classmethod
    def of(
        cls,
        workloads: Sequence[Workload],
        cause: str,
        message: str,
        time: str,
        *,
        ends_with: EndsWith = "image",
        volume: str = "",
        rollback: str = "",
    ) -> "Hold":
        """`workloads` are one workload's template, some of its pods, or both. Give pods wherever there are some."""
        pods = [workload for workload in workloads if _is_pod(workload)]
        kind, name, group = held_as((pods or workloads)[0])
        digest = _volume_digests((pods or workloads)[0]).get(volume, "") if ends_with == "volume" else ""
        ends_with = "image" if ends_with == "volume" and not digest else ends_with
        images, tied = ends_with == "image", () if ends_with == "retry" else workloads
        of_pods = dict.fromkeys(fingerprint(each, images=images) for each in tied if _is_pod(each))
        return cls(
            kind=kind,
            name=name,
            group=group,
            cause=cause,
            message=shorten(message, _MAX_MESSAGE),
            time=time,
            ends_with=ends_with,
            template=next((fingerprint(each, images=images) for each in tied if not _is_pod(each)), ()),
            pods=tuple(of_pods)[:_MAX_POD_FINGERPRINTS],
            volume=digest,
            rollback=rollback,
        )

    @property
    def owner(self) -> Owner:
        return Owner(self.kind, self.name, self.group)

    @property
    def identity(self) -> tuple[object, ...]:
        """A workload has a hold for each spec that failed, as its revisions run side by side."""
        return self.owner, self.template, self.pods, self.volume

    @property
    def retry_command(self) -> str:
        kind = f"{self.kind}.{self.group}" if "." in self.group else self.kind
        return shell_words("userns-guard", "migrate", "retry", f"{kind.lower()}/{self.name}")

    def is_about(self, workload: Workload) -> bool:
        return self.owner in (workload.top_owner, workload.identity, workload.run_of)

    def covers(self, workload: Workload) -> bool:
        """Whether this is the workload, as it was when it was held. A pod is its template and what admission added."""
        if not self.is_about(workload) or (self.volume and self.volume not in _volume_digests(workload).values()):
            return False
        if self.ends_with == "retry":
            return True
        found = fingerprint(workload, images=self.ends_with == "image")
        if found == self.template or found in self.pods:
            return True
        if _is_pod(workload):
            # A pod that failed gets another try with a new sidecar. A rollback is not undone by one.
            whatever_is_added = not self.pods or (self.cause, self.ends_with) == (ROLLED_BACK, "image")
            return whatever_is_added and bool(self.template) and set(self.template).issubset(found)
        return not self.template and any(set(found).issubset(pod) for pod in self.pods)


class NamespaceHolds(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One namespace's record."""

    version: int
    holds: tuple[Hold, ...] = ()
    unreadable: str = ""  # why the stored record cannot be read, so that any workload here may be held

    @property
    def active(self) -> list[Hold]:
        return [hold for hold in self.holds if not hold.ended]

    def placed_by(self, rollback: str) -> list[Hold]:
        """Those that are still in force, unless a person asked for that rollback."""
        return [hold for hold in self.active if hold.rollback == rollback and hold.ends_with != "retry"]

    def on(self, workload: Workload) -> Hold | None:
        return next((hold for hold in self.holds if not hold.ended and hold.covers(workload)), None)


NO_HOLDS = NamespaceHolds(VERSION)


def held_as(workload: Workload) -> Owner:
    """A pod cannot tell which operator owns its Deployment or StatefulSet, so those are held by their own names."""
    return workload.identity if workload.meta.controller and not workload.entry.short_lived else workload.top_owner


def fingerprint(workload: Workload, *, images: bool = True) -> Fingerprint:
    """Stands for the images, runtime class, security contexts and kinds of volume. Stored holds depend on its value."""
    spec = workload.spec
    parts: list[object] = [("pod", spec.runtime_class_name, spec.security_context)]
    containers = (*spec.init_containers, *spec.containers)
    parts += (("container", each.image if images else "", each.security_context) for each in containers)
    parts += (("volume", kind) for kind in set(_volume_kinds(workload)))
    return tuple(sorted(set(map(_digest, parts))))


def _is_pod(workload: Workload) -> bool:
    """A report judges a DaemonSet's pod as its controller, but with the pod's own metadata."""
    return workload.is_pod or bool(workload.pod_meta.generate_name and workload.pod_meta.controller)


def _volume_kinds(workload: Workload) -> Iterator[str]:
    if workload.claim_templates:
        yield "persistentVolumeClaim"
    for volume in workload.spec.volumes:
        if not (volume.projected and volume.name.startswith(_TOKEN_VOLUME)):
            yield f"csi/{volume.csi.driver}" if volume.csi else _source_of(volume)


def _volume_digests(workload: Workload) -> dict[str, str]:
    """By name. The PVCs that each replica has for itself count as one."""
    found = {each.metadata.name: _digest(each.metadata.name) for each in workload.claim_templates}
    for volume in workload.spec.volumes:
        claim, pod = volume.persistent_volume_claim, workload.pod_meta.name
        is_its_own = claim and pod and pod in claim.claim_name
        found.setdefault(volume.name, _digest(volume.name if is_its_own else volume))
    return found


def _source_of(volume: Volume) -> str:
    """The API server makes a volume that names no source an emptyDir."""
    return next((key for key in msgspec.to_builtins(volume) if key != "name"), "emptyDir")


def _digest(part: object) -> str:
    from hashlib import sha256  # slow to import, and most commands meet no hold

    return sha256(msgspec.json.encode(_pruned(msgspec.to_builtins(part)), order="sorted")).hexdigest()[:10]


def _pruned(value: Any) -> Any:
    """An empty field is the same as none, whichever of them a manifest, the API server or a snapshot writes."""
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _pruned(item)) not in ({}, [], "", None)}
    return [_pruned(item) for item in value] if isinstance(value, list | tuple) else value
