"""Whether a pod that says nothing of hostUsers may be given a user namespace."""

from collections.abc import Collection, Sequence

from userns_guard.engine.rules import NODE_RULES
from userns_guard.engine.rules.rule import Subject
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES, NODES
from userns_guard.model.decision import Finding
from userns_guard.model.hold import HOLDS

# Every refusal and injection depends on these: the namespace holds the mode and the exceptions, and a pod's Job says
# whether a CronJob's exception covers it.
EXCEPTIONS_DEPEND_ON = (NAMESPACES.plural, "jobs")

_HOLDS_UNKNOWN = "the holds of its namespace cannot be read, and it may be held"


def why_not_inject(
    subject: Subject, fitness: Sequence[Finding], fatal: Collection[Finding], stale: Collection[str]
) -> str:
    """Why the pod is not injected, worded to follow "because", or "" if it may be."""
    if subject.host_users_exception:
        return "an exception keeps its host users"
    if subject.hold:
        return f"it is held on host users ({subject.hold.cause}); `{subject.hold.retry_command}` ends that"
    # A waiver lets a person try what we think will fail. It is no reason for us to try it on their behalf.
    against = {f.rule for f in fitness if not f.waived and f.level != "note"} | {f.rule for f in fatal}
    if against:
        return f"it is not ready for one ({', '.join(sorted(against))})"
    if any(mount.is_claim for mount in subject.mounts):
        return "it mounts a PersistentVolumeClaim, and stateful workloads move by a change to their template"
    if _would_relax_pod_security(subject):
        return "that would relax Pod Security's checks on it"
    if any(part in stale for part in (NODES.plural, *EXCEPTIONS_DEPEND_ON)):
        return "the webhook's view of the cluster is out of date"
    return _HOLDS_UNKNOWN if HOLDS in stale or subject.holds.unreadable else ""


def is_excused(subject: Subject) -> bool:
    """Whether `require` yields, given why injection is withheld. A hold is backing out."""
    return subject.policy.allow_rollback if subject.hold else subject.withheld == _HOLDS_UNKNOWN


def withheld_only_for_nodes(subject: Subject, fitness: Sequence[Finding], fatal: Collection[Finding]) -> bool:
    own, own_fatal = ([f for f in findings if f.rule not in NODE_RULES] for findings in (fitness, fatal))
    return not why_not_inject(subject, own, own_fatal, ())


def _would_relax_pod_security(subject: Subject) -> bool:
    """From 1.35 Pod Security skips these checks for a pod in a user namespace, and it runs after mutation."""
    level = subject.settings.namespace.labels.get(keys.POD_SECURITY, "privileged")
    if level == "privileged":
        return False
    contexts = [container.security_context for _, container in subject.containers]
    if any(context.proc_mount == "Unmasked" for context in contexts):
        return True
    if level == "baseline":
        return False
    pod = subject.spec.security_context
    if pod.run_as_user == 0 or pod.run_as_non_root is False:
        return True
    return any(
        context.run_as_user == 0
        or context.run_as_non_root is False
        or not (context.run_as_non_root or pod.run_as_non_root)
        for context in contexts
    )
