"""What a plan leaves on the host's users: why, until when, and what to do instead."""

import re
from datetime import date

from userns_guard.documents.output import JsonRecord
from userns_guard.engine.rules import privileged
from userns_guard.migrate.fitness import Category, Fitness, Hold
from userns_guard.migrate.session import View
from userns_guard.migrate.target import RESOURCES, Target
from userns_guard.sources.owners import Deployed

_BUILDER = re.compile(r"dind|docker(:|$)|runner|buildkit|buildah|podman|kaniko|jenkins|drone|woodpecker|concourse")
_RUNNER = "Once privileged is confined to a user namespace, a build can no longer take over the node."
_INSTEAD = {
    "Pod": ("a pod cannot be changed.", "Add hostUsers: false to its manifest, and make it again."),
    "Job": ("a Job's template cannot be changed.", "Add hostUsers: false to whatever makes the Job."),
}


class Remaining(JsonRecord, kw_only=True):
    namespace: str
    kind: str
    name: str
    pods: int
    category: Category
    why: str
    remedy: str
    # Of the exception that keeps its host users
    until: date | None = None
    approved_by: str = ""


def is_movable(deployed: Deployed) -> bool:
    """One of our four kinds, and not another project's of the same name."""
    if deployed.kind not in RESOURCES or deployed.template is None:
        return False
    document = deployed.templates[0].document
    return document is None or document.data["apiVersion"] == RESOURCES[deployed.kind].api_version


def hold_on(deployed: Deployed, fitness: Fitness, named: bool) -> Hold | None:
    hold = fitness.hold(fitness.doubted_rules if named else ())
    if hold and hold.category != "uncertain":
        return hold
    target = Target(deployed.namespace, deployed.kind, deployed.name)
    way = f"--include {target.argument} moves it." if is_movable(deployed) else _by_hand(deployed).remedy
    if hold and privileged.RULE.name in fitness.doubted_rules and _builds(deployed):
        return Hold("ci-runner", _RUNNER, f"Readiness proves nothing here: run a real build, as with --check. {way}")
    if hold:
        return hold._replace(remedy=f"{hold.remedy} {way}")
    return None if is_movable(deployed) else _by_hand(deployed)


def remaining(deployed: Deployed, hold: Hold, view: View) -> Remaining:
    why, until, approved_by = hold.why, None, ""
    if hold.category == "excepted":
        workload = deployed.members[0].workload
        grants = view.settings(deployed.namespace).grants_for(workload)
        entry = max((grant.entry for grant in grants if grant.entry.keeps_host_users), key=lambda e: e.expires)
        why, until, approved_by = entry.reason, entry.expires, entry.approved_by
    return Remaining(
        namespace=deployed.namespace,
        kind=deployed.kind,
        name=deployed.name,
        pods=deployed.pod_count,
        category=hold.category,
        why=why,
        remedy=hold.remedy,
        until=until,
        approved_by=approved_by,
    )


def _by_hand(deployed: Deployed) -> Hold:
    if deployed.kind in _INSTEAD:
        return Hold("by-hand", *_INSTEAD[deployed.kind])
    if deployed.template:
        remedy = "Add hostUsers: false to its template, and see that its pods are replaced."
        return Hold("by-hand", "migrate does not change this kind.", remedy)
    remedy = f"Set hostUsers: false through the {deployed.kind}, if it has such a setting; else use injection."
    return Hold("by-hand", "an operator makes its pods, and would undo a change to them.", remedy)


def _builds(deployed: Deployed) -> bool:
    """A guess from names. It decides only under which heading a workload is listed."""
    containers = (found for member in deployed.members for _, found in member.workload.spec.all_containers())
    words = (deployed.kind.lower(), deployed.name, *(word for c in containers for word in (c.name, c.image)))
    return deployed.kind != "DaemonSet" and any(map(_BUILDER.search, words))
