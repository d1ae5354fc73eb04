"""Whatever happens to its watches, the view converges, its age shows, and no refusal rests on what is known stale."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.faults.rig import ACCOUNT, Pools
from tests.support.api_proxy import ApiProxy
from tests.support.control_plane import connect
from tests.support.helm import NAMESPACE
from tests.support.objects import asking, claim, mounting_claim, namespace_labels, volume
from tests.support.pod_stream import PodStream, nfs_pod
from tests.support.processes import answers
from tests.support.waiting import wait_for
from userns_guard.kube import reflector
from userns_guard.kube.errors import ClusterError
from userns_guard.model.cluster import NAMESPACES
from userns_guard.sources.watched import WatchedCluster

NODES = ("nodes",)


@contextmanager
def without_watches(rig, *resources, status=500):
    with rig.proxy.refusing(status, ("watch",), resources) as fault:
        for resource in resources:
            wait_for(lambda r=resource: rig.proxy.cut(r) or any(call.resource == r for call in fault.hits))
            rig.becomes_stale(resource)
        yield


@contextmanager
def without_permission_for_nodes(rig):
    rules = rig.api.get("ClusterRole", ACCOUNT)["rules"]
    fewer = [rule | {"resources": [name for name in rule["resources"] if name != "nodes"]} for rule in rules]
    rig.api.patch("ClusterRole", ACCOUNT, {"rules": fewer})
    try:
        yield
    finally:
        rig.api.patch("ClusterRole", ACCOUNT, {"rules": rules})


def causes(rig):
    return " ".join(line.get("cause", "") for line in rig.webhook.log_lines())


def test_a_cut_watch_goes_on_from_where_it_was(rig, stream):
    pools, lists = Pools(rig), rig.proxy.count("list", "nodes")
    with without_watches(rig, "nodes"):
        pools.change()
        pools.assert_no_refusal_rests_on_old_nodes()
        age = rig.age("nodes")
        stream.goes_on()
        assert rig.age("nodes") > age
        assert answers(f"{rig.webhook.ops_url}/readyz"), "every replica would leave the Service at once"
    pools.assert_view_converges()
    assert rig.proxy.count("list", "nodes") == lists
    assert stream.let_through == 0


def test_a_watch_that_is_open_again_is_stale_until_it_has_caught_up(rig, stream):
    pools = Pools(rig)
    with rig.proxy.holding(("watch",), NODES) as backlog:
        with without_watches(rig, "nodes"):
            pools.change()
            before = set(rig.proxy.calls)
        wait_for(lambda: set(backlog.hits) - before, what="a new watch, with its replay on the way")
        stream.goes_on()
        pools.assert_no_refusal_rests_on_old_nodes()
    pools.assert_view_converges()


@pytest.mark.parametrize("status", [429, 500])
def test_an_expired_watch_lists_again_until_it_is_answered(rig, stream, status):
    pools = Pools(rig)
    with rig.proxy.refusing(status, ("list",), NODES) as busy:
        with rig.proxy.expiring("nodes"):
            wait_for(lambda: rig.proxy.cut("nodes") or busy.hits, what="a list")
        pools.change()
        pools.assert_no_refusal_rests_on_old_nodes()
        wait_for(lambda: f"answered {status}: not now" in causes(rig), what="the client's own tries to run out")
    pools.assert_view_converges()
    assert stream.let_through == 0


def test_a_list_that_takes_long_is_stale_until_a_watch_has_brought_what_it_missed(rig, stream):
    pools = Pools(rig)
    with ExitStack() as until_the_end:
        with rig.proxy.holding(("list",), NODES) as slow:
            with rig.proxy.expiring("nodes"):
                wait_for(lambda: rig.proxy.cut("nodes") or slow.hits, what="a list")
            pools.change()
            age = rig.age("nodes")
            wait_for(lambda: rig.age("nodes") > age + 2, what="the list to be late")
            pools.assert_no_refusal_rests_on_old_nodes()
            backlog = until_the_end.enter_context(rig.proxy.holding(("watch",), NODES))
        wait_for(lambda: backlog.hits, what="the watch after the list")
        pools.assert_no_refusal_rests_on_old_nodes()
    pools.assert_view_converges()


def test_a_watch_that_hangs_in_silence_goes_stale_and_is_given_up(rig, monkeypatch):
    """In this process, with the waits cut short. The same with the real ones is among the tests that take minutes."""
    monkeypatch.setattr(reflector, "OVERDUE_SECONDS", 1)
    with ApiProxy(rig.plane) as proxy, ExitStack() as ending:
        kubeconfig = rig.plane.write_kubeconfig({"tokenFile": str(rig.token_file)}, server=proxy.url)
        view, stop = WatchedCluster(connect(str(kubeconfig)), [NAMESPACES], watch_seconds=1), threading.Event()
        ending.callback(stop.set)
        view.start(stop)
        wait_for(lambda: proxy.watches and not view.stale)
        with proxy.holding():
            proxy.lose_connections()
            missed = rig.plane.namespace()
            wait_for(lambda: view.stale, what="the silence to be noticed")
            assert view.reflectors[0].age > 1
        wait_for(lambda: missed in view.cluster.namespaces and not view.stale, what="a new connection")


def test_a_silent_watch_takes_the_idle_connections_with_it(rig):
    with ApiProxy(rig.plane) as proxy:
        client = connect(str(rig.plane.write_kubeconfig({"tokenFile": str(rig.token_file)}, server=proxy.url)))

        def look_up_eight_at_once():
            with ThreadPoolExecutor(8) as threads, proxy.holding(("get",)) as slow:
                for _ in range(8):
                    threads.submit(client.request, "GET", "/api/v1/namespaces/default", timeout=10)
                wait_for(lambda: len(slow.hits) >= 8)

        def open_a_watch_beside_idle_connections():
            look_up_eight_at_once()
            watch = client.lines("/api/v1/namespaces", {"watch": "true", "resourceVersion": "0"}, silence=2)
            with suppress(ClusterError):  # on a busy machine, even the first event can be that late
                return next(watch) and watch

        watch = wait_for(open_a_watch_beside_idle_connections)
        proxy.lose_connections()
        with pytest.raises(ClusterError, match="timed out"):
            list(watch)
        before = len(proxy.calls)
        look_up_eight_at_once()
        assert not proxy.dead & {call.connection for call in proxy.calls[before:]}


def test_a_withdrawn_permission_is_named_and_taken_up_again(rig, stream):
    pools = Pools(rig)
    with without_permission_for_nodes(rig):
        wait_for(lambda: rig.proxy.cut("nodes") or 'cannot watch resource "nodes"' in causes(rig))
        pools.change()
        pools.assert_no_refusal_rests_on_old_nodes()
    pools.assert_view_converges()
    assert stream.let_through == 0


def test_with_stale_namespaces_and_volumes_each_review_asks_for_its_own(rig, stream):
    name, idmap = rig.plane.namespace(labels=namespace_labels(mode="enforce")), "userns-guard.io/idmap"
    rig.api.create(volume(name, annotations={idmap: "unsupported"}, csi={"driver": "a.example", "volumeHandle": "1"}))
    rig.api.create(claim(volumeName=name, storageClassName=""), name)
    on_the_volume = asking(**mounting_claim())

    def is_refused_by_the_cache_alone():  # what has just changed is asked for anyway
        before = len(rig.proxy.calls)
        verdict = rig.fate(on_the_volume, name)
        return verdict.startswith("refused") and not any(name in call.path for call in rig.proxy.calls[before:])

    wait_for(is_refused_by_the_cache_alone)
    with without_watches(rig, "namespaces", "persistentvolumes"):
        assert rig.fate(on_the_volume, name).startswith("refused")
        with rig.proxy.refusing(500, ("get",), ("persistentvolumes",)):
            assert "view of persistentvolumes is out of date" in rig.fate(on_the_volume, name)
        rig.api.patch("PersistentVolume", name, {"metadata": {"annotations": {idmap: "supported"}}})
        assert rig.fate(on_the_volume, name) == "allowed"
        rig.api.patch("Namespace", name, {"metadata": {"labels": namespace_labels(mode="audit")}})
        assert "Enforce mode would refuse this" in rig.fate(nfs_pod(), name)
        stream.goes_on()
    assert stream.let_through == 0


def test_when_the_api_server_says_nothing_reviews_are_still_answered_and_nothing_is_refused(rig, stream):
    with without_watches(rig, "namespaces"), rig.proxy.holding(("get",), ("namespaces",)):
        verdict = rig.fate(nfs_pod())
    assert verdict.startswith("warned: volume-no-idmap")
    assert "view of namespaces is out of date" in verdict


def test_a_rotated_token_is_taken_up_when_the_old_one_is_void(rig, stream):
    def token_bound_to(name):
        secret = rig.api.create({"kind": "Secret", "metadata": {"name": name}}, NAMESPACE)["metadata"]
        bound = {"apiVersion": "v1", "kind": "Secret", "name": name, "uid": secret["uid"]}
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{ACCOUNT}/token"
        return rig.api.request("POST", path, {"spec": {"boundObjectRef": bound}})["status"]["token"]

    pools = Pools(rig)
    try:
        rig.token_file.write_text(token_bound_to("first"))
        rig.api.delete("Secret", "first", NAMESPACE)
        wait_for(lambda: rig.proxy.cut("nodes") or "does not accept the credential" in causes(rig))
        pools.change()
        pools.assert_no_refusal_rests_on_old_nodes()
    finally:
        rig.token_file.write_text(token_bound_to("second") + "\n")
    pools.assert_view_converges()


def test_the_view_converges_after_the_api_server_restarts(rig):
    pools = Pools(rig)
    with rig.proxy.refusing(503, ("list", "watch"), NODES):
        rig.plane.stop_api_server()
        try:
            wait_for(lambda: rig.webhook.metric("cache_stale") == 6, what="all of the view to be stale")
            assert answers(f"{rig.webhook.ops_url}/readyz")
        finally:
            rig.plane.start_api_server()
        pools.change()
    with PodStream(rig.api, rig.namespace) as stream:
        pools.assert_view_converges()
    assert stream.let_through == 0


@pytest.mark.soak
def test_connections_that_go_silent_are_given_up(rig, stream):
    # Many look-ups at once leave the client as many idle connections, all of which are about to be dead.
    claims = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]}
    with ThreadPoolExecutor(24) as threads, rig.proxy.holding(("get",), ("persistentvolumeclaims",)) as slow:
        fates = [threads.submit(rig.fate, asking(**claims)) for _ in range(24)]
        wait_for(lambda: len(slow.hits) >= 24)
    assert {fate.result() for fate in fates} == {"allowed"}

    pools, lists = Pools(rig), rig.proxy.count("list", "nodes")
    rig.proxy.lose_connections()
    pools.change()
    rig.becomes_stale("nodes", timeout=20)
    assert rig.age("nodes") > 15
    assert not pools.fate(pools.upgraded).startswith("refused")
    pools.assert_view_converges(timeout=25)
    assert rig.proxy.count("list", "nodes") > lists, "a server that was long gone may be back from a backup"


@pytest.mark.soak
def test_a_watch_that_hangs_again_and_again_stays_stale(rig, stream):
    pools = Pools(rig)
    with rig.proxy.holding(("list", "watch"), NODES):
        pools.change()
        rig.becomes_stale("nodes", timeout=20)
        while rig.age("nodes") < 40:
            pools.assert_no_refusal_rests_on_old_nodes()
            stream.goes_on(10)
    pools.assert_view_converges()
    assert stream.let_through == 0


@pytest.mark.soak
def test_a_withdrawn_permission_shows_without_any_other_fault(rig, stream):
    with without_permission_for_nodes(rig):
        rig.becomes_stale("nodes", timeout=20)


@pytest.mark.soak
def test_a_quiet_cluster_is_never_stale(rig, stream):
    watches = rig.proxy.count("watch", "runtimeclasses")
    while rig.proxy.count("watch", "runtimeclasses") < watches + 4:
        assert rig.webhook.metric("cache_stale") == 0
        stream.goes_on()
