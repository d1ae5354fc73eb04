"""Tells which tool owns a workload's manifest, and so may undo a change that is made in the cluster alone."""

from userns_guard.migrate.movable import Movable

# Labels, annotations and field managers. Helm comes last, as the others drive it. Argo CD's older label,
# app.kubernetes.io/instance, is on too much else to go by.
_MARKS = {
    "Argo CD": ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "argocd-controller"),
    "Flux": ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"),
    "Helm": ("meta.helm.sh/release-name",),
}


def manager_of(movable: Movable) -> str:
    meta = movable.meta
    marks = {*meta.labels, *meta.annotations, *movable.field_managers}
    helm = "Helm" if meta.labels.get("app.kubernetes.io/managed-by") == "Helm" else ""
    return next((manager for manager, known in _MARKS.items() if marks.intersection(known)), helm)
