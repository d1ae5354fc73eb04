"""Runs a probe pod's real script under sh, with folders for its volumes. Only its uid_map is made up."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from tests.support.kubelet import asks, exits
from tests.support.processes import run
from userns_guard.probe.pods import TOOLS

OWN_MAP = "0 1638400 65536"
IDENTITY_MAP = "0 0 4294967295"
MESSAGE_LIMIT = 4096


def containers_of(pod):
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def run_script(command, root, wrapper=(), env=None):
    """Returns the exit status and the termination message."""
    _, dash_c, script, name, _, *arguments = (word.replace("$$", "$") for word in command)
    log = root / "termination-log"
    log.touch()
    log.chmod(0o666)
    arguments = [re.sub(r"^/userns-guard", str(root), argument) for argument in arguments]
    result = run(*wrapper, "sh", dash_c, script, name, log, *arguments, env=env)
    return result.returncode, log.read_bytes()[-MESSAGE_LIMIT:].decode(errors="replace")


class Node:
    """A rule for the stand-in kubelet. `fault(pod)` may give a pod another fate; `edit(pod, text)`, another message."""

    def __init__(self, folder):
        self.folder, self.pods, self.env = folder, [], {}
        self.fault, self.edit = lambda pod: None, lambda pod, text: text
        self.map_when_asked = OWN_MAP
        self.data = folder / "data"  # what every claim holds, and every image
        self.data.mkdir()

    def __call__(self, pod):
        if "userns-guard.io/probe" not in pod["metadata"].get("labels", {}):
            return None
        self.pods.append(pod)
        if fate := self.fault(pod):
            return fate
        scripts = [each for each in containers_of(pod) if each["command"][0] != "cp"]
        states = {each["name"]: self._run(pod, each["command"]).state for each in scripts[:-1]}
        return self._run(pod, scripts[-1]["command"])._replace(states=states)

    def _run(self, pod, command):
        root = Path(tempfile.mkdtemp(dir=self.folder))
        make_volumes(pod, root, self.data)
        if TOOLS in command:  # the script looks at the image, with the programs that it brought
            command = [str(self.data) if word == "/" else word for word in command]
            (root / "tools").mkdir()
            for name in pod["spec"]["initContainers"][0]["command"][1:-1]:
                path = self.env.get("PATH", os.environ["PATH"])
                (root / "tools" / Path(name).name).symlink_to(shutil.which(Path(name).name, path=path))
        status, message = run_script(command, root, env=self.env)
        facts = re.sub(r"(?m)^map .*\n", "", message)
        return exits(status, self.edit(pod, f"map {self.map_when_asked if asks(pod) else IDENTITY_MAP}\n{facts}"))

    def file_with_high_owner(self, name):
        """Only root can give a file away. For anyone else, `stat` pretends so of every path that holds "high"."""
        path = self.data / f"high{name}"
        path.write_text("data")
        if os.geteuid() == 0:
            os.chown(path, 100000, 100001)
        else:
            shim = self.folder / "stat"
            rewrite = "/high/s|^//[0-9]* [0-9]*|//100000 100001|"
            shim.write_text(f"#!/bin/sh\n{shutil.which('stat')} \"$@\" | {shutil.which('sed')} '{rewrite}'\n")
            shim.chmod(0o755)
            self.env = {"PATH": f"{self.folder}:{os.environ['PATH']}"}
        return path


def make_volumes(pod, root, data=None):
    for volume in pod["spec"]["volumes"]:
        folder = root / volume["name"]
        if "persistentVolumeClaim" in volume:
            folder.symlink_to(data)
        else:
            folder.mkdir()
        if "downwardAPI" in volume or "projected" in volume:
            (folder / "name").write_text(pod["metadata"]["name"])
