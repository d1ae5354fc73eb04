"""--render and `unjudged`, as users meet them in `check`, `report` and `migrate plan`."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
import yaml

from tests.support.processes import USERNS_GUARD, environment, json_of, run, userns_guard
from tests.support.programs import ROOT, program
from tests.support.repositories import (
    NFS_VOLUME,
    application,
    as_text,
    asking_patch,
    chart,
    checkout,
    deployment,
    flux_kustomization,
    helm_release,
    line_at,
    resource,
    write_files,
)
from tests.support.waiting import wait_for
from userns_guard.sources.repository.repository import Repository

CHART = chart("charts/web")
ON_NFS = helm_release(values={"hostUsers": False, "volumes": [NFS_VOLUME]})
BASE = {"base/kustomization.yaml": {"resources": ["web.yaml"]}, "base/web.yaml": deployment(volumes=[NFS_VOLUME])}
BROKEN = chart("broken", "broken", template='{{ fail "no <luck>" }}')
SLOW = chart("slow", template="{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}")
ADD_FIELD = [{"op": "add", "path": "/spec/template/spec/hostUsers", "value": False}]


def overlay(name, *others, **fields):
    return {f"{name}/kustomization.yaml": {"resources": ["../base", *others], **fields}}


@pytest.mark.parametrize(
    ("files", "file"),
    [
        (CHART | {"release.yaml": ON_NFS}, "release.yaml"),
        (BASE | overlay("prod", patches=[{"path": "ask.yaml"}]) | {"prod/ask.yaml": asking_patch()}, "base/web.yaml"),
    ],
)
def test_what_is_rendered_is_refused_at_the_line_to_edit(repo, files, file):
    result = json_of("check", "--render", checkout(repo, files), status=1)
    ((finding,),) = [workload["findings"] for workload in result["workloads"]]
    assert (finding["rule"], finding["file"], result["unjudged"]) == ("volume-no-idmap", str(repo / file), [])
    assert line_at(finding["file"], finding["line"]) == "- name: media"


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"a.yaml": ON_NFS}, "HelmRelease"),
        ({"a.yaml": application(helm={"values": "web:\n  hostUsers: false\n"})}, "Application"),
        ({"a.yaml": application(helm={"parameters": [{"name": "web.hostUsers", "value": "false"}]})}, "Application"),
        ({"a.yaml": asking_patch()}, "Deployment"),
        ({"a.yaml": ADD_FIELD}, "File"),
        ({"a.yaml": {"web": {"hostUsers": False}}}, "File"),
        ({"a.yaml": resource("v1", "ConfigMap", "values", data={"values.yaml": "hostUsers: false\n"})}, "ConfigMap"),
        ({"a.yaml": resource("example.org/v1", "Database", "db", spec={"hostUsers": False})}, "Database"),
        ({"kustomization.yaml": {"patches": [{"patch": as_text(ADD_FIELD)}]}}, "Kustomization"),
        ({"a.yaml": "{{ if .Values.on }}\nspec:\n  hostUsers: false\n{{ end }}\n"}, "File"),
        (
            {"kustomization.yaml": {"patches": [{"path": "a.yaml"}]}, "a.yaml": deployment(hostUsers=False)},
            "Deployment",
        ),
    ],
)
def test_what_asks_and_cannot_be_judged_is_listed_and_uncertain(repo, monkeypatch, files, kind):
    monkeypatch.setenv("PATH", "")
    (entry,) = json_of("check", checkout(repo, files), "--fail-on", "uncertain", status=1)["unjudged"]
    assert (entry["kind"], entry["failed"]) == (kind, False)
    assert "hostUsers" in line_at(entry["file"], entry["line"]) or "patch:" in line_at(entry["file"], entry["line"])


def test_a_release_that_is_not_rendered_is_counted_and_is_uncertain(repo):
    files = {"a.yaml": helm_release(values={"hostUsers": True}), "values.yaml": "# hostUsers: false\nnote: hostUsers"}
    (entry,) = json_of("check", checkout(repo, files), "--fail-on", "uncertain", status=1)["unjudged"]
    assert entry["name"] == "a.yaml"
    result = json_of("check", repo)
    assert result["unjudged"] == []
    assert any("1 Flux or Argo CD object" in note and "--render" in note for note in result["notes"])


def test_with_render_only_what_nothing_uses_is_listed(repo):
    used = application(path="charts/web", helm={"valueFiles": ["used.yaml"]})
    files = CHART | {"app.yaml": used} | {f"charts/web/{name}.yaml": "hostUsers: false" for name in ("used", "spare")}
    (entry,) = json_of("check", "--render", checkout(repo, files))["unjudged"]
    assert entry["file"].endswith("spare.yaml")


def test_a_value_that_the_chart_ignores_is_noted(repo):
    files = CHART | {"a.yaml": helm_release(values={"pod": {"hostUsers": False}})}
    assert any("HelmRelease shop/web" in note for note in json_of("check", "--render", checkout(repo, files))["notes"])


@pytest.mark.parametrize("output", ["text", "json", "markdown", "sarif", "junit", "github"])
def test_check_shows_a_failed_render_in_every_format_after_judging_the_rest(repo, output):
    done = userns_guard("check", "--render", checkout(repo, CHART | BROKEN | {"release.yaml": ON_NFS}), "-o", output)
    assert (done.returncode, "luck" in done.stdout, "NFS" in done.stdout) == (2, True, True)


@pytest.mark.parametrize("output", ["text", "json", "markdown", "csv", "html"])
def test_report_shows_it_in_every_format(repo, output):
    checkout(repo, CHART | BROKEN | {"release.yaml": ON_NFS})
    done = userns_guard("report", "--render", "--from", repo, "-o", output)
    assert (done.returncode, "luck" in done.stdout, "NFS" in done.stdout) == (0, True, True)
    assert output != "html" or "<luck>" not in done.stdout


def test_a_namespace_with_something_unjudged_is_not_called_safe(repo):
    files = {"a.yaml": helm_release(chart="./absent"), "b.yaml": (deployment("a", "shop"), deployment("b", "other"))}
    files["c.yaml"] = helm_release("c", valuesFrom=[{"kind": "Secret", "name": "absent"}])
    rows = json_of("report", "--render", "--from", checkout(repo, files | CHART))["namespaces"]
    assert {row["name"]: row["enforce"] for row in rows} == {"other": "safe", "shop": "unknown"}


NAMESPACES = {"namespaces.yaml": tuple(resource("v1", "Namespace", name) for name in ("blog", "shop"))}
BOTH = {"blog", "shop"}


def release_in(**metadata):
    return helm_release() | {"metadata": {"name": "web", **metadata}}


def unknown_in(*arguments):
    rows = json_of("report", *arguments)["namespaces"]
    assert {row["enforce"] for row in rows} <= {"safe", "unknown"}
    return {row["name"] for row in rows if row["enforce"] == "unknown"}


@pytest.mark.parametrize(
    ("content", "unknown"),
    [
        (helm_release(), {"shop"}),
        (helm_release(targetNamespace="blog"), {"blog"}),
        (helm_release(targetNamespace="${TEAM}"), BOTH),
        (release_in(), BOTH),
        (release_in(namespace="shop", uid="1"), set()),
        (application(), BOTH),
        (resource("argoproj.io/v1alpha1", "ApplicationSet", "all", "argocd"), BOTH),
        (resource("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "a", spec={"targetNamespace": "shop"}), BOTH),
        (as_text(helm_release()) + "broken: [\n", BOTH),
        ("{{ range .Values.apps }}\n" + as_text(application()) + "{{ end }}\n", BOTH),
        (CHART["charts/web/templates/deployment.yaml"], BOTH),
        ("{{ if .on }}\nlevel: debug\n{{ end }}\n", set()),
    ],
)
def test_a_namespace_that_something_not_rendered_could_deploy_to_is_not_called_safe(repo, content, unknown):
    assert unknown_in("--from", checkout(repo, NAMESPACES | {"a.yaml": content})) == unknown


def test_a_kustomization_can_move_a_release_to_another_namespace(repo):
    files = {"a.yaml": helm_release(), "kustomization.yaml": "namespace: blog\nresources: [a.yaml]\n"}
    assert unknown_in("--from", checkout(repo, NAMESPACES | files)) == BOTH


def test_a_template_that_cannot_be_rendered_is_named_without_the_advice_to_render(repo):
    checkout(repo, NAMESPACES | {"jinja.yaml": CHART["charts/web/templates/deployment.yaml"]})
    doubts = " ".join(json_of("report", "--render", "--from", repo)["namespaces"][0]["doubts"])
    assert ("jinja.yaml could not be read" in doubts, "--render" in doubts) == (True, False)


def test_rendering_settles_whether_a_release_is_safe(repo):
    shop = resource("v1", "Namespace", "shop")
    shop["metadata"]["labels"] = {"userns-guard.io/require": "true"}
    checkout(repo, CHART | {"a.yaml": (shop, helm_release())})
    (row,) = json_of("report", "--from", repo / "a.yaml", "-n", "shop")["namespaces"]
    assert (row["enforce"], "--render" in row["doubts"][0]) == ("unknown", True)
    assert json_of("report", "--render", "--from", repo)["namespaces"][0]["enforce"] == "unsafe"


@pytest.mark.parametrize(("saved", "unknown"), [("", set()), ("shop", {"blog"})])
def test_a_snapshot_shows_what_a_release_deploys(repo, saved, unknown):
    header = {"apiVersion": "userns-guard.io/v1", "kind": "Snapshot", "namespace": saved, "ledger": {}}
    files = NAMESPACES | {"snapshot.yaml": header, "a.yaml": application()}
    assert unknown_in("--from", checkout(repo, files)) == unknown


def test_a_workload_that_is_judged_for_only_one_of_its_roots_is_not_called_safe(repo):
    files = NAMESPACES | BASE | overlay("prod", namespace="shop") | overlay("staging", namespace="shop")
    assert unknown_in("--render", "--from", checkout(repo, files)) == {"shop"}


def test_each_root_gets_its_own_pvc(repo):
    def pvc(storage_class):
        return resource("v1", "PersistentVolumeClaim", "data", spec={"storageClassName": storage_class})

    classes = [("nfs", "nfs.csi.k8s.io"), ("block", "ebs.csi.aws.com")]
    mounting = deployment(hostUsers=False, volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}])
    files = {"base/kustomization.yaml": {"resources": ["web.yaml"]}, "base/web.yaml": (mounting, pvc("none"))}
    for name, driver in classes:
        files |= overlay(name, "class.yaml", patches=[{"patch": as_text(pvc(name))}])
        files[f"{name}/class.yaml"] = resource("storage.k8s.io/v1", "StorageClass", name, provisioner=driver)
    rows = json_of("check", "--render", checkout(repo, files), status=1)["workloads"]
    assert {row["root"]: row["denied"] for row in rows} == {str(repo / "nfs"): True, str(repo / "block"): False}


def test_a_workload_that_two_roots_deploy_is_ambiguous_until_one_is_chosen(tmp_path):
    files = {"base/kustomization.yaml": {"resources": ["web.yaml"]}, "base/web.yaml": deployment()}
    folder = write_files(tmp_path / "plain", files | overlay("dev") | overlay("prod"))
    (note,) = [note for note in json_of("check", "--render", folder)["notes"] if "ambiguous" in note]
    assert all(word in note for word in ("Deployment default/web", "dev", "prod", "--root"))
    assert "--root" in json_of("report", "--render", "--from", folder)["unjudged"][0]["reason"]
    plan = json_of("migrate", "plan", "--render", "--from", folder)
    assert (plan["waves"], "--root" in plan["remaining"][0]["remedy"]) == ([], True)
    chosen = json_of("migrate", "plan", "--render", "--from", folder, "--root", folder / "prod")
    assert [row["name"] for wave in chosen["waves"] for row in wave["workloads"]] == ["web"]


def test_a_rendered_namespace_keeps_the_labels_that_the_snapshot_has(repo, tmp_path):
    live = resource("v1", "Namespace", "shop")
    live["metadata"]["labels"] = {"userns-guard.io/mode": "enforce"}
    write_files(tmp_path, {"cluster.yaml": live})
    checkout(repo, CHART | {"a.yaml": (helm_release(), resource("v1", "Namespace", "shop"))})
    (row,) = json_of("report", "--render", "--from", repo, "--from", tmp_path / "cluster.yaml")["namespaces"]
    assert row["mode"] == "enforce"


@pytest.mark.parametrize("text", ["", "\n# nothing\n", "error: not logged in\n"])
def test_an_empty_from_file_is_an_error(tmp_path, text):
    write_files(tmp_path, {"cluster.json": text, "web.yaml": deployment()})
    done = userns_guard("check", tmp_path / "web.yaml", "--from", tmp_path / "cluster.json")
    assert (done.returncode, done.stdout, "holds no Kubernetes object" in done.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("check", ".", "--charts", "."), "without --render"),
        (("report", "--render"), "needs --from"),
        (("check", "--render", "examples/repository", "--root", "docs"), "is in none of the folders"),
    ],
)
def test_options_that_would_do_nothing_are_refused(arguments, complaint):
    done = userns_guard(*arguments, cwd=ROOT)
    assert (done.returncode, complaint in done.stderr) == (2, True)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_shows_progress_and_an_interruption_leaves_nothing(repo, tmp_path, interruption):
    (scratch := tmp_path / "scratch").mkdir()
    ours, theirs = pty.openpty()
    command = [USERNS_GUARD, "check", "--render", checkout(repo, SLOW)]
    with subprocess.Popen(command, stderr=theirs, env=environment({"TMPDIR": scratch, "TERM": "xterm"})) as process:
        os.close(theirs)
        try:
            assert b"Rendering: 0 of 1" in os.read(ours, 1000)
        finally:
            process.send_signal(interruption)
        wait_for(lambda: process.poll() is not None, 20, "it to end, long before Helm would")
    os.close(ours)
    assert list(scratch.iterdir()) == []


def test_waiting_for_renders_takes_no_lock_that_an_interruption_could_leave_held(repo):
    called = []

    def progress(*_):
        if called:
            sys.setprofile(None)
            raise KeyboardInterrupt
        sys.setprofile(lambda _, event, function: event == "c_call" and called.append(function.__name__))

    with Repository(checkout(repo, SLOW)) as repository, pytest.raises(KeyboardInterrupt):
        repository.render(progress=progress)
    assert not {"acquire", "__enter__"} & set(called)


def test_the_github_action_is_valid_and_its_script_runs_check(repo, tmp_path):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    # actionlint reads only workflows: one uses the action, and one has its steps.
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    jobs = {
        "user": {"runs-on": "ubuntu-latest", "steps": [{"uses": "./", "with": {"from": "cluster.json"}}]},
        "steps": {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]},
    }
    workflow = json.dumps({"on": {"workflow_call": {"inputs": inputs}}, "jobs": jobs})
    linted = checkout(tmp_path / "linted", {"action.yml": action, ".github/workflows/a.yml": workflow})
    run(program("actionlint"), cwd=linted, check=True)

    (tmp_path / "userns-guard").mkdir()
    (tmp_path / "userns-guard/bin").symlink_to(os.path.dirname(USERNS_GUARD))  # noqa: PTH120
    step, given = action["runs"]["steps"][-1], {"paths": "my apps\n"}
    values = {name: given.get(name, spec["default"]) for name, spec in action["inputs"].items()}
    env = {key: values[text.split(".")[1].rstrip(" }")] for key, text in step["env"].items()} | {
        "RUNNER_TEMP": tmp_path
    }
    checkout(repo, CHART | {"my apps/release.yaml": ON_NFS})
    done = run("/bin/bash", "-eo", "pipefail", "-c", step["run"], env=env, cwd=repo)
    assert (done.returncode, done.stdout.startswith("::error file=my apps/release.yaml,line=")) == (1, True)


def test_a_file_with_a_release_is_rendered_by_itself(repo):
    checkout(repo, CHART | {"apps/release.yaml": ON_NFS, "apps/other.yaml": helm_release("other")})
    (row,) = json_of("check", "--render", "apps/release.yaml", cwd=repo, status=1)["workloads"]
    assert (row["name"], row["file"], row["deployer"]) == ("web", "apps/release.yaml", "HelmRelease shop/web")


def test_a_release_in_broken_yaml_is_not_passed_over(repo):
    checkout(repo, {"release.yaml": as_text(helm_release()) + "  values: [\n"})
    (entry,) = json_of("check", "--render", repo, status=2)["unjudged"]
    assert (entry["name"], entry["reason"].startswith("not valid YAML")) == ("release.yaml", True)


def test_a_root_that_deploys_nothing_is_an_error(repo):
    checkout(repo, {"prod/web.yaml": deployment(), "staging/README.md": "Moved."})
    done = userns_guard("check", "--render", ".", "--root", "prod", "--root", "staging", cwd=repo)
    assert (done.returncode, done.stderr) == (
        2,
        "error: staging: it holds no Kubernetes object; is it the right folder?\n",
    )


def test_an_excluded_folder_is_not_rendered(repo):
    checkout(repo, {"web.yaml": deployment(), ".archive/old.yaml": flux_kustomization("old", "./gone")})
    result = json_of("check", "--render", repo, "--exclude", ".archive/")
    assert (len(result["workloads"]), result["unjudged"]) == (1, [])
    assert "Left out by --exclude: .archive/." in result["notes"]


def test_an_unknown_variable_is_no_type_error_and_from_supplies_it(repo, tmp_path):
    apps = flux_kustomization("apps", "./apps", postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}]})
    checkout(repo, {"a.yaml": apps, "apps/web.yaml": deployment(securityContext={"fsGroup": "${GID}"})})
    result = json_of("check", "--render", repo)
    assert result["workloads"] == []
    assert {("needs ${GID}" in entry["reason"], entry["failed"]) for entry in result["unjudged"]} == {(True, False)}
    write_files(tmp_path, {"vars.yaml": resource("v1", "Secret", "vars", "flux-system", stringData={"GID": "1"})})
    for command in (["check", repo], ["report", "--from", repo]):
        result = json_of(*command, "--render", "--from", tmp_path / "vars.yaml")
        assert (len(result["workloads"]), result["unjudged"]) == (1, [])


def test_failures_are_shown_once_under_their_cause(repo, tmp_path):
    releases = tuple(helm_release(f"r{n}", chart="web", source=("HelmRepository", "a")) for n in range(7))
    broken = {"resources": ["a.yaml"], "components": ["absent"]}
    checkout(repo, {"a.yaml": releases, "b/kustomization.yaml": broken, "b/a.yaml": releases[:2]})
    (tmp_path / "charts").mkdir()
    text = userns_guard("check", "--render", ".", "--charts", "../charts", cwd=repo).stdout
    assert (text.count("not judged\n"), text.count("is not in ../charts")) == (2, 1)
    assert "and 2 more; -o json lists them all" in text
    assert "absent does not exist\n  Lost with it: HelmRelease r0" in text
