"""The policy and the certificate are swapped under a running webhook. The last good one stays."""

import itertools
import socket
import ssl

import pytest

from tests.support import certificates
from tests.support.pod_stream import nfs_pod
from tests.support.waiting import wait_for
from userns_guard.serving.live import LivePolicy
from userns_guard.serving.ops import new_registry
from userns_guard.sources.policies import defaults

HEAD = "apiVersion: userns-guard.io/v1\nkind: Policy\n"
ENFORCE = HEAD + "mode: enforce\n"

_serial = itertools.count()


def swap(file, text):
    """As the kubelet does: FILE links to ..data/FILE, and ..data is renamed onto a new folder. None leaves it out."""
    version = file.with_name(f"..{next(_serial)}")
    version.mkdir()
    if text is not None:
        (version / file.name).write_text(text)
    for link, target in ((file.with_name("..data"), version.name), (file, f"..data/{file.name}")):
        file.with_name("..next").symlink_to(target)
        file.with_name("..next").replace(link)


def served(webhook):
    with (
        socket.create_connection(("127.0.0.1", webhook.port)) as plain,
        webhook.ssl_context.wrap_socket(plain, server_hostname="127.0.0.1") as connection,
    ):
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)).encode()


def test_a_bad_policy_never_replaces_a_good_one(rig, stream):
    webhook, unlabelled = rig.webhook, rig.plane.namespace()
    bad = {
        "": "empty",
        HEAD + "mode: enfo": "policy.yaml:3",
        HEAD + "mdoe: audit\n": "mdoe",
        None: "cannot be read",
    }
    try:
        swap(webhook.policy_file, ENFORCE)
        wait_for(lambda: rig.fate(nfs_pod(), unlabelled).startswith("refused"))
        for failures, (text, cause) in enumerate(bad.items(), 1):
            swap(webhook.policy_file, text)
            wait_for(lambda failures=failures: webhook.metric("policy_reload_failures_total") == failures)
            assert webhook.metric("policy_valid") == 0
            assert rig.fate(nfs_pod(), unlabelled).startswith("refused")
            assert (
                cause in [line for line in webhook.log_lines() if "policy file is bad" in line["message"]][-1]["cause"]
            )
    finally:
        swap(webhook.policy_file, HEAD)
        wait_for(lambda: rig.fate(nfs_pod(), unlabelled).startswith("warned"))
    assert webhook.metric("policy_valid") == 1
    assert stream.let_through == 0


def test_the_valid_first_half_of_a_policy_that_is_being_written_is_not_taken(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(ENFORCE)
    policy = LivePolicy(file, defaults(), new_registry())
    for text in (HEAD, ENFORCE + "require: true\n", ENFORCE + "require: true\n"):
        file.write_text(text)
        policy.reload()
        assert policy.current.mode == "enforce"
    assert policy.current.require


@pytest.mark.usefixtures("stream")
def test_a_new_certificate_is_served_only_once_its_key_has_come_too(rig):
    webhook = rig.webhook
    old, new = served(webhook), certificates.server(webhook.authority)
    webhook.certificate_file.write_bytes(new.certificate)
    try:
        wait_for(lambda: "KEY_VALUES_MISMATCH" in webhook.process.output())
        assert served(webhook) == old
    finally:
        webhook.key_file.write_bytes(new.key)
    wait_for(lambda: served(webhook) == new.certificate)
