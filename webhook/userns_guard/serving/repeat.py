"""Background work that is done again and again, and that no failure may end."""

import logging
import threading
from collections.abc import Callable

from userns_guard.model.errors import GuardError

log = logging.getLogger(__name__)


def repeat(name: str, work: Callable[[], object], seconds: float, stop: threading.Event) -> None:
    """Starts at once, on a thread of its own."""

    def run() -> None:
        while not stop.is_set():
            try:
                work()
            except GuardError as error:
                log.warning("%s failed", name, extra={"cause": str(error)})
            except Exception:
                log.exception("%s failed", name)
            stop.wait(seconds)

    threading.Thread(target=run, name=name, daemon=True).start()
