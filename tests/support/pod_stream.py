"""A steady stream of asking pods through a real API server, for as long as a test does something else."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.api import ApiError
from tests.support.objects import NFS, asking, mounting
from tests.support.waiting import wait_for


def nfs_pod(name="app"):
    """Refused in enforce mode by what it says itself, whatever the nodes and claims are."""
    return asking(**mounting(NFS)) | {"metadata": {"name": name}}


def fate(api, item, namespace, dry_run=True):
    """ "allowed", or "warned: " or "refused: " and the words. Any other error, such as a failed call, is raised."""
    try:
        warnings = api.create(item, namespace, dry_run).warnings
    except ApiError as error:
        if "denied the request" not in error.message:
            raise
        return f"refused: {error.message}"
    return f"warned: {' '.join(warnings)}" if warnings else "allowed"


class PodStream:
    """A context manager, for an enforcing namespace. It fails if a call does, or if a good pod is refused.

    `refused` and `let_through` count the bad pods, which are dry runs unless `recorded`.
    """

    def __init__(self, api, namespace, recorded=False):
        self.refused = self.let_through = 0
        self._api, self._namespace, self._recorded = api, namespace, recorded
        self._stop, self._thread = threading.Event(), ThreadPoolExecutor(1)

    def __enter__(self):
        self._sending = self._thread.submit(self._send)
        return self

    def __exit__(self, failed, *_):
        try:
            if not failed:
                self.goes_on()
        finally:
            self._stop.set()
            self._thread.shutdown()
            self._sending.result()

    def goes_on(self, rounds=2):
        """Returns when that many more good and bad pods have been answered."""
        goal = self.refused + self.let_through + rounds
        wait_for(lambda: self._sending.done() or self.refused + self.let_through >= goal, 60, "more pods")
        if self._sending.done():
            self._sending.result()

    def _send(self):
        while not self._stop.wait(0.02):
            good = fate(self._api, asking(), self._namespace)
            assert not good.startswith("refused"), good
            if fate(self._api, nfs_pod("streamed"), self._namespace, not self._recorded).startswith("refused"):
                self.refused += 1
            else:
                self.let_through += 1
