"""Why a pod is stuck, told from its status and events. `diagnose`, `probe`, `migrate` and the metrics share it."""

from userns_guard.diagnose.controllers import explain_refusal
from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.diagnose.events import events_by_subject, events_of
from userns_guard.diagnose.pods import explain_pod

__all__ = ["Diagnosis", "events_by_subject", "events_of", "explain_pod", "explain_refusal"]
