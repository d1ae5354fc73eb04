"""The `migrate` commands that move workloads and show how far they are: apply, verify, status, rollback and retry."""

import signal
import sys
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from userns_guard.cli import options
from userns_guard.cli.durations import parse_duration, parse_until
from userns_guard.cli.migrate_autopilot import pause, resume
from userns_guard.cli.migrate_edit import edit
from userns_guard.cli.migrate_plan import plan, plan_options, wave_option
from userns_guard.cli.migrate_status import status
from userns_guard.cli.output import announce, complain, show
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ClusterError
from userns_guard.kube.kubeconfig import ClusterAccess
from userns_guard.kube.resources import PODS
from userns_guard.migrate import output as text
from userns_guard.migrate import plan_file, plan_text, trials
from userns_guard.migrate.apply import Application, ApplyOptions
from userns_guard.migrate.plan import FROM_FILES_NOTE, PlanOptions, make_plan
from userns_guard.migrate.preflight import Preflight
from userns_guard.migrate.retry import retry, workloads_to_retry
from userns_guard.migrate.rollback import roll_back, workloads_to_roll_back
from userns_guard.migrate.run import AT_ONCE, Run, verify
from userns_guard.migrate.watches import Watches
from userns_guard.model.errors import GuardError
from userns_guard.model.text import printable
from userns_guard.probe.pods import DEFAULT_IMAGE, DEFAULT_TIMEOUT, ProbeOptions
from userns_guard.rollout.actions import Outcome
from userns_guard.rollout.checks import UserChecks
from userns_guard.rollout.situation import Limits
from userns_guard.sources.live import read_namespace
from userns_guard.sources.policies import ChosenPolicy
from userns_guard.sources.source import not_allowed
from userns_guard.workloads.controllers import PATCHABLE
from userns_guard.workloads.names import Target, namespace_in, resolve

_INTERRUPTED = "`migrate status` shows where each workload stands; run this again to go on, or `migrate rollback`."
_UNVERIFIED = 3


def _duration_option(name: str, default: str, meaning: str) -> Callable[[options.F], options.F]:
    parse = options.parsed_by(parse_duration)
    return click.option(name, default=default, show_default=True, metavar="DURATION", callback=parse, help=meaning)


_yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
_timeout_option = _duration_option("--timeout", "10m", "How long a rollout, or a rollback, may go without progress.")


