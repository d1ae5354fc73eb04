"""Can this mount be idmapped where the pod will land? The operator's word, then a probe, then the catalog."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from userns_guard.catalog.platforms import platforms
from userns_guard.catalog.storage import Filesystem
from userns_guard.engine.resolve.mounts import Mount
from userns_guard.engine.resolve.node_support import has_backports
from userns_guard.engine.resolve.placement import Placement
from userns_guard.model import keys
from userns_guard.model.cluster import NODES
from userns_guard.model.node import NodeTraits
from userns_guard.model.text import sentence, suggestion
from userns_guard.model.versions import is_before, parse_runtime, parse_version

_WORDS = ("supported", "unsupported")


class Obstacle(Struct, gc=False):
    certainty: Literal["never", "unproven"]
    mount: Mount
    reason: str  # goes on from 'volume "x" is NFS (the trail), '
    fix: str
    rests_on: tuple[str, ...] = ()

    @property
    def message(self) -> str:
        mount = self.mount
        if mount.filesystem is None:
            return f'volume "{mount.name}" cannot be followed to a filesystem: {mount.trail}.'
        return sentence(f'volume "{mount.name}" is {mount.filesystem.title} ({mount.trail}), {self.reason}')


def obstacles_of(mounts: Sequence[Mount], placement: Placement) -> list[Obstacle]:
    """Replicas of a StatefulSet that share an obstacle give it once."""
    found: dict[tuple[str, str], Obstacle] = {}
    for mount in mounts:
        if obstacle := obstacle_of(mount, placement):
            obstacle.rests_on += mount.rests_on
            found.setdefault((mount.path, obstacle.reason), obstacle)
    return list(found.values())


def obstacle_of(mount: Mount, placement: Placement | None = None) -> Obstacle | None:
    """Without a placement, what the nodes would need is not weighed."""
    filesystem = mount.filesystem
    if filesystem is None:
        fix = "Create the claim and its class first, or give them to the check with --from or --live"
        return Obstacle("unproven", mount, "", fix)
    if filesystem.idmap == "never":
        fix = "Do without this mount" if mount.host_path else "Move the data to a block volume"
        return Obstacle("never", mount, "which cannot be mounted in a user namespace", fix)

    word, bearer = _operators_word(mount)
    if word == "supported":
        return None
    if word == "unsupported":
        reason = f"and {bearer} is marked {keys.IDMAP}=unsupported"
        return Obstacle("never", mount, reason, "Move the data to another class")
    probe = mount.probe
    if mount.storage_class and probe and not probe.passed:
        reason = f"and a probe of class {mount.storage_class.name} failed: {probe.detail}".rstrip(": .")
        return Obstacle("never", mount, reason, "Move the data to another class, or mend this one and probe it again")

    if placement and (obstacle := _obstacle_on_nodes(mount, filesystem, placement)):
        return obstacle
    if word:
        reason = f"but {keys.IDMAP}={word} on {bearer} has no effect; {suggestion(word, _WORDS)}"
        return Obstacle("unproven", mount, reason, "Correct the annotation")
    if filesystem.idmap == "supported" or probe or mount.host_path:  # the host-path rule speaks for the last
        return None
    reason = f"which may not work in a user namespace: {filesystem.doubt}"
    return Obstacle("unproven", mount, reason, _how_to_settle(mount))


def _operators_word(mount: Mount) -> tuple[str, str]:
    if mount.volume and mount.volume.word:
        return mount.volume.word, f"volume {mount.volume_name}"
    if mount.storage_class:
        return mount.storage_class.word, f"class {mount.storage_class.name}"
    return "", ""


def _how_to_settle(mount: Mount) -> str:
    mark = f"{keys.IDMAP}=supported"
    if mount.storage_class:
        return f"Run `userns-guard probe class {mount.storage_class.name}`, or try it and annotate the class {mark}"
    if mount.volume:
        return f"Try it, then annotate PersistentVolume {mount.volume_name} {mark}"
    return "Try it, then name the driver's filesystem under `storage` in the policy"


def _obstacle_on_nodes(mount: Mount, filesystem: Filesystem, placement: Placement) -> Obstacle | None:
    need = _need(filesystem)
    if not need:
        return None
    nodes, landing = placement.fleet.nodes, placement.landing
    able, unable = nodes.remember(
        ("idmap", filesystem),
        lambda: (
            nodes.with_traits(lambda traits: _can_idmap(traits, filesystem) is True),
            nodes.with_traits(lambda traits: _can_idmap(traits, filesystem) is False),
        ),
    )
    if mount.probe:  # it passed on some node, whatever the version numbers say
        unable = 0 if unable == nodes.everything else unable
        able = ~unable
    fix = f"Run it only on nodes with {need}"
    if landing and not landing & ~unable:
        reason = f"which needs {need} in a user namespace, and no candidate node has that"
        return Obstacle("never", mount, reason, fix, (NODES.plural,))
    if doubtful := landing & ~able:
        reason = f"which needs {need} in a user namespace; not known to have that: {placement.fleet.sample(doubtful)}"
        return Obstacle("unproven", mount, reason, fix)
    if not landing and filesystem.idmap == "supported" and not mount.probe:
        return Obstacle("unproven", mount, f"which needs {need} in a user namespace, and no node is known", fix)
    return None


@lru_cache(maxsize=64)
def _need(filesystem: Filesystem) -> str:
    """What it asks of a node beyond what every user namespace does."""
    if filesystem.containerd:
        return f"containerd {', '.join(filesystem.containerd)} or later"
    baseline = parse_version(platforms().kernel)
    beyond = baseline and filesystem.kernel and is_before(baseline, filesystem.kernel)
    return f"Linux {filesystem.kernel}" if beyond else ""


def _can_idmap(traits: NodeTraits, filesystem: Filesystem) -> bool | None:
    if filesystem.containerd:
        name, version = parse_runtime(traits.info.container_runtime_version)
        if name != "containerd" or version is None:
            return None
        line = f"{version[0]}.{version[1]}."
        first = next((fixed for fixed in filesystem.containerd if fixed.startswith(line)), filesystem.containerd[-1])
        return not is_before(version, first)
    version = parse_version(traits.info.kernel_version)
    if version and not is_before(version, filesystem.kernel):
        return True
    return None if version is None or has_backports(traits.info.kernel_version) else False
