"""The careful rollout."""

from datetime import UTC, datetime
from pathlib import Path

import click
from msgspec.structs import replace

from userns_guard.cli import options
from userns_guard.cli.migrate_options import include_option, timeout_option, until_option, watch_options, yes_option
from userns_guard.cli.migrate_session import check_plan, confirm, locked, open_session
from userns_guard.cli.output import announce, complain, show
from userns_guard.cli.source import SourceOptions
from userns_guard.documents.output import to_json
from userns_guard.kube.kubeconfig import ClusterAccess
from userns_guard.migrate import output as text
from userns_guard.migrate import plan as plans
from userns_guard.migrate.apply import Choices, prepare, run
from userns_guard.migrate.checks import Check
from userns_guard.migrate.limits import Limits
from userns_guard.migrate.patches import check_empty, write_patches
from userns_guard.migrate.planner import propose
from userns_guard.migrate.rollback import roll_back, to_roll_back
from userns_guard.migrate.status import status_of
from userns_guard.migrate.target import Target, choose
from userns_guard.migrate.verify import verify_wave
from userns_guard.migrate.watching import Outcome, stopped_short
from userns_guard.model.errors import GuardError
from userns_guard.model.text import counted
from userns_guard.sources.live import LiveSource


@click.group()
def command() -> None:
    """Move workloads into user namespaces in waves, and back."""


@command.command()
@options.namespace_option()
@options.from_option
@options.policy_option
@include_option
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
    access: ClusterAccess,
) -> int:
    """Order the work, and say what risk remains. It changes nothing in the cluster."""
    if save and patches and save.absolute().is_relative_to(patches.absolute()):
        raise click.UsageError("--save names a file within --patches, which holds only the waves")
    if save:
        plans.check_replaceable(save)
    if patches:
        check_empty(patches)
    with SourceOptions(policy_file, from_paths, access).open(namespace) as source:
        client = source.client if isinstance(source, LiveSource) else None
        proposal = propose(source.read(), client, included, datetime.now(UTC))
    if save:
        plans.save_plan(proposal.plan, save)
    if patches:
        write_patches(proposal.plan, patches)
    show(to_json(proposal) if output == "json" else text.proposal(proposal))
    return 0


@command.command()
@click.argument("plan_file", metavar="[PLAN]", required=False, type=click.Path(path_type=Path))
@options.namespace_option()
@options.policy_option
@yes_option
@until_option
@include_option
@click.option("--skip", multiple=True, metavar="KIND/NAME", help="Leave this workload out. May be repeated.")
@click.option("--retry", is_flag=True, help="Try again what failed, or what someone took out again.")
@click.option("--in-place", is_flag=True, help="Also patch what Argo CD, Flux or Helm manages.")
@options.cluster_options
@watch_options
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
    access: ClusterAccess,
    limits: Limits,
    checks: list[Check],
) -> int:
    """Set hostUsers: false wave by wave, watch, and roll back what fails. Without PLAN it plans afresh.

    Run it again to resume.

    Exit status: 0 the plan was run to its end, 1 the run stopped short, 2 could not run.
    """
    if plan_file and included:
        raise click.UsageError("--include belongs to `migrate plan` when there is a PLAN")
    if not limits.timeout:
        raise click.UsageError("with --timeout 0 every change would fail, and be rolled back")
    saved = plans.load_plan(plan_file) if plan_file else None
    session = open_session(access, policy_file, replace(limits, until=until), checks)
    announce(session.client)
    client, where = session.client, SourceOptions(policy_file, (), access)
    if plan_file and saved:
        check_plan(saved, plan_file, session.client)
        chosen = plans.within(saved, namespace)
    else:
        chosen = propose(where.read(namespace), client, included, datetime.now(UTC)).plan
    skipped = choose(skip, namespace, chosen.targets, "the workloads of the plan")
    agenda = prepare(session, chosen, Choices(in_place, retry, skipped))
    if agenda.waves:
        show(text.agenda(agenda, session.limits, session.client.server))
        confirm(yes)
    outcomes = agenda.settled
    if agenda.waves or yes:
        with locked(session) as lock:
            outcomes = run(session, agenda, lock)
    show(text.outcomes(outcomes))
    if stopped_short(outcomes):
        return 1
    try:
        show(text.risk(propose(where.read(namespace), client, (), datetime.now(UTC))))
    except GuardError as error:  # the run itself went well
        complain("warning", f"the remaining risk cannot be told: {error}")
    return 0


@command.command()
@click.argument("plan_file", metavar="PLAN", type=click.Path(path_type=Path))
@click.option("--wave", "number", type=click.IntRange(1), required=True, metavar="N", help="Counted from 1.")
@options.cluster_options
@watch_options
def verify(plan_file: Path, number: int, access: ClusterAccess, limits: Limits, checks: list[Check]) -> int:
    """Watch a wave that Git delivers. It changes nothing.

    Exit status: 0 nothing failed, 1 something did, 2 could not run.
    """
    saved = plans.load_plan(plan_file)
    if number > len(saved.waves):
        raise GuardError(f"there is no wave {number}: {plan_file} has {counted(len(saved.waves), 'wave')}")
    session = open_session(access, None, limits, checks)
    check_plan(saved, plan_file, session.client)
    outcomes = verify_wave(session, saved.waves[number - 1])
    show(text.outcomes(outcomes))
    if stopped_short(outcomes):
        show("Nothing was rolled back. Revert the wave in Git, then delete any StatefulSet's pod that stays unready.\n")
    return int(stopped_short(outcomes))


@command.command()
@options.namespace_option()
@options.output_option("text", "json")
@options.cluster_options
def status(namespace: str, output: str, access: ClusterAccess) -> int:
    """Show where each workload that migrate has changed stands."""
    found = status_of(access.connect(), namespace)
    show(to_json(found) if output == "json" else text.status(found))
    return 0


@command.command()
@click.argument("names", metavar="KIND/NAME...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every workload that migrate has changed.")
@options.namespace_option()
@options.policy_option
@yes_option
@timeout_option
@options.cluster_options
def rollback(
    names: tuple[str, ...],
    everything: bool,
    namespace: str,
    policy_file: Path | None,
    yes: bool,
    timeout: float,
    access: ClusterAccess,
) -> int:
    """Undo migrate's change, and keep what others have changed since.

    Exit status: 0 all are healthy again, 1 one is not, 2 could not run.
    """
    if bool(names) == everything:
        raise click.UsageError("name the workloads, as in deployment/web, or give --all; not both")
    session = open_session(access, policy_file, Limits(timeout), [])
    announce(session.client)
    outcomes: dict[Target, Outcome] = {}
    if targets := to_roll_back(session, names, namespace):
        show(text.rollbacks(targets, session.client.server))
        confirm(yes)
        with locked(session) as lock:
            outcomes = roll_back(session, targets, lock)
    show(text.outcomes(outcomes))
    return int(any(outcome.result == "failed" for outcome in outcomes.values()))
