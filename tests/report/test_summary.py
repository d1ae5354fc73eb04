"""The report and the plan on a cluster of 120 workloads: short, with each cause once, and commands that run."""

import shlex
import subprocess
from datetime import UTC, datetime

import click
import pytest
import yaml

from tests.support import objects
from tests.support.company import company, on, within
from tests.support.judging import report_of
from tests.support.objects import HIGH_UID, NFS, mounting, mounting_claim, namespace, node, old_node, workload, write
from tests.support.processes import json_of, userns_guard
from userns_guard.cli.main import cli
from userns_guard.cli.source import SourceOptions
from userns_guard.documents.terminal import command_lines
from userns_guard.engine.rules import RULES
from userns_guard.kube.kubeconfig import ClusterAccess
from userns_guard.report.causes import CHANGES, TESTS
from userns_guard.report.formats import markdown, text

SNAPSHOT = {"apiVersion": "userns-guard.io/v1", "kind": "Snapshot"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    return write(tmp_path_factory.mktemp("company") / "our cluster.json", *company(datetime.now(UTC)))


@pytest.fixture(scope="module")
def report(cluster):
    return json_of("report", "--from", cluster)


def printed(cluster, *arguments, columns=""):
    return userns_guard(
        *arguments, "--from", cluster.name, cwd=cluster.parent, env={"COLUMNS": columns}, check=True
    ).stdout


@pytest.mark.parametrize("columns", ["", "80"])
@pytest.mark.parametrize("command", [["report"], ["migrate", "plan"]])
def test_it_fits_a_screen_and_says_each_cause_once(cluster, command, columns):
    output = printed(cluster, *command, columns=columns)
    assert len(output.splitlines()) <= 70
    assert max(map(len, output.splitlines())) <= int(columns or 160)
    assert output.count("kernel 5.15 is older than 6.3") == 1
    assert "userns-guard probe node general-5 general-6\n" in output


@pytest.mark.parametrize("command", [["report"], ["migrate", "plan"], ["report", "-o", "markdown"]])
def test_all_lists_every_workload(cluster, report, command):
    output = printed(cluster, *command, "--all")
    listed = [row for row in report["workloads"] if command[0] == "report" or not row["asks"]]
    assert [row["name"] for row in listed if f"{row['namespace']}/{row['name']}" not in output] == []
    assert "markdown" in command or max(map(len, output.splitlines())) <= 160


def test_a_plan_with_many_waves_fits_too(tmp_path):
    upgraded = [
        node(each["metadata"]["name"], each["metadata"]["labels"]) if each["kind"] == "Node" else each
        for each in company()
    ]
    lines = printed(write(tmp_path / "cluster.json", *upgraded), "migrate", "plan").splitlines()
    assert (len(lines) <= 70, max(map(len, lines)) <= 160) == (True, True)
    assert any(line.startswith("  Wave 1: canary: ") for line in lines)


def test_fixes_come_before_the_namespaces(cluster):
    output = printed(cluster, "report")
    assert output.index("Upgrade 2 nodes in pool general") < output.index("Can I turn on enforce?")
    assert "(6 workloads; 1 and 2 together free 72)" in output
    assert "userns-guard migrate retry deployment/fraud-check -n payments\n" in output


def test_the_figures_are_what_doing_the_fixes_gives(tmp_path):
    def done(item):
        meta = item.get("metadata", {})
        if item["kind"] == "StorageClass" and meta["name"] == "local-path":
            return item | {"metadata": meta | {"annotations": {"userns-guard.io/idmap": "supported"}}}
        return node(meta["name"], meta["labels"]) if item["kind"] == "Node" else item

    before, after = report_of(tmp_path, *company()), report_of(tmp_path, *map(done, company()))
    ready = [sum(row.state == "ready" and not row.exempt for row in each.workloads) for each in (before, after)]
    assert (len(before.workloads), ready[1] - ready[0]) == (120, before.fixes[1].frees_so_far)


def test_each_command_runs_as_printed(report):
    """Those that need a cluster are only parsed."""
    commands = {command for fix in report["fixes"] for command in fix["commands"]}
    assert all(fix["commands"] for fix in report["fixes"])
    for _, *words in map(shlex.split, commands):
        if words[0] == "probe":
            context = click.Context(cli)
            cli.get_command(context, "probe").get_command(context, words[1]).make_context(words[1], words[2:])
        else:
            assert userns_guard(*words, check=True).stdout


def test_a_command_is_about_the_same_cluster():
    commands = SourceOptions(None, (), ClusterAccess(context="prod eu")).commands()
    assert commands.probe("class", ["-x"]) == "userns-guard probe class --context 'prod eu' -- -x"
    assert commands.suggest_exceptions("a") == "userns-guard exceptions suggest -n a --context 'prod eu'"


def test_a_wrapped_command_still_runs(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    words = ["it's one word", *(f"deployment/name-{number}" for number in range(5))]
    _, *lines = map(click.unstyle, command_lines("Run", shlex.join(["printf", r"%s\n", *words]), 2))
    assert max(map(len, lines)) <= 40 < sum(map(len, lines))
    assert (
        subprocess.run(["sh", "-c", "\n".join(lines)], capture_output=True, text=True, check=True).stdout.splitlines()
        == words
    )


def test_every_rule_that_makes_a_verdict_has_an_action():
    assert {*CHANGES, *TESTS} == {rule.name for rule in RULES if rule.judges == "fitness"}


def test_a_fix_that_frees_nothing_alone_says_what_it_frees_with_the_next(tmp_path):
    both = (workload(**on("old"), **mounting(NFS)) for _ in range(9))
    found = report_of(
        tmp_path, old_node("a", {"pool": "old"}), node("b", {"pool": "new"}), *both, workload(**on("new"), **HIGH_UID)
    )
    assert [fix.frees for fix in found.fixes] == [0, 9, 1]
    assert text.report(found).count("(9 workloads; 1 and 2 together free 9)") == 2
    assert markdown.report(found).count("kernel 5.15 is older than 6.3.") == 1


@pytest.mark.parametrize(
    ("provisioner", "mode", "command"),
    [
        ("example.org/disk", "ReadWriteMany", "userns-guard probe class c --access-mode ReadWriteMany"),
        (
            "kubernetes.io/no-provisioner",
            "ReadWriteOnce",
            "kubectl annotate storageclass/c userns-guard.io/idmap=supported",
        ),
    ],
)
def test_a_storage_class_gets_the_command_that_can_settle_it(tmp_path, provisioner, mode, command):
    storage = objects.storage_class("c", provisioner), objects.claim(modes=[mode], storageClassName="c")
    (fix,) = report_of(tmp_path, node("a"), *storage, workload(**mounting_claim())).fixes
    assert fix.commands == (command,)


@pytest.mark.parametrize(("mode", "said"), [("audit", True), ("enforce", False)])
def test_only_audit_mode_is_said_not_to_steer(tmp_path, mode, said):
    nodes = node("a"), old_node("b", {"userns-guard.io/status": "incompatible"})
    found = report_of(tmp_path, *nodes, namespace(mode=mode), workload())
    assert ("audit mode does not" in text.report(found, whole=True)) == said


def test_an_expired_exception_keeps_nothing(cluster):
    (line,) = (line for line in printed(cluster, "exceptions", "list").splitlines() if "billing" in line)
    assert line.endswith("It has expired, and no longer covers a change to 1 workload.")


def test_a_pvc_with_no_class_counts_under_the_default(report):
    assert {row["name"]: row["claims"] for row in report["storageClasses"]} == {"gp3": 3 + 5, "local-path": 6, "nfs": 9}


def test_drafts_tell_what_cannot_move_from_what_can_be_fixed(cluster):
    lasting, fixable = printed(cluster, "exceptions", "suggest", "-n", "legacy").split("# --- Can be fixed")
    assert "# --- Cannot move" in lasting
    assert [entry["workloads"] for entry in yaml.safe_load(lasting)] == [["ftp-gateway"], ["sip-proxy"]]
    assert all(f"legacy/{name} is blocked" in fixable for name in ("crm-connector", "reports-v1"))
    assert "Use an ID of at most 65535" in fixable


def test_snapshots_that_hold_the_same_workload_are_refused(tmp_path):
    write(tmp_path / "prod.json", SNAPSHOT, within("shop", workload(name="web", **HIGH_UID)))
    write(tmp_path / "test.json", SNAPSHOT, within("shop", workload(name="web")))
    write(tmp_path / "blog.json", SNAPSHOT, within("blog", workload(name="web")))
    done = userns_guard("report", "--from", "prod.json", "--from", "test.json", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: test.json: this snapshot and prod.json both hold Deployment shop/web.")
    merged = json_of("report", "--from", tmp_path / "prod.json", "--from", tmp_path / "blog.json")
    assert [row["namespace"] for row in merged["workloads"]] == ["blog", "shop"]


def test_snapshots_of_two_namespaces_keep_their_policy_and_both_ledgers(tmp_path):
    when = "2027-01-09T00:00:00Z"
    for name in ("shop", "blog"):
        row = {"namespace": name, "kind": "Job", "name": "nightly", "rule": "host-namespace", "message": "m"}
        row |= {"count": 1, "wouldRefuse": 1, "refused": 0, "first": when, "last": when}
        header = SNAPSHOT | {"namespace": name, "ledger": {"rows": [row], "since": when, "until": when}}
        write(tmp_path / f"{name}.json", header, objects.policy(), namespace(name), within(name, workload()))
    found = json_of("report", "--from", tmp_path)["namespaces"]
    assert {row["name"]: row["enforce"] for row in found} == {"blog": "unsafe", "shop": "unsafe"}
