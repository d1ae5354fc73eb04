"""Certificates change under a steady stream of asking pods, in a namespace where a failed call refuses the pod."""

import base64
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support import certificates
from tests.support.helm import NAMESPACE, RELEASE
from tests.support.objects import ASKS, namespace_labels, pod
from tests.support.pod_stream import fate, nfs_pod
from tests.support.waiting import wait_for

SECRET = f"{RELEASE}-tls"
HOST = f"{RELEASE}.{NAMESPACE}.svc"


def served(release):
    """What each replica shows a new connection that trusts what the API server does. The API server's own connections
    are long-lived, and would hide a wrong order of steps."""
    found = set()
    for replica in release.webhooks:
        context = ssl.create_default_context(cadata=base64.b64decode(release.bundles()[0]).decode())
        with context.wrap_socket(ssl.socket(), server_hostname=HOST) as connection:
            connection.connect((replica.address, replica.ports["https"]))
            found.add(connection.getpeercert(binary_form=True))
    return found


def trusted_cas(release):
    """The one CA that every entry trusts, if that is so."""
    bundles = {base64.b64decode(bundle or "") for bundle in release.bundles()}
    assert [bundle.count(b"BEGIN") for bundle in bundles] == [1]
    return bundles


@contextmanager
def no_failed_call(release):
    namespace, stop = release.plane.namespace(labels=namespace_labels(mode="enforce")), threading.Event()
    wait_for(lambda: "affinity" in release.api.create(pod(**ASKS), namespace, dry_run=True)["spec"])
    failed, calls = release.failed_calls(), release.calls()["asking.enforce"]

    def stream():
        sent = 0
        while not stop.wait(0.01):
            release.api.create(pod(**ASKS), namespace, dry_run=True)
            served(release)
            sent += 1
        return sent

    with ThreadPoolExecutor(1) as background:
        sent = background.submit(stream)
        try:
            yield
        finally:
            stop.set()
    assert release.calls()["asking.enforce"] - calls == sent.result() > 0
    assert release.failed_calls() == failed


@contextmanager
def everything_replaced(release):
    old_ca, old_certificates = wait_for(lambda: trusted_cas(release)), served(release)
    with no_failed_call(release):
        yield
        wait_for(lambda: trusted_cas(release) != old_ca, what="the old CA to go")
    assert len(served(release) - old_certificates) == len(served(release)) == 1


def test_rotating_the_certificate_and_its_ca_fails_no_call(release):
    with everything_replaced(release):
        release.plane.kubectl("-n", NAMESPACE, "annotate", "secret", SECRET, "userns-guard.io/rotate=now")
    secret = release.api.get("Secret", SECRET, NAMESPACE)
    assert set(secret["data"]) == {"ca.crt", "tls.crt", "tls.key"}
    assert "userns-guard.io/rotate" not in secret["metadata"]["annotations"]


def test_a_rotation_survives_the_controllers_death(release):
    with everything_replaced(release):
        release.api.patch("Secret", SECRET, {"metadata": {"annotations": {"userns-guard.io/rotate": ""}}}, NAMESPACE)
        wait_for(lambda: "next.crt" in release.api.get("Secret", SECRET, NAMESPACE)["data"])
        release.controller.kill()
        release.start_controller()


def test_a_deleted_secret_comes_back_with_no_failed_call_and_is_still_helms(release):
    def labels():
        return release.api.get("Secret", SECRET, NAMESPACE)["metadata"]["labels"]

    release.upgrade({"commonLabels": {"version": "old"}})
    with everything_replaced(release):
        release.api.delete("Secret", SECRET, NAMESPACE)
    assert labels()["app.kubernetes.io/managed-by"] == "Helm"
    release.upgrade({"commonLabels": {"version": "new"}})  # as a new chart changes the labels that name its version
    assert labels()["version"] == "new"


def test_a_replica_shows_how_old_its_view_of_the_secret_is(release):
    for replica in release.webhooks:
        assert replica.metric("cache_age_seconds", resource="secrets") > 0


@pytest.mark.parametrize("kind", ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"])
def test_a_wiped_bundle_is_restored(release, kind):
    before = wait_for(lambda: trusted_cas(release))
    release.api.patch(kind, RELEASE, [{"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"}])
    wait_for(lambda: trusted_cas(release) == before)


def test_the_emergency_exit_frees_the_cluster_until_the_next_upgrade(release):
    namespace = release.plane.namespace(labels=namespace_labels(mode="enforce"))

    def verdict():
        return fate(release.api, nfs_pod(), namespace)

    assert wait_for(lambda: verdict().startswith("refused"))
    release.plane.kubectl("delete", "validatingwebhookconfiguration,mutatingwebhookconfiguration", RELEASE)
    wait_for(lambda: verdict() == "allowed")
    release.upgrade({})
    wait_for(lambda: verdict().startswith("refused"))


def test_an_operators_secret_is_served_and_never_written(release):
    def keep(secret, ca, *trusted):
        pair = certificates.server(ca, [HOST])
        files = {"tls.crt": pair.certificate, "tls.key": pair.key, "ca.crt": b"".join(a.certificate for a in trusted)}
        return release.api.patch("Secret", secret, {"stringData": {k: v.decode() for k, v in files.items()}}, NAMESPACE)

    def restart_with(certificate_values):
        release.controller.kill()
        release.stop_webhooks()
        release.upgrade({"certificates": certificate_values})
        release.start()

    old, new = certificates.authority(), certificates.authority()
    release.api.create({"kind": "Secret", "metadata": {"name": "own"}}, NAMESPACE)
    keep("own", old, old)
    restart_with({"source": "secret", "secretName": "own"})
    try:
        wait_for(lambda: trusted_cas(release) == {old.certificate})
        with everything_replaced(release):
            keep("own", old, old, new)
            wait_for(lambda: all(new.certificate in base64.b64decode(bundle) for bundle in release.bundles()))
            written = keep("own", new, new)
        assert release.api.get("Secret", "own", NAMESPACE) == written
    finally:
        restart_with({})
