"""What a long-running process needs: JSON logs on standard error, and background threads that survive failures."""

import json
import logging
import sys
import threading
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from userns_guard.model.errors import GuardError

_STANDARD_FIELDS = frozenset([*vars(logging.makeLogRecord({})), "message", "color_message"])
_encode = json.JSONEncoder(default=str).encode

log = logging.getLogger(__name__)


class _JsonFormatter(logging.Formatter):
    """Writes one JSON object a line, with `extra` as keys. JSON's escapes keep users' text from forging a line."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        line |= {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        if record.exc_info and record.exc_info[0]:
            # Where it was raised, but not its text, which could quote a pod.
            frames = traceback.extract_tb(record.exc_info[2])
            line["error"] = record.exc_info[0].__name__
            line["stack"] = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
        return _encode(line)


def start_logging() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("userns_guard").setLevel(logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # we report the failures that matter, once


def repeat(name: str, work: Callable[[], object], seconds: float, stop: threading.Event) -> None:
    """Calls `work` now and then every `seconds`, on a thread of its own. A failure is logged."""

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
