"""Reads the version numbers that nodes and images report, whatever vendors put around them."""

import re

Version = tuple[int, int, int]

_NUMBERS = re.compile(r"v?(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?")


def parse_version(text: str) -> Version | None:
    match = _NUMBERS.match(text)
    return (int(match[1]), int(match[2]), int(match[3] or 0)) if match else None


def parse_runtime(text: str) -> tuple[str, Version | None]:
    """Splits "containerd://2.1.5-k3s1" into its name and version."""
    name, _, version = text.partition("://")
    return name.lower(), parse_version(version)


def is_before(version: Version, first: str) -> bool:
    return version < tuple(int(number) for number in first.split("."))
