"""Finds permission errors in a pod's logs. Only their kinds and counts leave here: a log line may hold a secret."""

import re
from collections import Counter
from collections.abc import Sequence

from userns_guard.kube.client import Client, Query
from userns_guard.kube.errors import ClusterError
from userns_guard.kube.resources import PODS
from userns_guard.workloads.live import LivePod

# Replicas are alike, so a few are enough.
_PODS_READ = 3
_TIMEOUT = 5.0
# A program that is refused something often says so only once, as it starts. So both ends of the log are read.
_START: Query = {"limitBytes": 256 * 1024}
_END: Query = {"tailLines": 2000, "limitBytes": 1024 * 1024}
_LINES_SHOWN = 20

_REFUSED = r"invalid argument|not permitted|permission denied|\bE(?:INVAL|PERM)\b"
# Every repetition is bounded, as a tenant writes what is searched.
# The first that fits at a place wins, so a refused chown is not counted as EPERM too.
_KINDS = {
    # A traceback names the call and the error on separate lines.
    "chown": r"(?:chown|chgrp|\b(?:chang|preserv|set)\w{0,5} (?:\w{1,12} )?(?:ownership|owner|group))"
    rf"[\s\S]{{0,300}}?(?:{_REFUSED})",
    "setuid": rf"\b(?:set(?:e|re|res)?[ug]id|setgroups|initgroups)\b[^\n]{{0,80}}?(?:{_REFUSED})",
    "mlock": r"mlock[^\n]{0,80}?(?:fail|error|cannot|not permitted)[^\n]*|\b(?:fail\w{0,4}|unable|cannot|could not) "
    r"(?:to )?(?:mlock|lock (?:\w{1,12} )?memory)[^\n]*",
    "EOVERFLOW": r"value too large for (?:defined )?data type|\bEOVERFLOW\b",
    "EPERM": r"operation not permitted|\bEPERM\b",
    # PostgreSQL and SSH say the same words to their own users.
    "EACCES": r"permission denied(?! for | \(publickey)|\bEACCES\b|java\.nio\.file\.AccessDeniedException",
}
_ERROR = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()), re.IGNORECASE)


def permission_errors(text: str) -> Counter[str]:
    return Counter(match.lastgroup or "" for match in _ERROR.finditer(text))


def pods_to_read(pods: Sequence[LivePod]) -> list[LivePod]:
    return [pod for pod in pods if pod.has_run][:_PODS_READ]


def read_log_errors(client: Client, pods: Sequence[LivePod]) -> dict[str, dict[str, int]]:
    """By the pod's UID. A pod is left out unless the logs of all its containers could be read."""
    found = {}
    for pod in pods:
        errors = Counter[str]()
        try:
            for each in (*pod.status.init_container_statuses, *pod.status.container_statuses):
                if each.has_run:
                    start = _log(client, pod, {"container": each.name, **_START})
                    is_whole = len(start.encode()) < int(_START["limitBytes"] or 0)
                    end = "" if is_whole else _log(client, pod, {"container": each.name, **_END})
                    errors += permission_errors(start) | permission_errors(end)
        except ClusterError:
            continue
        found[pod.uid] = dict(errors)
    return found


def end_of_log(client: Client, pod: LivePod, *, with_errors: bool = False) -> dict[str, list[str]]:
    """The last lines of each container that may be at fault, for a person at a terminal.

    `with_errors` ends at the last permission error, which may lie far from the end.
    """
    containers = [each for each in pod.status.containers if each.has_run]
    found = {}
    for each in [each for each in containers if each.is_troubled and not with_errors] or containers:
        previous = each.restart_count and each.state.running and each.last_state.terminated
        query = _START if with_errors else {"tailLines": _LINES_SHOWN, "limitBytes": 64 * 1024}
        try:
            text = _log(client, pod, {"container": each.name, "previous": "true" if previous else None, **query})
        except ClusterError:
            continue
        ends = [match.end() for match in _ERROR.finditer(text)] if with_errors else []
        last_line = text.count("\n", 0, ends[-1]) + 1 if ends else None
        if shown := text.rstrip("\n").split("\n")[:last_line][-_LINES_SHOWN:] if text else []:
            found[each.name] = shown
    return found


def _log(client: Client, pod: LivePod, query: Query) -> str:
    path = f"{PODS.path(pod.meta.namespace, pod.name)}/log"
    return client.request("GET", path, query, timeout=_TIMEOUT).decode(errors="replace")
