"""For programs."""

from userns_guard.documents.output import to_json

check = report = to_json
