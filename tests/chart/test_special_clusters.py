"""API servers that are set up otherwise: one that shows a client certificate, and one with the feature gate off."""

import base64
import re
import ssl

import httpx
import pytest

from tests.support import certificates
from tests.support.helm import NAMESPACE, RELEASE
from tests.support.installation import Installation
from tests.support.objects import namespace_labels, pod
from tests.support.programs import ROOT
from tests.support.waiting import wait_for

HOST = f"{RELEASE}.{NAMESPACE}.svc"


def admission_configuration(folder, pair, port):
    """The two files that the manual shows, with our folder and port."""
    certificates.write(pair, folder / "webhook-client")
    section = (ROOT / "docs/install.md").read_text().partition("## Who may call it")[2]
    section = section.replace("/etc/kubernetes", str(folder)).replace(":443", f":{port}")
    texts = re.findall(r"```yaml\n(.*?)```", section, re.S)
    for name, text in zip(("admission.yaml", "webhooks.kubeconfig"), texts, strict=True):
        (folder / name).write_text(text)
    return folder / "admission.yaml"


def test_with_a_client_ca_only_the_api_server_is_answered(tmp_path):
    callers, release = certificates.authority(), Installation(tmp_path)
    api_server = certificates.client(callers, "kube-apiserver")
    path = admission_configuration(tmp_path, api_server, release.values["webhook"]["servicePort"])
    release.plane.flags.append(f"--admission-control-config-file={path}")
    with release:
        release.install({"webhook": {"replicas": 1, "clientCA": callers.certificate.decode()}})
        release.start()
        namespace = release.plane.namespace(labels=namespace_labels(mode="enforce"))
        assert release.plane.userns_guard("selftest", "-n", namespace, "--wait=20").returncode == 0

        def call(pair):
            context = ssl.create_default_context(cadata=base64.b64decode(release.bundles()[0]).decode())
            if pair:
                context.load_cert_chain(*certificates.write(pair, tmp_path / "caller"))
            (replica,) = release.webhooks
            with httpx.Client(verify=context, trust_env=False) as client:
                url = f"https://{replica.address}:{replica.ports['https']}/validate"
                return client.post(url, json={}, extensions={"sni_hostname": HOST}).status_code

        assert call(api_server) == 400
        for stranger in (None, certificates.client(certificates.authority(), "kube-apiserver")):
            with pytest.raises(httpx.TransportError):
                call(stranger)


def test_with_the_gate_off_require_and_inject_stand_down_loudly(tmp_path):
    with Installation(tmp_path, flags=["--feature-gates=UserNamespacesSupport=false"]) as release:
        release.install({"webhook": {"replicas": 1}, "policy": {"mode": "enforce", "require": True, "inject": True}})
        release.start()
        namespace = release.plane.namespace()
        stored = wait_for(lambda: release.api.create(pod(), namespace))
        assert "annotations" not in stored["metadata"]
        assert "affinity" not in stored["spec"]

        require = {"metadata": {"labels": namespace_labels(require="true")}}
        assert "gate is off" in str(release.api.patch("Namespace", namespace, require).warnings)
        for process in (*release.webhooks, release.controller):
            process.wait_until(lambda process=process: "UserNamespacesSupport gate is off" in process.output())
            assert process.metric("feature_gate_enabled") == 0
        result = release.plane.userns_guard("selftest", "-n", namespace, "--wait=0")
        assert (result.returncode, "feature gate is off" in result.stdout) == (1, True)
