"""The careful rollout."""

import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from userns_guard.cli import options
from userns_guard.cli.output import complain, show
from userns_guard.cli.surveys import Source, namespace_option
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ClusterError
from userns_guard.migrate import plan as plans
from userns_guard.migrate.apply import Choices, prepare, run
from userns_guard.migrate.checks import Check, Command, Query
from userns_guard.migrate.limits import Limits, parse_duration, parse_until
from userns_guard.migrate.lock import Lock, LockError
from userns_guard.migrate.movable import fetch_all
from userns_guard.migrate.patches import check_empty, write_patches
from userns_guard.migrate.planner import FROM_FILES_NOTE, Proposal, movables_in_files, propose
from userns_guard.migrate.rollback import roll_back, to_roll_back
from userns_guard.migrate.session import Session
from userns_guard.migrate.status import status_of
from userns_guard.migrate.target import Target, choose
from userns_guard.migrate.verify import verify_wave
from userns_guard.migrate.watching import Outcome
from userns_guard.model.errors import GuardError
from userns_guard.model.text import counted, printable
from userns_guard.render import json, migration
from userns_guard.sources.policies import policy_from_file
from userns_guard.sources.survey import Survey

_WHAT_NOW = "`migrate status` shows where each workload stands; `migrate apply` or `migrate rollback` completes it."


