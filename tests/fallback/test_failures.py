"""Which failures to start count against a user namespace."""

import pytest

from tests.support import kubelet, objects
from userns_guard.controller.fallback.failures import is_crash_looping, start_failure, tries
from userns_guard.controller.fallback.holds import RateLimit
from userns_guard.model.cluster import Cluster
from userns_guard.model.status import Event, PodWithStatus
from userns_guard.model.wire import convert
from userns_guard.policy.policy import default_policy

UNMAPPED = kubelet.unmapped_id_error(100000)
CRASHED = {"terminated": {"exitCode": 1, "reason": "Error"}}
BACKING_OFF = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": CRASHED, "restartCount": 4}


def waiting(reason, message="", **more):
    return {"state": {"waiting": {"reason": reason, "message": message}}, **more}


def pod(*containers):
    statuses = [{"name": f"c{number}"} | each for number, each in enumerate(containers)]
    return convert(objects.asking() | {"status": {"phase": "Pending", "containerStatuses": statuses}}, PodWithStatus)


def warning(reason, message, count=1, container=""):
    about = {"name": "app", "fieldPath": container and f"spec.containers{{{container}}}"}
    return convert({"reason": reason, "message": message, "count": count, "involvedObject": about}, Event)


CREATING = waiting("ContainerCreating")
CASES = {
    "a known error in the status": ([waiting("CreateContainerError", UNMAPPED)], [], "image-id-out-of-range"),
    "one in an Event": ([CREATING], [warning("FailedCreatePodSandBox", kubelet.NO_USER_NAMESPACES)], "userns-disabled"),
    "an unknown error": ([waiting("CreateContainerError", "odd")], [], "start-failed"),
    "one beside a container that crashes": ([BACKING_OFF, waiting("RunContainerError", "odd")], [], "start-failed"),
    "a slow start": ([CREATING], [], None),
    "a pull error": ([waiting("ImagePullBackOff")], [warning("Failed", "Failed to pull image")], None),
    "a pull error of the sandbox": (
        [CREATING],
        [warning("FailedCreatePodSandBox", 'failed to get sandbox image "pause"')],
        None,
    ),
    "a registry that is down": ([waiting("RegistryUnavailable")], [], None),
    "an image with a bad signature": ([waiting("SignatureValidationFailed")], [], None),
    "a failed mount": ([CREATING], [warning("FailedMount", 'secret "db" not found')], None),
    "a missing Secret": ([waiting("CreateContainerConfigError", 'secret "db" not found')], [], None),
    "a missing executable": ([waiting("RunContainerError", 'exec: "x": executable file not found in $PATH')], [], None),
    "a crash loop": ([BACKING_OFF], [], None),
    "a container that has run before": ([waiting("CreateContainerError", UNMAPPED, lastState=CRASHED)], [], None),
}


@pytest.mark.parametrize(("containers", "events", "cause"), CASES.values(), ids=CASES)
def test_what_counts(containers, events, cause):
    found = start_failure(pod(*containers), events, Cluster(), default_policy())
    assert (found and found.cause) == cause


def test_tries_are_counted_from_events_and_restarts_but_not_from_pulls():
    assert tries(pod(CREATING), [warning("FailedCreatePodSandBox", "odd", n) for n in (1, 2)], "sandbox-failed") == 3
    assert tries(pod(waiting("RunContainerError", restartCount=2)), [], "start-failed") == 3
    events = [warning("Failed", "Error: odd", 2, "c0"), warning("Failed", "Error: ErrImagePull", 9, "c0")]
    assert tries(pod(waiting("CreateContainerError")), events, "start-failed") == 2
    assert tries(pod(waiting("CreateContainerError")), [warning("Failed", "Error: odd", 3)], "start-failed") == 3


def test_a_container_that_never_starts_is_no_crash_loop():
    assert is_crash_looping(pod(BACKING_OFF))
    assert not is_crash_looping(pod(BACKING_OFF | {"lastState": {"terminated": {"reason": "StartError"}}}))


def test_the_rate_limit_leaves_room_for_other_namespaces():
    now = [0]
    limit = RateLimit(4, lambda: now[0])
    assert [limit.take(name) for name in "aaabbc"] == [True, True, False, True, True, False]
    now[0] = 60
    assert limit.take("c")
