"""The kinds of object that have pods: how each is decoded, and what owns what. The knowledge is in kinds.yaml."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from userns_guard.catalog import Data, load
from userns_guard.model import keys
from userns_guard.model.cache import BoundedCache, cached
from userns_guard.model.errors import GuardError
from userns_guard.model.patterns import NAME_PATTERN, matches
from userns_guard.model.pod import Container, PodSpec, VolumeMount
from userns_guard.model.storage import ClaimObject
from userns_guard.model.text import shorten, suggestion
from userns_guard.model.wire import Meta, Object, OwnerReference, Wire
from userns_guard.model.workload import KindEntry, MadeKind, Owner, Template, Workload

_NO_META = Meta()
# What the API server appends to a generateName, and a glob that fits it
_RANDOM_SUFFIX = re.compile(r"(.+)-[bcdfghjklmnpqrstvwxz2456789]{5}")
ANY_SUFFIX = "?????"
_VERSION = re.compile(r"^v\d+((alpha|beta)\d+)?(\.|$)")


class KindCatalog(Data):
    built_in: tuple[KindEntry, ...]
    custom: tuple[KindEntry, ...]
    former_groups: dict[str, str]
    policy_engines: tuple[str, ...]


@cache
def kind_catalog() -> KindCatalog:
    return load("kinds.yaml", KindCatalog)


class Layout:
    """A struct type with just the fields that an entry names, so that one typed pass decodes any kind."""

    def __init__(self, entry: KindEntry) -> None:
        labels = entry.pod_labels_path
        wanted: dict[str, tuple[str, Any, Any]] = {
            "spec": (entry.pod_spec, PodSpec, None),
            "pod_meta": (labels.removesuffix(".labels"), Meta, _NO_META)
            if labels.endswith(("metadata.labels", "Metadata.labels"))
            else (labels, dict[str, str], {}),
            "claim_templates": (entry.claim_templates, tuple[ClaimObject, ...] | ClaimObject, ()),
            "volume_mounts": (entry.volume_mounts, tuple[VolumeMount, ...], ()),
            "replicas": (entry.replicas, int | None, None),
            "first_ordinal": (entry.first_ordinal, int, 0),
        }
        fields = {path: (shape, default) for path, shape, default in wanted.values() if path}
        if len(fields) < sum(bool(path) for path, _, _ in wanted.values()):
            raise ValueError("two keys have the same path")
        self.shape: type[Object] = _struct(Object, fields)
        self.spec = attrgetter(entry.pod_spec)
        self._getters = {part: attrgetter(path) for part, (path, _, _) in wanted.items() if path and part != "spec"}

    def parts(self, item: Object) -> dict[str, Any]:
        return {part: get(item) for part, get in self._getters.items()}


def _struct(base: type[Wire], fields: dict[str, tuple[Any, Any]]) -> Any:
    """`fields` gives a type and a default for each path. Paths may lead on through a pod spec, as Prometheus's do."""
    declared = []
    for name in dict.fromkeys(path.partition(".")[0] for path in fields):
        below = {path.partition(".")[2]: field for path, field in fields.items() if path.startswith(f"{name}.")}
        shape, default = fields.get(name, (Wire, None))
        if name in base.__struct_encode_fields__ and (name != "metadata" or below or shape is not Meta):
            raise ValueError(f'"{name}" already has a meaning there')
        if below and shape not in (Wire, PodSpec):
            raise ValueError(f'"{name}" cannot hold another of the paths')
        if shape is PodSpec:
            shape = (_struct(PodSpec, below) if below else PodSpec) | None
        elif below:
            shape = _struct(Wire, below)
            default = shape()
        declared.append((name, shape, msgspec.field(default=default, name=name)))
    return msgspec.defstruct(base.__name__, declared, bases=(base,))


layout_of = lru_cache(maxsize=512)(Layout)


Naming = tuple[tuple[str, ...], Owner]


