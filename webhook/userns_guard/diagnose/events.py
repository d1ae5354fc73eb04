"""Fetches warnings. The cause of a sandbox's failure is nowhere else."""

from collections.abc import Iterable

from userns_guard.kube.client import Client
from userns_guard.kube.resources import EVENTS
from userns_guard.model.status import Event
from userns_guard.model.wire import Meta

EventKey = tuple[str, str, str]  # kind, namespace, name

_WARNINGS = "type=Warning"


def events_of(client: Client, meta: Meta) -> list[Event]:
    """One object's warnings. It needs `list` on events."""
    query = {"fieldSelector": f"{_WARNINGS},involvedObject.uid={meta.uid}"}
    return list(client.items(EVENTS, meta.namespace, shape=Event, query=query))


def events_by_subject(client: Client, namespace: str = "") -> dict[EventKey, list[Event]]:
    """Every warning in one listing, by the kind, namespace and name of what it is about."""
    return by_subject(client.items(EVENTS, namespace, shape=Event, query={"fieldSelector": _WARNINGS}))


def by_subject(events: Iterable[Event], namespace: str = "") -> dict[EventKey, list[Event]]:
    """`namespace` is for events that name none."""
    found: dict[EventKey, list[Event]] = {}
    for event in events:
        subject = event.subject
        key = (subject.kind, subject.namespace or event.metadata.namespace or namespace, subject.name)
        found.setdefault(key, []).append(event)
    return found


def warnings_about(meta: Meta, events: Iterable[Event]) -> list[Event]:
    """The newest first. A StatefulSet's pod has its predecessor's name, so the uid decides where both have one."""
    own = [
        event
        for event in events
        if event.type != "Normal"
        and event.subject.name == meta.name
        and (not meta.uid or event.subject.uid in ("", meta.uid))
    ]
    return sorted(own, key=lambda event: event.time, reverse=True)
