"""Every node's support for one runtime handler, as sets. It is worked out for each kind of node, until one changes."""

from userns_guard.engine.resolve.node_support import Support, assess
from userns_guard.model import keys
from userns_guard.model.node_index import NodeIndex, NodeSet
from userns_guard.model.text import counted, listed
from userns_guard.policy.policy import NodeSettings

_REASONS_SHOWN = 2


class Fleet:
    def __init__(self, nodes: NodeIndex, handler: str | None, settings: NodeSettings) -> None:
        self.nodes = nodes
        vouched, refused = nodes.labelled(settings.label, "true"), nodes.labelled(settings.label, "false")
        by_word = {"true": vouched, "false": refused, None: nodes.everything & ~vouched & ~refused}

        self._by_support: dict[Support, NodeSet] = {}
        self._by_probed_range: dict[int, NodeSet] = {}
        for traits, alike in nodes.by_traits.items():
            for word, labelled in by_word.items():
                if group := alike & labelled:
                    support = assess(traits, word, handler, settings)
                    self._by_support[support] = self._by_support.get(support, 0) | group
            size = traits.probe.ids_per_pod if traits.probe else 0
            self._by_probed_range[size] = self._by_probed_range.get(size, 0) | alike

        # The groups do not overlap, so their sum is their union.
        self.incompatible = sum(group for s, group in self._by_support.items() if s.status == "incompatible")
        self.unproven = sum(group for s, group in self._by_support.items() if s.status == "unproven")
        self.windows = nodes.with_traits(lambda traits: traits.windows)
        self.rootless = nodes.with_traits(lambda traits: traits.info.running_in_user_namespace)
        self.with_host_network = nodes.with_traits(lambda traits: traits.supports_host_network)
        # What steering can keep a pod off
        self.barred_by_operator = nodes.everything & ~vouched if settings.strict else refused
        self.barred_by_status = nodes.labelled(keys.STATUS, "incompatible")

    def id_ranges(self, nodes: NodeSet, unprobed: int) -> list[int]:
        """The sizes of a pod's ID range among these nodes."""
        return [size or unprobed for size, group in self._by_probed_range.items() if group & nodes] or [unprobed]

    def sample(self, nodes: NodeSet) -> str:
        return self.nodes.remember(("sample", nodes), lambda: listed(self.nodes.names(nodes)))

    def describe(self, nodes: NodeSet) -> str:
        """Some of their names with the reasons for their status, commonest first."""
        return self.nodes.remember((self, nodes), lambda: self._describe(nodes))

    def _describe(self, nodes: NodeSet) -> str:
        groups = [(support.reasons, group & nodes) for support, group in self._by_support.items() if group & nodes]
        groups.sort(key=lambda pair: (-pair[1].bit_count(), pair[0]))
        parts = [f"{self.sample(group)}: {', '.join(reasons)}" for reasons, group in groups[:_REASONS_SHOWN]]
        if others := sum(group.bit_count() for _, group in groups[_REASONS_SHOWN:]):
            parts.append(f"{counted(others, 'node')} for other reasons")
        return "; ".join(parts)


def fleet_of(nodes: NodeIndex, handler: str | None, settings: NodeSettings) -> Fleet:
    return nodes.remember(("fleet", handler, settings), lambda: Fleet(nodes, handler, settings))
