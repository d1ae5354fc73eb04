from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    for grant in subject.expired:
        entry = grant.entry
        yield Problem(
            subject.at("hostUsers"),
            f'the exception for "{subject.workload.goes_by}" ended on {entry.expires}: '
            f"{entry.reason.strip().rstrip('.')}. It covers replacements of running pods, but no change.",
            f"Ask {entry.approved_by} to renew it, or remove it from the {grant.origin}",
        )


RULE = Rule(
    name="exception-expired",
    level="risk",
    judges="as-written",
    summary="An exception that matches the workload has expired.",
    explanation="""
An expired exception no longer covers a change, so the next deploy is judged without it. It still covers the pods that
controllers and operators make for what is already running, and a return to an earlier revision: the calendar never
takes a service down. With `allowRollback: false` it covers only the pods of Kubernetes' own controllers.
""",
    check=check,
)
