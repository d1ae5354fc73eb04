"""Reads Warning Events. A sandbox's error appears only there."""

from collections.abc import Iterable

from userns_guard.kube.client import Client
from userns_guard.kube.resources import EVENTS
from userns_guard.model.status import Event
from userns_guard.model.wire import Meta

EventKey = tuple[str, str, str]  # kind, namespace, name

WARNINGS = "type=Warning"


def events_of(client: Client, meta: Meta) -> list[Event]:
    """Lists one object's Warning Events, which needs permission to list Events."""
    query = {"fieldSelector": f"{WARNINGS},involvedObject.uid={meta.uid}"}
    return list(client.items(EVENTS, meta.namespace, shape=Event, query=query))


def events_by_subject(client: Client, namespace: str = "") -> dict[EventKey, list[Event]]:
    """Lists all Warning Events, by the kind, namespace and name of the object that they are about."""
    return by_subject(client.items(EVENTS, namespace, shape=Event, query={"fieldSelector": WARNINGS}))


def by_subject(events: Iterable[Event]) -> dict[EventKey, list[Event]]:
    found: dict[EventKey, list[Event]] = {}
    for event in events:
        subject = event.subject
        key = (subject.kind, subject.namespace or event.metadata.namespace, subject.name)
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
