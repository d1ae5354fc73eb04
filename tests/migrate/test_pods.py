from tests.support import objects
from userns_guard.migrate.pods import ObservedJob, has_change
from userns_guard.model import keys
from userns_guard.model.status import PodWithStatus
from userns_guard.model.wire import convert


def marked(injected_into):
    pod = objects.pod("web", **objects.ASKS)
    pod["metadata"]["annotations"] = {keys.INJECTED: "true", keys.INJECTED_INTO: injected_into}
    return pod


def test_a_mark_copied_from_an_injected_pod_does_not_hide_the_change():
    assert not has_change(convert(marked("web"), PodWithStatus))
    assert has_change(convert(marked("another"), PodWithStatus))
    assert convert({"spec": {"template": marked("web")}}, ObservedJob).has_change
