"""One JSON object a line, on standard error. JSON's escapes keep users' text from forging a line or a colour."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from pathlib import Path

_STANDARD_FIELDS = frozenset([*vars(logging.makeLogRecord({})), "message", "color_message"])
_encode = json.JSONEncoder(default=str).encode


class _JsonFormatter(logging.Formatter):
    """A record's `extra` becomes keys."""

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
    # Finding the caller, thread and process is a third of a line's cost, and we print none of them.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("userns_guard").setLevel(logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # we report the failures that matter, once
