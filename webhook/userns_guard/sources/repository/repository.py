"""Renders a repository: its roots, then whatever Flux and Argo CD objects those hold, many at a time."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self

from msgspec.structs import replace

from userns_guard.documents.paths import dig, nodes
from userns_guard.documents.reader import Document
from userns_guard.model.errors import InputError
from userns_guard.sources.files import RenderOptions
from userns_guard.sources.repository import application_sets, argo, flux, helm
from userns_guard.sources.repository.charts import ChartStore
from userns_guard.sources.repository.errors import OutOfReachError, Place, RenderError
from userns_guard.sources.repository.job import Job, RenderContext, Rendering
from userns_guard.sources.repository.kustomize import Build
from userns_guard.sources.repository.programs import Programs
from userns_guard.sources.repository.references import References
from userns_guard.sources.repository.rendered import Origin, RenderedObject, group_kind, name_of, objects_in
from userns_guard.sources.repository.roots import Contents, Root, RootKind
from userns_guard.sources.repository.tree import Tree, real_path
from userns_guard.sources.source import Progress, no_progress
from userns_guard.sources.unjudged import APPLICATION, APPLICATION_SET, FLUX_KUSTOMIZATION, HELM_RELEASE, Unjudged

MAX_RENDERS = 20_000
MAX_DEPTH = 20
_PROGRESS_SECONDS = 0.2
_JUDGED_KINDS = "PersistentVolumeClaim", "PersistentVolume", "StorageClass", "Namespace"

_RENDERERS = {
    FLUX_KUSTOMIZATION: flux.render_kustomization,
    HELM_RELEASE: flux.render_release,
    APPLICATION: argo.render_application,
    APPLICATION_SET: application_sets.render_application_set,
}


class Repository:
    """A folder that can be rendered, and rendered again with edits. Use it in a `with` block."""

    def __init__(
        self,
        folder: Path,
        options: RenderOptions | None = None,
        namespace: str = "default",
        *,
        whole_checkout: bool = False,
    ) -> None:
        """Where the options name roots, only those at or below these paths are rendered."""
        self.tree = Tree(folder).whole() if whole_checkout else Tree(folder)
        self.options = options or RenderOptions()
        self.namespace = namespace
        self.programs = Programs(self.options.timeout)
        self.charts = ChartStore(self.programs, self.options.charts)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # One more than the cores, so that none is idle while output is read.
        self.pool = ThreadPoolExecutor(min(cores + 1, 16))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.programs.stop()
        self.pool.shutdown(cancel_futures=True)
        self.programs.close()

    def render(
        self,
        edits: Mapping[Path, str] | None = None,
        *,
        earlier: Rendering | None = None,
        again: Collection[Job] = (),
        attempt: int = 0,
        validate: bool = False,
        progress: Progress = no_progress,
    ) -> Rendering:
        """What the repository would deploy, if these files had this text. No file is written.

        A job of the `earlier` rendering is taken over, unless it read a file that differs, its deployer differs, or it
        is among `again`. The ConfigMaps, Secrets and sources that it looked up are not compared: an edit to one of
        those shows as a difference in that object.

        A program runs again only where its input or the `attempt` differs from an earlier call's. With `validate`,
        values must fit their chart's schema, where Helm can tell without fetching anything.
        """
        edits = dict(edits or {})
        context = self.context(edits, attempt=attempt, validate=validate)
        context = replace(context, api_versions=self.contents.api_versions, flux_version=self.contents.flux_version)
        kept = []
        if earlier:
            changed = {file for file in {*edits, *earlier.edits} if edits.get(file) != earlier.edits.get(file)}
            kept = [job for job in earlier.done if job not in again and job.reads.isdisjoint(changed)]
        rendering = _Rounds(self, context, kept, progress).run()
        rendering.edits = edits
        return rendering

    def context(self, edits: Mapping[Path, str], *, attempt: int, validate: bool) -> RenderContext:
        tree, references = self.tree.edited(edits), References(self.options.cluster.objects)
        return RenderContext(tree, self.programs, self.charts, references, self.options, validate, attempt)

    @cached_property
    def contents(self) -> Contents:
        """An edit changes values and patches, and never what is a root."""
        return Contents(self.tree, [real_path(root) for root in self.options.roots], self.options.excluded)


class _Rounds:
    """Each round renders all that can be rendered from what the earlier ones made."""

    def __init__(self, repository: Repository, context: RenderContext, kept: list[Job], progress: Progress) -> None:
        self._repository, self._context, self._progress = repository, context, progress
        self._contents = repository.contents
        self._kept = {(job.origin.key, job.kind): job for job in kept}
        self._unstarted = list(self._contents.roots)
        self._started: dict[str, Root] = {}  # by name, less those that turned out to be used
        self._users: dict[Path, set[str]] = {}  # the roots that use a file or folder
        self._pending: list[RenderedObject] = []
        self._seen: set[tuple[object, ...]] = set()
        self._jobs: list[Job] = []
        self._done: list[Job] = []  # with those that were dropped
        self._self_deployed: dict[str, Job] = {}  # by root, the job that took the place of the root's own

    def run(self) -> Rendering:
        while batch := self._next_batch():
            self._do_all(batch)
            self._done += batch
            for job in batch:
                self._take(job)
            for job in batch:
                if job.origin.root not in self._self_deployed and self._deploys_its_root(job):
                    self._start_again_from(job)
            started = set(self._started)
            for name, root in reversed(list(self._started.items())):
                if self._is_used(root.file, but_by=name):
                    del self._started[name]
            self._context.references.drop(started - self._started.keys())
        return self._result()

    def _do_all(self, batch: list[Job]) -> None:
        """Ctrl-C within `concurrent.futures.wait` can leave a future locked, and its worker then never ends."""
        finished: SimpleQueue[Job] = SimpleQueue()

        def do(job: Job) -> None:
            try:
                _do(job)
            finally:
                finished.put(job)

        running, total = set(batch) - set(self._kept.values()), len(self._jobs) + len(batch)
        futures = [self._repository.pool.submit(do, job) for job in batch if job in running]
        while running:
            with suppress(Empty):
                running.remove(finished.get(timeout=_PROGRESS_SECONDS))
            self._progress("Rendering", total - len(running), total + len(self._pending))
        for future in futures:
            future.result()

    def _next_batch(self) -> list[Job]:
        """Releases wait for every kustomization, as any may hold their values. Charts wait for what may use them."""
        self._pending = [item for item in self._pending if item.origin.root in self._started]
        builds = [item for item in self._pending if item.group_kind != HELM_RELEASE]
        return (
            self._start(RootKind.MANIFEST)
            or self._deploy(self._ready(builds))
            or self._start(RootKind.DEPLOYING_KUSTOMIZATION)
            or self._deploy(_first_in_line(builds))
            or self._start(RootKind.KUSTOMIZATION)
            or self._deploy(self._ready(self._pending) or self._pending)
            or self._start(RootKind.CHART)
        )

    def _ready(self, deployers: list[RenderedObject]) -> list[RenderedObject]:
        find = self._context.references.find
        found = (item for item in deployers if all(find(wanted, item) for wanted in flux.references_of(item)))
        return [item for item in found if not application_sets.needs_clusters(item)]

    def _start(self, kind: RootKind) -> list[Job]:
        tree = self._context.tree
        batch: list[Job] = []
        roots = {root for root in self._unstarted if root.kind == kind and not self._is_used(root.file)}
        self._unstarted = [root for root in self._unstarted if root not in roots]
        for root in sorted(roots):
            name = tree.name(root.file if kind == RootKind.MANIFEST else root.file.parent)
            name = tree.name(root.file) if name in self._started else name  # a chart with a kustomization beside it
            origin = Origin(name, Place(tree.name(root.file), 1), self._repository.namespace)
            self._started[name] = root
            what = "Chart" if kind == RootKind.CHART else "Kustomization"
            batch.append(self._job(origin, what, name, partial(self._render_root, root=root)))
        return batch

    def _job(self, origin: Origin, kind: str, name: str, work: Callable[[Job], list[RenderedObject]]) -> Job:
        """That of the earlier rendering, where it still holds, or else one to be done."""
        if kept := self._kept.get((origin.key, kind)):
            one, other = kept.origin.deployer, origin.deployer
            if one is other or (one and other and (one.data, one.origin.cluster) == (other.data, other.origin.cluster)):
                return kept
        tree = self._context.tree.seen_from(self._started[origin.root].file)
        return Job(replace(self._context, tree=tree), origin, kind, name, work)

    def _render_root(self, job: Job, root: Root) -> list[RenderedObject]:
        tree = job.context.tree
        if root.kind == RootKind.MANIFEST:
            return [RenderedObject(item.data, job.origin, item) for item in objects_in(tree.documents(root.file))]
        if root.kind != RootKind.CHART:
            return Build(job, job.origin).folder(root.file.parent)
        chart = self._context.charts.local(tree, root.file.parent, job.used)
        job.origin.release = re.sub(r"[^a-z0-9]+", "-", chart.name.lower())[:53].strip("-")
        return helm.template(job, job.origin, chart, helm.Values(job))

    def _deploy(self, deployers: list[RenderedObject]) -> list[Job]:
        taken = set(deployers)
        self._pending = [item for item in self._pending if item not in taken]
        batch: list[Job] = []
        for item in deployers:
            work = partial(self._render_deployer, deployer=item, number=len(self._jobs) + len(batch))
            above = item.origin
            origin = Origin(above.root, item.place(), self._repository.namespace, item, cluster=above.cluster)
            batch.append(self._job(origin, item.kind, item.name, work))
        return batch

    def _render_deployer(self, job: Job, deployer: RenderedObject, number: int) -> list[RenderedObject]:
        if number >= MAX_RENDERS or len(job.origin.deployers) >= MAX_DEPTH:
            raise RenderError(f"it is past the limit of {MAX_RENDERS:,} renders, or of {MAX_DEPTH} inside each other")
        job.uses(deployer)
        return _RENDERERS[deployer.group_kind](job, deployer)

    def _take(self, job: Job) -> None:
        self._jobs.append(job)
        self._context.references.add(job.objects)
        for path in job.used:
            self._users.setdefault(path, set()).add(job.origin.root)
        first = self._self_deployed.get(job.origin.root)
        for item in job.objects:
            if item.group_kind not in _RENDERERS or (first and _is_same(item, first.origin.deployer)):
                continue
            above = [deployer.identity for deployer in item.origin.deployers]
            if first:  # what led to it has been dropped
                above = above[: len(above) - len(first.origin.deployers)]
            # It is usual for a Kustomization or an Application to deploy itself, or the set that made it.
            if item.identity in above[2 if item.group_kind == APPLICATION_SET else 1 :]:
                job.report(OutOfReachError(f"it deploys {item.kind} {item.name}, which deploys it: that is a cycle"))
            key = item.origin.root, item.origin.cluster, item.identity, repr(item.data.get("spec"))
            if item.identity not in above and key not in self._seen:
                self._seen.add(key)
                self._pending.append(item)

    def _deploys_its_root(self, job: Job) -> bool:
        """Whether it read its own root's file, and made again the object by which that root leads to it."""
        deployers, file = job.origin.deployers, self._started[job.origin.root].file
        is_read = bool(deployers) and not job.origin.cluster and file in job.used
        return is_read and any(_is_same(item, deployers[-1]) for item in job.objects)

    def _start_again_from(self, job: Job) -> None:
        """What deploys itself runs with its deployer's patches, values and namespace, and never as it is written."""
        root = job.origin.root
        self._self_deployed[root] = job
        self._jobs = [each for each in self._jobs if each.origin.root != root]
        self._pending = [item for item in self._pending if item.origin.root != root]
        self._seen = {key for key in self._seen if key[0] != root}
        for users in self._users.values():
            users.discard(root)
        self._context.references.drop({root})
        self._take(job)

    def _is_used(self, file: Path, but_by: str = "") -> bool:
        paths = file, *file.parents
        return any(user != but_by and user in self._started for path in paths for user in self._users.get(path, ()))

    def _result(self) -> Rendering:
        tree, jobs = self._context.tree, [job for job in self._jobs if job.origin.root in self._started]
        result = Rendering(jobs=jobs, done=self._done)
        # A folder is rendered twice where two deployers of one root both reach it.
        objects: dict[object, RenderedObject] = {}
        for item in (item for job in jobs for item in job.objects):
            written = item.written and (item.written.source, item.written.index, item.written.prefix)
            objects[(item.origin.root, item.origin.cluster, item.identity, written or id(item))] = item
        result.objects = list(objects.values())
        unjudged = [entry for job in jobs for entry in job.unjudged]
        reasons = {entry.reason for entry in unjudged}
        for path, error in self._contents.problems:
            if not any(f"{path.name} is a link" in reason for reason in reasons):
                unjudged.append(Unjudged(tree.name(path), 1, "File", path.name, error.cause, failed=True))
        roots = {root.file for root in self._started.values()}
        plain = (name for name, root in self._started.items() if root.kind == RootKind.MANIFEST)
        result.manifest_files = [name for name in plain if not self._is_used(self._started[name].file)]
        result.other_files = [tree.name(f) for f in self._contents.files if f not in roots and not self._is_used(f)]
        result.unjudged = sorted(set(unjudged))
        return result


