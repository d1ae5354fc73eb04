"""Runs the user's helm, kustomize and kubectl: with no shell, and within limits on time, output and memory."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from userns_guard.documents.reader import MIB
from userns_guard.sources.repository.errors import RenderError

T = TypeVar("T")

MAX_OUTPUT_BYTES = 64 * MIB
MAX_MEMORY_BYTES = 2048 * MIB
_MAX_ERROR_BYTES = 64 * 1024

# These programs run for a moment, and would spend much of it collecting garbage.
_QUICK = {"GOGC": "400", "GOMEMLIMIT": "1GiB"}
# Whatever the repository says, no cluster is asked and nothing is cloned.
_CONFINED = {"KUBECONFIG": os.devnull, "KUBERC": "off", "GIT_ALLOW_PROTOCOL": "none", "HELM_DEBUG": "false"}


class ProgramError(RenderError):
    """A program failed. The cause is what it printed, which may hold secrets."""


class Programs:
    """Owns a scratch folder that only this user can read. Safe to use from several threads."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._scratch = tempfile.TemporaryDirectory(prefix="userns-guard-", ignore_cleanup_errors=True)
        self.scratch = Path(os.path.realpath(self._scratch.name))
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False
        self._results: dict[Hashable, Future[Any]] = {}

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for process in self._running:
                kill_with_children(process)

    def close(self) -> None:
        self._scratch.cleanup()

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Does the work for the first caller with this key. The others get its result, or its error."""
        mine: Future[T] = Future()
        result: Future[T] = self._results.setdefault(key, mine)
        if result is mine:
            try:
                mine.set_result(work())
            except BaseException as error:
                mine.set_exception(error)
        return result.result()

    def path_of(self, name: str) -> str | None:
        found = self.once(("which", name), lambda: shutil.which(name))
        return found and str(Path(found).absolute())

    def folder_with(self, files: Mapping[Path, bytes]) -> Path:
        """A new scratch folder that holds these files."""
        try:
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            for path, content in files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)
        except OSError as error:
            raise RenderError(f"a scratch copy cannot be written in {self.scratch.parent}: {error.strerror}") from None
        return folder

    def run(self, command: Sequence[str], stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        name = Path(command[0]).name
        with tempfile.TemporaryFile(dir=self.scratch) as given:
            given.write(stdin)
            given.seek(0)
            with self._start(command, given.fileno(), env or {}) as process:
                output, errors, late = self._collect(process)
        if late:
            raise RenderError(f"{name} did not finish in {self._timeout:g} s; allow more with --render-timeout")
        if len(output) > MAX_OUTPUT_BYTES:
            raise RenderError(f"{name} printed more than the limit of {MAX_OUTPUT_BYTES // MIB} MiB")
        if process.returncode and (b"out of memory" in errors or b"cannot allocate memory" in errors):
            raise RenderError(f"{name} needed more than the limit of {MAX_MEMORY_BYTES // MIB} MiB of memory")
        if process.returncode:
            raise ProgramError(errors.decode(errors="replace").strip() or f"exit status {process.returncode}")
        return output.decode(errors="replace")

    def _start(self, command: Sequence[str], stdin: int, env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._stopped:
                raise RenderError("interrupted")
            try:
                process = subprocess.Popen(
                    command,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env={**_QUICK, **os.environ, **_CONFINED, **env},
                    start_new_session=True,  # so that a wrapper script's children end with it
                )
            except (OSError, ValueError) as error:
                raise RenderError(f"{command[0]} cannot be run: {error}") from None
            self._running.add(process)
        if sys.platform == "linux":
            import resource

            with suppress(OSError):  # it has ended already, or has a lower limit
                resource.prlimit(process.pid, resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        return process

    def _collect(self, process: "subprocess.Popen[bytes]") -> tuple[bytes, bytes, bool]:
        """What it printed, its errors, and whether it ran out of time."""
        stdout, stderr, errors, late = process.stdout, process.stderr, bytearray(), threading.Event()
        assert stdout is not None
        assert stderr is not None

        def read_errors() -> None:
            while chunk := stderr.read(_MAX_ERROR_BYTES):
                errors.extend(chunk[: _MAX_ERROR_BYTES - len(errors)])

        def expire() -> None:
            late.set()
            kill_with_children(process)

        reader, timer = threading.Thread(target=read_errors), threading.Timer(self._timeout, expire)
        reader.start()
        timer.start()
        try:
            if len(output := stdout.read(MAX_OUTPUT_BYTES + 1)) > MAX_OUTPUT_BYTES:
                kill_with_children(process)
            reader.join()
            process.wait()
        finally:
            timer.cancel()
            with self._lock:
                self._running.discard(process)
        return output, bytes(errors), late.is_set()


def kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    """The process must have been started with `start_new_session`."""
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
