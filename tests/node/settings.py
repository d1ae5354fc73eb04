"""What the node tests need to be told about the cluster. docs/probes.md describes each variable."""

import os

from userns_guard.probe.pods import DEFAULT_IMAGE


def _setting(name, default=""):
    return os.environ.get(f"NODE_TEST_{name}") or default


NODE = _setting("NODE")
BUSYBOX = _setting("BUSYBOX", DEFAULT_IMAGE)
USER_100000 = _setting("USER_100000", "user-100000:test")
NAMED_100000 = _setting("NAMED_100000", "named-100000:test")
GROUP_100000 = _setting("GROUP_100000", "group-100000:test")
GUARD = _setting("GUARD", "userns-guard:test")
DIRECTORY = _setting("DIRECTORY", "/var/lib/userns-guard-test")
IDMAP_DIRECTORIES = list(filter(None, _setting("IDMAP_DIRECTORIES").split(":")))
NO_IDMAP_DIRECTORIES = list(filter(None, _setting("NO_IDMAP_DIRECTORIES").split(":")))
DEVTMPFS = _setting("DEVTMPFS", "yes") != "no"