def _parsed_by(parse: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, str | None], object]:
    def callback(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(printable(str(error))) from None

    return callback


def _duration_option(name: str, default: str, text: str) -> Callable[[options.F], options.F]:
    return click.option(
        name, default=default, show_default=True, metavar="D", callback=_parsed_by(parse_duration), help=text
    )


_yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
_timeout_option = _duration_option("--timeout", "10m", "For a rollout, and again for a rollback.")
_include_option = click.option(
    "--include",
    "included",
    multiple=True,
    metavar="KIND/NAME",
    help="Move this uncertain workload too. May be repeated.",
)


def _watch_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds `limits` and `checks`."""

    @_timeout_option
    @_duration_option("--soak", "2m", "How long to watch a workload once it has rolled out.")
    @click.option(
        "--max-restarts", type=click.IntRange(0), default=0, metavar="N", help="That a new pod may have.  [default: 0]"
    )
    @click.option("--check", metavar="COMMAND", help="Must exit 0 before the change and throughout the soak.")
    @click.option("--prometheus", metavar="URL", help="Where to send --query.")
    @click.option("--query", metavar="PROMQL", help="Must return nothing; ${namespace} and ${name} are filled in.")
    @wraps(command)
    def gathered(
        timeout: float,
        soak: float,
        max_restarts: int,
        check: str | None,
        prometheus: str | None,
        query: str | None,
        **rest: Any,
    ) -> int:
        if bool(prometheus) != bool(query):
            raise click.UsageError("--prometheus and --query go together")
        checks: list[Check] = [] if check is None else [Command(check)]
        if prometheus and query:
            checks.append(Query(prometheus, query))
        return command(limits=Limits(timeout, soak, max_restarts), checks=checks, **rest)

    return gathered


@click.group()
def command() -> None:
    """Move workloads into user namespaces in waves, and back."""


@command.command()
@namespace_option
@options.from_option
@options.policy_option
@_include_option
@options.output_option("text", "json")
@click.option("--save", type=click.Path(path_type=Path), metavar="FILE", help="Write a plan for apply and verify.")
@click.option("--patches", type=click.Path(path_type=Path), metavar="DIR", help="Write Kustomize patches, by wave.")
@options.cluster_options
def plan(
    namespace: str,
    from_paths: tuple[str, ...],
    policy_file: Path | None,
    included: tuple[str, ...],
    output: str,
    save: Path | None,
    patches: Path | None,
    kubeconfig: str | None,
    context: str | None,
) -> int:
    """Order the work, and say what risk remains. It changes nothing in the cluster."""
    if save:
        plans.check_replaceable(save)
    if patches:
        check_empty(patches)
    source = Source(policy_file, from_paths, kubeconfig, context)
    proposal = _propose(source.survey(client := source.client(), namespace), client, included)
    if save:
        plans.save_plan(proposal.plan, save)
    if patches:
        write_patches(proposal.plan, patches)
    show(json.dump(proposal) if output == "json" else migration.proposal(proposal))
    return 0


@command.command()
@click.argument("plan_file", metavar="[PLAN]", required=False, type=click.Path(path_type=Path))
@namespace_option
@options.policy_option
@_yes_option
@click.option(
    "--until",
    metavar="TIME",
    callback=_parsed_by(lambda text: parse_until(text, datetime.now(UTC))),
    help="The end of the maintenance window: 04:30, or a date and time.",
)
@_include_option
@click.option("--skip", multiple=True, metavar="KIND/NAME", help="Leave this workload out. May be repeated.")
@click.option("--retry", is_flag=True, help="Try again what failed and was rolled back.")
@click.option("--in-place", is_flag=True, help="Also patch what Argo CD, Flux or Helm manages.")
@options.cluster_options
@_watch_options
def apply(
    plan_file: Path | None,
    namespace: str,
    policy_file: Path | None,
    yes: bool,
    until: datetime | None,
    included: tuple[str, ...],
    skip: tuple[str, ...],
    retry: bool,
    in_place: bool,
    kubeconfig: str | None,
    context: str | None,
    limits: Limits,
    checks: list[Check],
) -> int:
    """Set hostUsers: false wave by wave, watch, and roll back what fails. Without PLAN it plans afresh.

    Run it again to resume.

    Exit status: 0 the plan was run to its end, 1 the run stopped short, 2 could not run.
    """
    if plan_file and included:
        raise click.UsageError("--include belongs to `migrate plan` when there is a PLAN")
    saved = plans.load_plan(plan_file) if plan_file else None
    session = _session(kubeconfig, context, policy_file, replace(limits, until=until), checks)
    client, source = session.client, Source(policy_file, (), kubeconfig, context)
    if plan_file and saved:
        _check_plan(saved, plan_file, session.client)
        chosen = plans.within(saved, namespace)
    else:
        chosen = _propose(source.survey(client, namespace), client, included).plan
    skipped = choose(skip, namespace, chosen.targets, "the workloads of the plan")
    agenda = prepare(session, chosen, Choices(in_place, retry, skipped))
    if agenda.waves:
        show(migration.agenda(agenda, session.limits, session.client.server))
        _confirm(yes)
    outcomes = agenda.settled
    if agenda.waves or yes:
        with _locked(session) as lock:
            outcomes = run(session, agenda, lock)
    show(migration.outcomes(outcomes))
    if _status(outcomes) == 0:
        try:
            show(migration.risk(_propose(source.survey(client, namespace), client)))
        except ClusterError as error:  # the run itself went well
            complain("warning", f"the remaining risk cannot be told: {error}")
    return _status(outcomes)


@command.command()
@click.argument("plan_file", metavar="PLAN", type=click.Path(path_type=Path))
@click.option("--wave", "number", type=click.IntRange(1), required=True, metavar="N", help="Counted from 1.")
@options.cluster_options
@_watch_options
def verify(
    plan_file: Path, number: int, kubeconfig: str | None, context: str | None, limits: Limits, checks: list[Check]
) -> int:
    """Watch a wave that Git delivers. It changes nothing.

    Exit status: 0 nothing failed, 1 something did, 2 could not run.
    """
    saved = plans.load_plan(plan_file)
    if number > len(saved.waves):
        raise GuardError(f"there is no wave {number}: {plan_file} has {counted(len(saved.waves), 'wave')}")
    session = _session(kubeconfig, context, None, limits, checks)
    _check_plan(saved, plan_file, session.client)
    outcomes = verify_wave(session, saved.waves[number - 1])
    show(migration.outcomes(outcomes))
    if _status(outcomes):
        show("Nothing was rolled back. Revert the wave in Git, then delete any StatefulSet's pod that stays unready.\n")
    return _status(outcomes)


@command.command()
@namespace_option
@options.output_option("text", "json")
@options.cluster_options
def status(namespace: str, output: str, kubeconfig: str | None, context: str | None) -> int:
    """Show where each workload that migrate has changed stands."""
    found = status_of(options.open_client(kubeconfig, context), namespace)
    show(json.dump(found) if output == "json" else migration.status(found))
    return 0


@command.command()
@click.argument("names", metavar="KIND/NAME...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every workload that migrate has changed.")
@namespace_option
@options.policy_option
@_yes_option
@_timeout_option
@options.cluster_options
def rollback(
    names: tuple[str, ...],
    everything: bool,
    namespace: str,
    policy_file: Path | None,
    yes: bool,
    timeout: float,
    kubeconfig: str | None,
    context: str | None,
) -> int:
    """Undo migrate's change, and keep what others have changed since.

    Exit status: 0 all are healthy again, 1 one is not, 2 could not run.
    """
    if bool(names) == everything:
        raise click.UsageError("name the workloads, as in deployment/web, or give --all; not both")
    session = _session(kubeconfig, context, policy_file, Limits(timeout), [])
    outcomes: dict[Target, Outcome] = {}
    if targets := to_roll_back(session, names, namespace):
        show(printable(f"On {session.client.server}, these will go back to the host's users, one at a time:") + "\n")
        show("".join(f"  {target}\n" for target in targets))
        _confirm(yes)
        with _locked(session) as lock:
            outcomes = roll_back(session, targets, lock)
    show(migration.outcomes(outcomes))
    return int(any(outcome.result == "failed" for outcome in outcomes.values()))


def _session(
    kubeconfig: str | None, context: str | None, policy_file: Path | None, limits: Limits, checks: list[Check]
) -> Session:
    policy = policy_from_file(policy_file) if policy_file else None
    return Session(options.open_client(kubeconfig, context), policy, limits, checks, _say)


def _propose(survey: Survey, client: Client | None, included: tuple[str, ...] = ()) -> Proposal:
    found = fetch_all(client, survey.namespace) if client else movables_in_files(survey)
    cluster = plans.cluster_identity(client) if client else plans.FROM_FILES
    return propose(survey, {movable.target: movable for movable in found}, cluster, included, datetime.now(UTC))


def _check_plan(saved: plans.Plan, source: Path, client: Client) -> None:
    plans.check_cluster(saved, source, client)
    if saved.cluster == plans.FROM_FILES:
        complain("warning", FROM_FILES_NOTE)


def _confirm(yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise GuardError("nothing was changed, as there is no terminal to ask on; give --yes to go ahead")
    if not click.confirm("Go ahead?", err=True):
        raise GuardError("nothing was changed")


@contextmanager
def _locked(session: Session) -> Iterator[Lock]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lock is freed
    with Lock(session.client, _say) as lock:
        try:
            yield lock
        except (KeyboardInterrupt, ClusterError, LockError):
            complain("stopped", _WHAT_NOW)
            raise


def _say(text: str) -> None:
    """A closed pipe or terminal must not end a run between a failure and its rollback."""
    with suppress(OSError):
        show(f"{datetime.now().astimezone():%H:%M:%S} {printable(text)}\n")


def _status(outcomes: Mapping[Target, Outcome]) -> int:
    return int(any(outcome.stops for outcome in outcomes.values()))
