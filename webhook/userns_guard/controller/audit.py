"""Judges what is already running, which admission never sees, and publishes the totals."""

from collections.abc import Sequence
from datetime import datetime
from itertools import product
from typing import get_args

from prometheus_client import CollectorRegistry

from userns_guard.controller.tally import Tally
from userns_guard.kube.client import Client
from userns_guard.model.decision import Verdict
from userns_guard.model.errors import GuardError
from userns_guard.report.register import ExceptionRow, exception_rows
from userns_guard.report.workloads import OwnerRow, judge_workloads
from userns_guard.sources.live import read_cluster
from userns_guard.sources.policies import ChosenPolicy
from userns_guard.sources.survey import Survey
from userns_guard.sources.workloads import list_workloads

EXPIRING_DAYS = 30

_FLAG = ("false", "true")


def take_survey(client: Client, policy: ChosenPolicy, *, gate_off: bool) -> Survey:
    """Totals of a part of the cluster would pass for the whole, so a missing right is an error."""
    cluster, workloads = read_cluster(client), list_workloads(client)
    if unlisted := cluster.unlisted | workloads.unlisted:
        raise GuardError(f"not allowed to list {', '.join(sorted(unlisted))}")
    cluster.gate_off = gate_off
    return Survey(cluster, policy, workloads)


class Audit:
    def __init__(self, registry: CollectorRegistry) -> None:
        meaning = "Top owners by verdict, whether they run in a user namespace, and whether enforce would refuse them"
        self._workloads = Tally("workloads", meaning, ["verdict", "in_user_namespace", "denied"], registry)
        meaning = f"Exceptions that are active, expiring within {EXPIRING_DAYS} days, expired, or void"
        self._exceptions = Tally("exceptions", meaning, ["status"], registry)

    def judge(self, survey: Survey, now: datetime) -> Sequence[OwnerRow]:
        judged = judge_workloads(survey.workloads.deployed, survey.cluster, survey.policy.policy, now)
        rows = [each.row for each in judged]
        self._workloads.count(
            ((row.verdict, _FLAG[row.state == "in-user-namespace"], _FLAG[row.would_be_refused]) for row in rows),
            always=product(get_args(Verdict), _FLAG, _FLAG),
        )
        self._exceptions.count(
            ((_status(row),) for row in exception_rows(survey, now.date())),
            always=product(("active", "expiring", "expired", "void")),
        )
        return rows


def _status(row: ExceptionRow) -> str:
    return "expiring" if row.status == "active" and row.days_left <= EXPIRING_DAYS else row.status