def _watch_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the options that say how a workload is watched. The command receives them as `limits` and `checks`."""

    @_timeout_option
    @_duration_option("--soak", "2m", "How long to watch a workload once it has rolled out.")
    @click.option(
        "--max-restarts",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Restarts allowed for each new pod before the workload counts as failed.  [default: 0]",
    )
    @click.option("--check", metavar="COMMAND", help="A command that must exit 0 before the change and during --soak.")
    @click.option("--prometheus", metavar="URL", help="The Prometheus server to send queries to.")
    @click.option(
        "--query",
        metavar="PROMQL",
        help="A query that must return no series. ${namespace}, ${kind} and ${name} are filled in.",
    )
    @wraps(command)
    def with_limits(**values: Any) -> int:
        given = {name: values.pop(name) for name in ("check", "prometheus", "query")}
        # An unset shell variable must not turn a check off.
        if empty := [name for name, value in given.items() if value is not None and not value.strip()]:
            raise click.UsageError(f"--{empty[0]} may not be empty")
        checks = UserChecks(*(value or "" for value in given.values()))
        limits = Limits(values.pop("timeout"), values.pop("soak"), values.pop("max_restarts"))
        return command(limits=limits, checks=checks, **values)

    return with_limits


@click.group(commands=[plan, edit, status, pause, resume])
def command() -> None:
    """Move workloads into user namespaces in waves, and back."""


@command.command("apply")
@click.argument("path", metavar="[PLAN]", required=False, type=options.PATH)
@wave_option("The waves of PLAN to run.  [default: all]")
@options.namespace_option()
@options.policy_option
@_yes_option
@click.option(
    "--until",
    metavar="TIME",
    callback=options.parsed_by(lambda value: parse_until(value, datetime.now(UTC))),
    help="The end of the maintenance window: 04:30, or a date and time.",
)
@plan_options
@click.option("--skip", multiple=True, metavar="KIND/NAME", help="Leave this workload out. May be repeated.")
@click.option("--retry", is_flag=True, help="Retry workloads that failed, or whose change someone undid.")
@click.option("--in-place", is_flag=True, help="Also patch workloads that Argo CD, Flux or Helm manages.")
@click.option(
    "--max-failures",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Go on through this many workloads that are rolled back or refused.  [default: 0]",
)
@click.option("--no-rehearse", is_flag=True, help="Do not try a pod first where a failed rollout means downtime.")
@click.option("--no-scan", is_flag=True, help="Do not scan PVCs for owners that a user namespace cannot map.")
@click.option("--probe-image", default=DEFAULT_IMAGE, show_default=True, metavar="REF", help="BusyBox, for both.")
@click.option("--probe-pull-secret", multiple=True, metavar="NAME", help="Its image pull Secret. May be repeated.")
@options.cluster_options
@_watch_options
def apply_plan(
    path: Path | None,
    waves: range | None,
    namespace: str,
    policy: ChosenPolicy | None,
    wanted: PlanOptions,
    access: ClusterAccess,
    limits: Limits,
    checks: UserChecks,
    **flags: Any,
) -> int:
    """Set hostUsers: false wave by wave, watch, and roll back what fails. Without PLAN it makes a new plan.

    Run it again to resume.

    Exit status: 0 all that it changed is verified, 1 a workload failed or the run stopped early, 2 could not run,
    3 a workload is changed but unverified.
    """
    if path and any(wanted):
        raise click.UsageError("--include, --selector or --first belongs to `migrate plan` when there is a PLAN")
    if waves and not path:
        raise click.UsageError("--wave needs a PLAN, as a new plan numbers its waves anew")
    if not limits.timeout:
        raise click.UsageError("with --timeout 0 every change would fail, and be rolled back")
    saved = plan_file.load_plan(path).select(waves, path).within(namespace) if path else None
    announce(client := access.connect())
    if path and saved:
        _check_cluster(client, saved, path)
    run = _open(client, policy, limits, namespace, saved, judges=True)
    state = run.watches.source.read()
    chosen = saved or make_plan(run.watches.source, state, wanted).plan
    keys, kinds = [entry.key for entry in chosen.entries.values()], state.policy.known_kinds
    skipped = {resolve(each, keys, kinds, namespace, "the workloads of the plan").target for each in flags["skip"]}
    choices = ApplyOptions(skipped, flags["retry"], flags["in_place"], flags["max_failures"], flags["until"])
    work = Application(run, chosen, Preflight(run, state, _checks_of(chosen, checks)), _trials(run, flags), choices)
    if work.waves:
        show(text.pending_waves(work))
        _confirm(flags["yes"])
    with _changing(run):
        work.carry_out()
    show(text.before_and_after(run.comparisons) + text.outcomes(work.outcomes))
    show(text.after_apply(work, str(path or "")))
    if work.met_a_lock and not run.moves:  # another run kept it from starting at all
        return 2
    if (exit_status := _exit_status(work.outcomes.values())) != 1:
        try:
            show(plan_text.remaining_risk(make_plan(run.watches.source, run.watches.source.read(), PlanOptions())))
        except GuardError as error:  # the run itself went well
            complain("warning", f"the remaining risk could not be worked out: {error}")
    return exit_status


@command.command("verify")
@click.argument("path", metavar="PLAN", type=options.PATH)
@wave_option("The waves to watch, counted from 1.", required=True)
@options.namespace_option("Watch only the workloads of this namespace.")
@options.cluster_options
@_watch_options
def verify_waves(
    path: Path, waves: range, namespace: str, access: ClusterAccess, limits: Limits, checks: UserChecks
) -> int:
    """Watch a wave that a GitOps tool delivers. It changes nothing.

    Start it before the change arrives, so that it sees how each workload did with host users.

    Exit status: 0 all are verified, 1 one failed, 2 could not run, 3 one is unverified.
    """
    saved, client = plan_file.load_plan(path).select(waves, path).within(namespace), access.connect()
    _check_cluster(client, saved, path)
    own_checks = _checks_of(saved, checks)
    run = _open(client, None, limits, _only({target.namespace for target in saved.entries}))
    outcomes = verify(run, saved, own_checks)
    show(text.before_and_after(run.comparisons) + text.outcomes(outcomes))
    if (exit_status := _exit_status(outcomes.values())) == 1:
        show("Nothing was rolled back. Revert the wave in Git, then delete any StatefulSet's pod that stays unready.\n")
    return exit_status


@command.command()
@click.argument("names", metavar="[KIND/NAME]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Roll back every workload that migrate has changed.")
@options.namespace_option()
@options.policy_option
@_yes_option
@_timeout_option
@options.cluster_options
def rollback(
    names: tuple[str, ...],
    everything: bool,
    namespace: str,
    policy: ChosenPolicy | None,
    yes: bool,
    timeout: float,
    access: ClusterAccess,
) -> int:
    """Undo migrate's change, and keep what others have changed since.

    A workload that is injected has its pods replaced instead. Either is held on host users until `migrate retry`.

    Exit status: 0 all are healthy again, 1 one is not, 2 could not run.
    """
    run, outcomes = _open_for(names, everything, namespace, access, policy, Limits(timeout)), {}
    if not run.watches.policy.known:
        _say(f"Going on without the installed policy, using {run.watches.policy.origin}.")
    if workloads := workloads_to_roll_back(run, names):
        show(text.pending_rollbacks([key.target for key in workloads], run))
        _confirm(yes)
        with _changing(run):
            outcomes = roll_back(run, workloads)
    show(text.outcomes(outcomes))
    if unseen := [each.plural for each in PATCHABLE.values() if everything and not run.watches.sees(each)]:
        complain("warning", f"{not_allowed(unseen)}, so none of those was rolled back")
    return int(bool(unseen) or any(outcome.result == "failed" for outcome in outcomes.values()))


@command.command("retry")
@click.argument("names", metavar="[KIND/NAME]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="End every hold.")
@click.option("--restart", is_flag=True, help="Also replace its pods, watch them, and hold it again if they fail.")
@options.namespace_option()
@options.policy_option
@_yes_option
@options.cluster_options
@_watch_options
def retry_injection(
    names: tuple[str, ...],
    everything: bool,
    restart: bool,
    namespace: str,
    policy: ChosenPolicy | None,
    yes: bool,
    access: ClusterAccess,
    limits: Limits,
    checks: UserChecks,
) -> int:
    """End a workload's hold, so that its next pod is injected again.

    Exit status: 0 it is not held any more, 1 it failed after --restart, 2 could not run, 3 it is unverified.
    """
    run = _open_for(names, everything, namespace, access, policy, limits)
    workloads = workloads_to_retry(run, names)
    if restart and workloads:
        show(text.pending_retries([key.target for key in workloads], run))
        _confirm(yes)
    with _changing(run):
        outcomes = retry(run, workloads, checks, restart=restart)
    show(text.before_and_after(run.comparisons) + text.outcomes(outcomes))
    return _exit_status(outcomes.values())


def _open(
    client: Client,
    policy: ChosenPolicy | None,
    limits: Limits,
    namespace: str,
    saved: plan_file.Plan | None = None,
    *,
    judges: bool = False,
) -> Run:
    """Whoever may not list pods across the cluster can still run a plan for one namespace."""
    stack = click.get_current_context().with_resource(ExitStack())
    watches = stack.enter_context(Watches(client, policy, namespace, judges=judges, policy_required=judges))
    if (
        not watches.sees(PODS)
        and not namespace
        and saved
        and (only := _only({each.namespace for each in saved.entries}))
    ):
        stack.close()
        return _open(client, policy, limits, only, judges=judges)
    watches.require_pods()
    return Run(watches, limits, _say, _pool(AT_ONCE), partial(datetime.now, UTC))


def _open_for(
    names: tuple[str, ...],
    everything: bool,
    namespace: str,
    access: ClusterAccess,
    policy: ChosenPolicy | None,
    limits: Limits,
) -> Run:
    if bool(names) == everything:
        raise click.UsageError("name the workloads, as in deployment/web, or give --all; not both")
    announce(client := access.connect())
    namespace = _only({namespace_in(name, namespace) for name in names}) if names else namespace
    run = _open(client, policy, limits, namespace)
    if namespace and not run.index.keys():  # a misspelt namespace must not pass for one with nothing to undo
        read_namespace(client, namespace)
    return run


def _trials(run: Run, flags: dict[str, Any]) -> trials.Trials:
    timeout = max(1, min(DEFAULT_TIMEOUT, int(run.limits.timeout)))
    probing = ProbeOptions("", flags["probe_image"], flags["probe_pull_secret"], timeout)
    found = trials.Trials(
        run.client, probing, _pool(trials.AT_ONCE), _say, scans=not flags["no_scan"], probes=not flags["no_rehearse"]
    )
    click.get_current_context().call_on_close(found.stop.set)
    return found


def _pool(size: int) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(size)
    click.get_current_context().call_on_close(partial(pool.shutdown, cancel_futures=True))
    return pool


def _only(namespaces: set[str]) -> str:
    return next(iter(namespaces)) if len(namespaces) == 1 else ""


def _checks_of(chosen: plan_file.Plan, checks: UserChecks) -> dict[Target, UserChecks]:
    found = {target: checks.with_own(entry.check, entry.query) for target, entry in chosen.entries.items()}
    if checks.prometheus and found and not any(each.query for each in found.values()):
        raise click.UsageError("--prometheus needs --query, or a query in the plan")
    return found


def _exit_status(outcomes: Collection[Outcome]) -> int:
    if any(outcome.is_failure for outcome in outcomes):
        return 1
    return _UNVERIFIED if any(outcome.result == "unverified" for outcome in outcomes) else 0


def _check_cluster(client: Client, saved: plan_file.Plan, path: Path) -> None:
    if saved.cluster == plan_file.FROM_FILES:
        complain("warning", FROM_FILES_NOTE)
    else:
        plan_file.check_cluster(saved, path, client)


def _confirm(yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise GuardError("nothing was changed, as there is no terminal to ask on; give --yes to go ahead")
    if not yes and not click.confirm("Go ahead?", err=True):
        raise GuardError("nothing was changed")


@contextmanager
def _changing(run: Run) -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the locks are released
    with run.locks:
        try:
            yield
        except (KeyboardInterrupt, ClusterError):
            complain("stopped", _INTERRUPTED)
            raise


def _say(line: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal must not end a run between a failure and its rollback
        show(f"{datetime.now().astimezone():%H:%M:%S} {printable(line)}\n")
