"""One reading of the live cluster, for commands."""

from collections.abc import Iterator

from userns_guard.kube.client import Client
from userns_guard.kube.errors import ForbiddenError
from userns_guard.kube.resources import CONFIG_MAPS, resource_of
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES, PARTS, Cluster, Part
from userns_guard.model.errors import GuardError
from userns_guard.model.wire import Object
from userns_guard.sources.policies import ChosenPolicy, defaults, policy_from_text

POLICY_KEY = "policy.yaml"
UNKNOWN_POLICY = defaults("not allowed to list ConfigMaps, where the installed policy would be")


class ConfigMap(Object):
    data: dict[str, str] = {}


def read_cluster(client: Client, namespace: str = "") -> Cluster:
    """What we may not list is named in `unlisted`. With a namespace, only that one and its claims are read."""
    cluster = Cluster()
    for part in PARTS:
        try:
            for item in objects_of(client, part, namespace):
                cluster.store(part)[item.metadata.key] = part.record(item)
        except ForbiddenError:
            cluster.unlisted |= {part.plural}
    return cluster


def objects_of(client: Client, part: Part, namespace: str = "") -> Iterator[Object]:
    if part is NAMESPACES and namespace:  # a tenant may often get their own, but not list
        if found := client.get(resource_of(part), namespace, shape=part.shape):
            yield found
    else:
        yield from client.items(resource_of(part), namespace, shape=part.shape)


def installed_policy(client: Client) -> ChosenPolicy:
    try:
        found = list(client.items(CONFIG_MAPS, shape=ConfigMap, query={"labelSelector": f"{keys.POLICY}=true"}))
    except ForbiddenError:
        return UNKNOWN_POLICY
    found = [config_map for config_map in found if POLICY_KEY in config_map.data]
    if len(found) > 1:  # anyone who can write a ConfigMap can add that label, so we never pick one
        names = ", ".join(config_map.metadata.key for config_map in found)
        raise GuardError(f"several ConfigMaps are labelled as the installed policy ({names}); choose with --policy")
    if not found:
        return defaults("none is installed")
    return policy_from_text(found[0].data[POLICY_KEY], f"ConfigMap {found[0].metadata.key}")