def _do(job: Job) -> None:
    try:
        job.objects = job.work(job)
    except (RenderError, InputError) as error:
        job.report(error)
        failure = job.unjudged[-1]
        job.unjudged += [_lost(item, failure) for item in job.manifests if group_kind(item.data) in _RENDERERS]
        return
    if job.kind != "Application":  # which has an origin for each source
        job.origins.append(job.origin)
    is_listed = job.kind == "HelmRelease" and job.origin.incomplete
    for item in job.objects:
        item.supplied |= job.supplied
        if item.supplied.unknown and not is_listed and _is_judged(item):
            job.needs(item)


def _is_judged(item: RenderedObject) -> bool:
    """A deployer is looked at when it is rendered."""
    if item.group_kind in _RENDERERS or item.kind == "CustomResourceDefinition":
        return False
    return item.kind in _JUDGED_KINDS or any(steps[-1:] == ("containers",) for steps, _ in nodes(item.data))


def _lost(deployer: Document, failure: Unjudged) -> Unjudged:
    cause = f"{failure.file}:{failure.line}"
    reason = f"it is part of {failure.title}, which was not rendered ({cause})"
    kind, name = deployer.data["kind"], name_of(deployer.data)
    return Unjudged(deployer.source, deployer.line(), kind, name, reason, failure.failed, follows=cause)


def _is_same(one: RenderedObject, other: RenderedObject | None) -> bool:
    """Whatever the namespace, which its deployer may give it."""
    return bool(other and (one.group_kind, one.name) == (other.group_kind, other.name))


def _first_in_line(deployers: list[RenderedObject]) -> list[RenderedObject]:
    """When all lack something, those that depend on none of the others go first: they may make it."""
    names = {item.name for item in deployers}

    def waits(item: RenderedObject) -> bool:
        needed = (str(dig(entry.data, "name")) for entry in item.snippet.items("spec", "dependsOn"))
        return application_sets.needs_clusters(item) or not names.isdisjoint(needed)

    return [item for item in deployers if not waits(item)] or deployers
