from collections.abc import Iterator

from userns_guard.engine.rules import userns_required
from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model import keys
from userns_guard.model.text import sentence, shorten, suggestion


def check(subject: Subject) -> Iterator[Problem]:
    workload, value = subject.workload, subject.workload.inject_label
    if workload.asks:
        return
    labels = workload.entry.pod_labels_path
    if value is None:
        if keys.INJECT in workload.meta.labels and labels:
            message = f"label {keys.INJECT} has no effect on the {workload.kind} itself; it must be on its pods."
            yield Problem("metadata.labels", message, f"Move it to {labels}")
    elif value not in ("true", "false"):
        message = f"label {keys.INJECT}={shorten(value, 63)} has no effect; {suggestion(value, ('true', 'false'))}"
        yield Problem(labels, sentence(message), 'Set it to "true" or "false"')
    elif value == "true" and subject.spec.host_users:
        message = f"label {keys.INJECT}=true has no effect, because the pod says hostUsers: true."
        yield Problem(labels, message, "Remove one of the two")
    elif value == "true" and subject.withheld and not any(userns_required.check(subject)):  # that gives the reason too
        message = f"the pod has the label {keys.INJECT}=true, but keeps host users, because {subject.withheld}."
        yield Problem(labels, message, "Fix that, or remove the label")


RULE = Rule(
    name="inject-label-ignored",
    level="risk",
    judges="as-written",
    summary="The pod label userns-guard.io/inject does not have the effect that it asks for.",
    explanation="""
Its value is neither "true" nor "false", it is on the workload and not on its pods, or it is "true" and injection is
withheld. The pod is judged as if it had no such label.
""",
    check=check,
)
