"""What the cluster says of a pod after admission: its status and its events."""

from userns_guard.model.wire import Object, Wire
from userns_guard.model.workload import Template


class Waiting(Wire):
    reason: str = ""
    message: str = ""


class Terminated(Waiting):
    exit_code: int = 0

    @property
    def never_ran(self) -> bool:
        """Then the message is the runtime's. Otherwise it is whatever the container wrote."""
        return self.reason in ("StartError", "ContainerCannotRun")


class Running(Wire):
    pass


class ContainerState(Wire):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Wire):
    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class ObservedStatus(Wire):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()

    def condition(self, kind: str) -> Condition:
        """One with no status where there is none."""
        return next((condition for condition in self.conditions if condition.type == kind), Condition())

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        return self.init_container_statuses + self.container_statuses + self.ephemeral_container_statuses


class ObservedPod(Template):
    status: ObservedStatus = ObservedStatus()


class Subject(Wire):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""  # spec.containers{name}


class Series(Wire):
    last_observed_time: str | None = None


class Event(Object):
    """Of the core API group, or of events.k8s.io, which has other names for the same things."""

    type: str = ""
    reason: str = ""
    message: str = ""
    note: str = ""
    involved_object: Subject | None = None
    regarding: Subject = Subject()
    last_timestamp: str | None = None
    event_time: str | None = None
    series: Series = Series()

    @property
    def subject(self) -> Subject:
        return self.involved_object or self.regarding

    @property
    def text(self) -> str:
        return self.message or self.note

    @property
    def time(self) -> str:
        times = (self.series.last_observed_time, self.last_timestamp, self.event_time, self.metadata.creation_timestamp)
        return next(filter(None, times), "")