class Kinds:
    """The catalog's kinds, and before them a policy's own."""

    def __init__(self, own: Iterable[KindEntry] = ()) -> None:
        catalog = kind_catalog()
        # Built-in kinds stay first, so that "statefulset" means the one in apps.
        self._entries = {(entry.group, entry.kind): entry for entry in (*catalog.built_in, *catalog.custom, *own)}
        self._by_kind = {entry.kind: entry for entry in reversed(self._entries.values())}
        self._makers: dict[tuple[str, str], list[tuple[KindEntry, MadeKind]]] = {}
        for entry in self._entries.values():
            for made in entry.makes:
                self._makers.setdefault((made.group, made.kind), []).append((entry, made))
        for former, present in catalog.former_groups.items():
            group, _, kind = former.rpartition("/")
            self._entries[group, kind] = self._entries[present, kind]
        self.pod = self._entries["", "Pod"]
        rules = [made for makers in self._makers.values() for _, made in makers]
        self._naming_labels = tuple({made.hash_label or made.name_label for made in rules})
        self._replica_namings: BoundedCache[Hashable, Naming] = BoundedCache(mib=4)

    def get(self, group: str, kind: str) -> KindEntry | None:
        return self._entries.get((group, kind))

    def __iter__(self) -> Iterator[KindEntry]:
        return iter(self._entries.values())

    def __getitem__(self, key: tuple[str, str]) -> KindEntry:
        return self._entries[key]

    def with_pod_spec(self, group: str, kind: str) -> KindEntry | None:
        entry = self._entries.get((group, kind))
        return entry if entry and entry.pod_spec else None

    def parse_reference(self, text: str) -> Owner:
        """Reads KIND/NAME. The kind is spelt in any way that kubectl takes, such as deploy or rollouts.argoproj.io."""
        spelling, _, name = text.partition("/")
        if not spelling or not name or "/" in name:
            raise GuardError(f'"{shorten(text, 80)}" does not name a workload; write KIND/NAME, as in deployment/web')
        word, _, group = spelling.lower().partition(".")
        group = _VERSION.sub("", group)
        for entry in self._entries.values():
            if word in (entry.kind.lower(), entry.resource, *entry.short_names) and entry.group.startswith(group):
                return Owner(entry.kind, name, entry.group)
        known = [f"{e.kind.lower()}.{e.group}" if group and e.group else e.kind.lower() for e in self._entries.values()]
        advice = suggestion(spelling.lower(), dict.fromkeys(known))
        raise GuardError(f'"{shorten(spelling, 80)}" is not a kind that has pods; {advice}')

    def workload(self, entry: KindEntry, item: Object, namespace: str) -> Workload | None:
        """`item` has the shape of the entry's layout. Returns None if it has no pod spec, as a patch has none."""
        if entry is self.pod:
            return self.pod_workload(cast("Template", item), namespace)
        layout = layout_of(entry)
        if (spec := layout.spec(item)) is None:
            return None
        parts, meta = layout.parts(item), item.metadata
        pod_meta, templates = parts.pop("pod_meta", _NO_META), parts.pop("claim_templates", ())
        if not isinstance(pod_meta, Meta):
            pod_meta = Meta(labels=pod_meta)
        if not isinstance(templates, tuple):
            name = templates.metadata.name or entry.unnamed_claim_template.format(name=meta.name)
            templates = (replace(templates, metadata=replace(templates.metadata, name=name)),)
        if (mounts := parts.pop("volume_mounts", None)) is not None:
            # Stands for the container that the operator adds.
            mounts += tuple(VolumeMount(template.metadata.name) for template in templates)
            spec = replace(spec, containers=(*spec.containers, Container(entry.kind.lower(), volume_mounts=mounts)))
        return Workload(namespace, entry, meta, pod_meta, spec, self.naming, templates, **parts)

    def pod_workload(self, pod: Template, namespace: str) -> Workload | None:
        return Workload(namespace, self.pod, pod.metadata, pod.metadata, pod.spec, self.naming) if pod.spec else None

    def naming(self, workload: Workload) -> Naming:
        """Returns the names that exceptions match, and the top owner. The pods of one controller share the answer."""
        if not workload.is_pod or not (controller := workload.meta.controller):
            return self._work_out_naming(workload)
        labels = tuple(map(workload.pod_meta.labels.get, self._naming_labels))
        key = controller.api_version, controller.kind, controller.name, labels
        return self._replica_namings.get(key) or self._replica_namings.put(key, self._work_out_naming(workload))

    def _work_out_naming(self, workload: Workload) -> Naming:
        entry, meta, labels = workload.entry, workload.meta, workload.pod_meta.labels
        controller, prefix = meta.controller, meta.generate_name.rstrip("-")
        if not workload.is_pod:
            # The API server has yet to complete a generated name.
            start = Owner(
                entry.kind, meta.name or (meta.generate_name and meta.generate_name + ANY_SUFFIX), entry.group
            )
        elif controller:
            start = self.owner(controller)
        else:  # a mutating webhook sees no generated name, so the prefix is all that every caller can agree on
            start = Owner(entry.kind, prefix or meta.name, entry.group)
        makers, names = self._makers_of(start, labels)
        top = makers[-1]
        if not workload.is_pod and meta.owner_references:
            # `kubectl create job --from` has not always marked the CronJob as the controller.
            names = (*(ref.name for ref in meta.owner_references if self.is_made_by(start, self.owner(ref))), *names)
            top = self._makers_of(self.owner(controller), labels)[0][-1] if controller else top
        if prefix and not controller:
            top = Owner(entry.kind, prefix, entry.group)
        elif (known := self.get(top.group, top.kind)) is None or known.short_lived:
            top = top._replace(name=without_random_suffix(top.name))
        return names, top

    def owner(self, reference: OwnerReference) -> Owner:
        """A custom kind's group has a dot. Without one, the kind alone decides, whichever group once held it."""
        group = reference.api_version.rpartition("/")[0]
        if "." not in group and (entry := self._by_kind.get(reference.kind)):
            group = entry.group
        return Owner(reference.kind, reference.name, group)

    def owners_of(
        self, start: Owner, meta: Meta, pod_labels: Mapping[str, str], find: Callable[[Owner], Meta | None]
    ) -> list[Owner]:
        """Lists an object, its controller, and so on upward. `find` gives an owner's metadata, if it is at hand.

        Above an owner that is not, its name and the pods' labels may still tell what made it.
        """
        owners = [start]
        while (reference := meta.controller) and keys.MIRROR_POD not in meta.annotations:
            if (above := self.owner(reference)) in owners:  # references can form a ring
                break
            if (found := find(above)) is None:
                return owners + self._makers_of(above, pod_labels)[0]
            owners.append(above)
            meta = found
        return owners

    def is_built_in_pod_controller(self, reference: OwnerReference) -> bool:
        """Whether Kubernetes itself makes this owner's pods. A Deployment or a CronJob makes another kind instead."""
        kind, _, group = self.owner(reference)
        entry = self.get(group, kind)
        return bool(entry and entry is not self.pod and "." not in group and all(m.kind == kind for m in entry.makes))

    def is_replaced(self, pod: Meta) -> bool:
        """Whether the pod's controller is known to make another when it is deleted."""
        entry = self.get(self.owner(pod.controller).group, pod.controller.kind) if pod.controller else None
        return entry is not None and entry.replaces_pods

    def is_short_lived(self, owner: Owner) -> bool:
        entry = self.get(owner.group, owner.kind)
        return entry is not None and entry.short_lived

    def is_made_by(self, made: Owner, maker: Owner) -> bool:
        """Whether `made` is only a revision or a run of a workload of `maker`'s kind."""
        makers = ((entry.group, entry.kind) for entry, _ in self._makers.get((made.group, made.kind), ()))
        return maker.kind != made.kind and self.is_short_lived(made) and (maker.group, maker.kind) in makers

    def _makers_of(self, start: Owner, pod_labels: Mapping[str, str]) -> tuple[list[Owner], tuple[str, ...]]:
        """Returns `start` and what made it, upward; and the names that exceptions match, downward."""
        owners, names, seen = [start], [start.name], set[tuple[str, str]]()
        while (key := (owners[-1].group, owners[-1].kind)) not in seen:
            seen.add(key)
            for entry, made in self._makers.get(key, ()):
                if name := made.maker_name(owners[-1].name, pod_labels):
                    owners.append(Owner(entry.kind, name, entry.group))
                    names = [name, *(names[1:] if made.revision else names)]
                    break
        return owners, tuple(names)


