"""What went into an object from outside its own text: Secrets' values, and stand-ins for what is not known."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from userns_guard.documents.paths import Steps, nodes

# No verdict depends on what stands under these keys, and most secret variables stand there.
_HARMLESS_KEY = re.compile(
    r"(?i)env|envFrom|args|command|\w*annotations|hosts?|hostnames?|ingress|routes?|\w*url|\w*domain|\w*password|\w*token"
    r"|config\w*|resources|timezone|postBuild"
)
# A chart's component may have such a name too, as in configReloader.hostPID.
_DECIDING_KEY = re.compile(
    r"(?i)host(?:Users|PID|IPC|Network|Path)|\w*securityContext|persistence|\w*volumes|storageClass\w*|runtimeClassName"
)


class Supplied(Struct, frozen=True):
    secrets: frozenset[str] = frozenset()  # where there is any, no message repeats another program's words
    unknown: frozenset[tuple[str, str]] = frozenset()  # each stand-in, and what it stands for

    def __or__(self, other: "Supplied") -> "Supplied":
        return Supplied(self.secrets | other.secrets, self.unknown | other.unknown)

    def stood_for(self, text: str) -> str:
        """What a stand-in in the text stands for, as in "${UID}, but Secret a/b is encrypted"."""
        return max(((len(stand_in), what) for stand_in, what in self.unknown if stand_in in text), default=(0, ""))[1]

    def needed_by(self, data: Any) -> Iterator[tuple[Steps, str]]:
        """The fields that a verdict may depend on, and that hold a stand-in."""
        for steps, value in nodes(data) if self.unknown else ():
            what = self.stood_for(value) if isinstance(value, str) else ""
            if what and not is_harmless(steps):
                yield steps, what

    def switches_in(self, values: Any) -> Iterator[tuple[Steps, str]]:
        """The values below a `config` key that are nothing but a stand-in, and so may be true or false."""
        stand_ins = dict(self.unknown)
        for steps, value in nodes(values) if stand_ins else ():
            keys = [step for step in steps if isinstance(step, str)]
            is_config = len(keys) == len(steps) and any(key.startswith("config") for key in keys)
            if is_config and isinstance(value, str) and value in stand_ins:
                yield steps, stand_ins[value]

    def masked(self, message: str) -> str:
        """For our own messages, which quote a field's value as it is, if at all."""
        for secret in sorted(filter(None, self.secrets), key=len, reverse=True):
            message = re.sub(
                rf"(?<!\w){re.escape(secret)}(?!\w)" if len(secret) < 4 else re.escape(secret), "***", message
            )
        return message


NOTHING = Supplied()


def deciding_fields(data: Any) -> list[tuple[Steps, Any]]:
    """Those of a rendered object that a verdict is likeliest to depend on."""
    scalars = ((steps, value) for steps, value in nodes(data) if isinstance(value, str | int))
    return [(steps, value) for steps, value in scalars if any(_DECIDING_KEY.fullmatch(str(step)) for step in steps)]


def is_harmless(steps: Steps) -> bool:
    """`server` is an address only where it ends the path. Many charts keep a whole workload under it."""
    keys = [str(step) for step in steps]
    start = max((position for position, key in enumerate(keys) if _DECIDING_KEY.fullmatch(key)), default=0)
    return keys[-1:] == ["server"] or any(map(_HARMLESS_KEY.fullmatch, keys[start:]))
