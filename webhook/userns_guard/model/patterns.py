"""Names and shell patterns, as exceptions and the catalog use them."""

import re
from fnmatch import translate
from typing import NamedTuple

from userns_guard.model.cache import cached

_CHARACTERS = r"([a-z0-9*?]|\[!?[-a-z0-9.]+\])"
_DNS_LABEL_GLOB = rf"{_CHARACTERS}+(-+{_CHARACTERS}+)*"
# Spelt out, as Helm checks the schema with Go's expressions, where \s knows only ASCII.
_SPACE = "\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
NOT_BLANK = f"[^{_SPACE}]"
_LABEL_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


class Syntax(NamedTuple):
    """What Kubernetes allows in some place. The expression serves JSON Schema too."""

    expression: str
    longest: int

    def allows(self, text: str) -> bool:
        return len(text) <= self.longest and re.fullmatch(self.expression, text) is not None


NAMESPACE = Syntax(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", 63)
NAMESPACE_GLOB = Syntax(rf"^{_DNS_LABEL_GLOB}$", 63)
NAME_GLOB = Syntax(rf"^{_DNS_LABEL_GLOB}(\.{_DNS_LABEL_GLOB})*$", 253)
LABEL_KEY = Syntax(rf"^([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_LABEL_VALUE}$", 317)
LABEL_VALUE = Syntax(rf"^({_LABEL_VALUE})?$", 63)
# The part of regular expressions that a schema can check, and that means the same in Go and in Python
_PATTERN_PIECE = r"([-a-z0-9.]|\\[d.]|\[(a-z|0-9|[a-z0-9])+\])([+*?]|\{[0-9]{1,2}\})?"
NAME_PATTERN = Syntax(rf"^(({_PATTERN_PIECE})*\(({_PATTERN_PIECE})+\)({_PATTERN_PIECE})*)?$", 253)
DRIVER_GLOB = Syntax(f"^[^{_SPACE},]+$", 317)


def matches(text: str, pattern: str) -> bool:
    """Most patterns are plain names, which need no regular expression."""
    return _compiled(pattern).match(text) is not None if is_pattern(pattern) else text == pattern


@cached(mib=16)  # fnmatch would keep 32,768 patterns of any size, and a namespace's annotation can bring new ones
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(translate(pattern))


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text