@cache
def catalog_kinds() -> Kinds:
    """For where no policy is at hand. Otherwise use `Policy.known_kinds`."""
    return Kinds()


def without_random_suffix(name: str) -> str:
    generated = _RANDOM_SUFFIX.fullmatch(name)
    return generated[1] if generated else name


def why_invalid(entry: KindEntry, earlier: Iterable[KindEntry]) -> str:
    """Says what is wrong with a policy's entry beyond its types, or returns ""."""
    if "." not in entry.group:
        return f'"{entry.group}" is not the API group of a custom resource; write it as in example.org'
    if any((other.group, other.kind) == (entry.group, entry.kind) for other in earlier):
        return f"{entry.kind} of {entry.group} is listed twice"
    if not (entry.pod_spec or entry.host_users or entry.pod_labels or entry.makes or entry.short_lived):
        return "podSpec must be given, as in spec.template.spec"
    for made in entry.makes:
        if bool(made.hash_label) == bool(made.name_label or made.name_pattern):
            return f"makes: {made.kind} needs either hashLabel, or nameLabel or namePattern"
        if not NAME_PATTERN.allows(made.name_pattern):
            return (
                "makes: namePattern is not a regular expression of the supported form, such as (.+)-run-\\d{4}: it "
                "needs exactly one group in parentheses, for the workload's name, and no | or anchors"
            )
    try:
        if entry.pod_spec:
            layout_of(entry)
    except (ValueError, TypeError) as error:
        return f"its paths cannot be used: {error}"
    return ""


def is_policy_engine(group: str) -> bool:
    return any(matches(group, pattern) for pattern in kind_catalog().policy_engines)


@cached(mib=1)
def qualified_kind(group: str, kind: str) -> str:
    """Spells a kind for a reader: with its group where that alone tells it from a built-in kind."""
    shadows = any(entry.kind == kind and entry.group != group for entry in kind_catalog().built_in)
    return f"{kind}.{group}" if shadows and "." in group else kind
