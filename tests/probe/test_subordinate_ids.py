"""The workload probe's script, run here on a folder that stands for the image."""

import os
import subprocess

import pytest

from userns_guard.model.workload import Owner
from userns_guard.policy.policy import default_policy
from userns_guard.probe.pods import ProbeOptions, ScriptOutput, script_command
from userns_guard.probe.real_pods import RealPod
from userns_guard.probe.runner import PodRun
from userns_guard.probe.workload import probe_workload

RPM = "usr/lib/rpm/macros"


class LocalRunner:
    options = ProbeOptions("shop")

    def __init__(self, image):
        self._image = image

    def node(self, name):
        return None

    def within(self, _namespace):
        return self

    def run(self, *_):
        log = self._image.with_name("log")
        _, _, script, name, _, *arguments = script_command("workload", ["/usr/bin:/bin", ".", "65536", "-1", "ro"])
        subprocess.run(["sh", "-c", script.replace("$$", "$"), name, log, *arguments], cwd=self._image, check=True)
        facts = [line for line in log.read_text().splitlines() if not line.startswith("map ")]
        return PodRun("worker", {"app": ScriptOutput("\n".join(["map 0 65536 65536", *facts]))})


@pytest.mark.parametrize(
    ("others", "outcome"), [([], "failed"), ([RPM], "passed"), ([RPM, "usr/bin/podman"], "failed")]
)
def test_an_rpm_images_newuidmap_counts_only_beside_a_container_runtime(tmp_path, others, outcome):
    files = {"etc/subuid": f"{os.getuid()}:100000:65536"} | dict.fromkeys(["usr/bin/newuidmap", *others], "")
    for name, text in files.items():
        (tmp_path / "image" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "image" / name).write_text(text + "\n")
    real = RealPod("shop", Owner("Pod", "web", ""), {"containers": [{"name": "app", "image": "app:1"}]}, {})
    result = probe_workload(LocalRunner(tmp_path / "image"), real, default_policy())
    assert result.result == outcome, result
    assert "100000-165535" in " ".join([result.detail, *result.notes])
