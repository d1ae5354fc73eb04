"""The facts that a probe's script leaves in its termination message."""

from userns_guard.policy.policy import DEFAULT_IDS_PER_POD
from userns_guard.probe.result import InconclusiveError

LAST_LINE = "end"


class Report:
    def __init__(self, message: str) -> None:
        self._lines = [line.partition(" ")[::2] for line in message.split("\n")]
        if lacking := self.all("lacks"):
            raise InconclusiveError(f"the probe's image has no {lacking[0]}.", "Give --image a BusyBox image.")
        if not self.all(LAST_LINE):
            raise InconclusiveError(" ".join(["the probe's script did not finish.", *self.all("fault")]))

    def all(self, key: str) -> list[str]:
        return [value for found, value in self._lines if found == key]

    def numbers(self, key: str) -> list[int]:
        return [int(word) for value in self.all(key) for word in value.split() if word.isascii() and word.isdigit()]

    def number(self, key: str) -> int:
        if not (found := self.numbers(key)):
            raise InconclusiveError(f'the probe\'s script did not report "{key}".')
        return found[0]

    @property
    def uid_map(self) -> str:
        return "; ".join(self.all("map")) or "absent"

    @property
    def sees_true_owners(self) -> bool:
        return self.numbers("map") in ([], [0, 0, 2**32 - 1])

    @property
    def ids_per_pod(self) -> int:
        """0 unless the pod had a user namespace of its own.

        A kubelet hands out one range, in whole blocks and past the node's own IDs. Any other map is that of a node
        which itself runs in a user namespace, and which its pods share.
        """
        match self.numbers("map"):
            case [0, first, size] if first and not first % DEFAULT_IDS_PER_POD and not size % DEFAULT_IDS_PER_POD:
                return size
            case _:
                return 0
