"""The client sends the token that is in its file now, as the API server itself confirms."""

import pytest

from tests.faults.rig import ACCOUNT
from tests.support.control_plane import connect
from tests.support.helm import NAMESPACE
from userns_guard.kube import kubeconfig
from userns_guard.kube.errors import ApiError
from userns_guard.kube.resources import CONFIG_MAPS
from userns_guard.model.wire import Json


def in_a_pod(rig, folder, monkeypatch):
    (folder / "ca.crt").write_bytes(rig.plane.authority.certificate)
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", folder)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(rig.plane.port))
    return connect()


def by_a_kubeconfig_beside_the_token(rig, folder, _):
    return connect(str(rig.plane.write_kubeconfig({"tokenFile": "token"}).rename(folder / "config")))


@pytest.mark.parametrize("client_of", [in_a_pod, by_a_kubeconfig_beside_the_token])
def test_the_very_next_call_after_a_401_has_the_new_token(rig, tmp_path, monkeypatch, client_of):
    token = tmp_path / "token"
    token.write_text("void")
    client = client_of(rig, tmp_path, monkeypatch)

    def call():
        return client.get(CONFIG_MAPS, "userns-guard-ledger-0", NAMESPACE, shape=Json)

    with pytest.raises(ApiError, match="does not accept the credential"):
        call()
    token.write_text(rig.plane.service_account_token(NAMESPACE, ACCOUNT) + "\n")
    assert call() is None
    for halfway_through_a_swap in (lambda: token.write_text(""), token.unlink):
        halfway_through_a_swap()
        assert call() is None
