"""The `exceptions` commands."""

from datetime import date

import pytest
import yaml

from tests.support.control_plane import connect
from tests.support.objects import NFS, exception, mounting, namespace, node, policy, workload, write
from tests.support.processes import json_of, userns_guard
from tests.support.programs import CINEMA
from userns_guard.exceptions.annotation import edit_annotation, entries_in, with_entry
from userns_guard.policy.exceptions import ExceptionEntry

KEY = "userns-guard.io/exceptions"
APPROVAL = ("--reason", "It needs NFS", "--approved-by", "platform", "--expires", "30d")


def annotation(plane, name):
    return plane.api.get("Namespace", name)["metadata"].get("annotations", {}).get(KEY)


def test_add_list_and_remove(control_plane):
    name = control_plane.namespace()
    where = ("-n", name, "--kubeconfig", control_plane.kubeconfig)
    userns_guard("exceptions", "add", "posters", *APPROVAL, "--control", "read-only root", *where, check=True)
    (row,) = json_of("exceptions", "list", "--expiring", "30d", *where, status=1)["exceptions"]
    assert (row["workloads"], row["controls"], row["origin"]) == (["posters"], ["read-only root"], "annotation")

    before = annotation(control_plane, name)
    printed = userns_guard("exceptions", "add", "-l", "app=ci", *APPROVAL, "--print", *where, check=True).stdout
    assert len(entries_in(yaml.safe_load(printed)["metadata"]["annotations"][KEY], name)) == 2
    assert annotation(control_plane, name) == before

    userns_guard("exceptions", "remove", "posters", *where, check=True)
    assert annotation(control_plane, name) is None


def test_a_concurrent_edit_is_not_lost(control_plane):
    name = control_plane.namespace()
    ours = ExceptionEntry(workloads=("ours",), reason="a", approved_by="b", expires=date(2027, 1, 1))

    def edit(text):
        if not text:
            theirs = {"annotations": {KEY: yaml.safe_dump([exception("theirs")])}}
            control_plane.api.patch("Namespace", name, {"metadata": theirs})
        return with_entry(text, name, ours, renew=False)

    assert edit_annotation(connect(str(control_plane.kubeconfig)), name, edit)
    assert [entry.workloads for entry in entries_in(annotation(control_plane, name), name)] == [("theirs",), ("ours",)]


def test_a_malformed_annotation_is_left_as_it_is(control_plane):
    name = control_plane.namespace(annotations={KEY: "- workloads: [posters"})
    done = userns_guard("exceptions", "add", "web", *APPROVAL, "-n", name, "--kubeconfig", control_plane.kubeconfig)
    assert (done.returncode, annotation(control_plane, name)) == (2, "- workloads: [posters")
    assert "is malformed, line" in done.stderr


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["add", *APPROVAL], "or else give --all"),
        (["add", "deploy/web", *APPROVAL], "as a bare name"),
        (["add", "web", *APPROVAL, "--expires", "400d"], "365 days at most"),
        (["add", "web", *APPROVAL, "--expires", "2020-01-01"], "has passed"),
        (["remove", "posters"], "no entry in the annotation of namespace tickets names posters"),
        (["remove", "--entry", "1"], "has 0 entries"),
    ],
)
def test_an_edit_that_would_not_do_what_was_meant_is_refused(args, cause):
    done = userns_guard("exceptions", *args, "-n", "tickets", "--from", CINEMA / "after")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize(("args", "left"), [(["--expired"], "b"), (["--entry", "2"], "a")])
def test_remove_by_number_or_expiry(tmp_path, args, left):
    entries = [exception("a", expires="2020-01-01"), exception("b", expires="2999-01-01")]
    file = write(tmp_path / "cluster.json", namespace(exceptions=entries))
    printed = userns_guard("exceptions", "remove", *args, "-n", "default", "--from", file, check=True).stdout
    (entry,) = entries_in(yaml.safe_load(printed)["metadata"]["annotations"][KEY], "default")
    assert entry.workloads == (left,)


def test_nothing_is_due_until_its_day_is_within_reach():
    due = ("exceptions", "list", "--from", CINEMA / "after", "--expiring", "30d", "--as-of")
    assert [userns_guard(*due, day).returncode for day in ("2999-11-30", "2999-12-01")] == [0, 1]


def test_drafts_grant_nothing_until_a_person_completes_them(tmp_path):
    cluster = write(
        tmp_path / "cluster.json", node("a"), workload(name="posters", **mounting(NFS)), workload(name="web")
    )
    drafts = yaml.safe_load(userns_guard("exceptions", "suggest", "--from", cluster, check=True).stdout)
    file = tmp_path / "policy.yaml"
    file.write_text(yaml.safe_dump(policy(exceptions=drafts)))
    assert "reason must not be empty" in userns_guard("check", cluster, "--policy", file).stderr
    file.write_text(yaml.safe_dump(policy(exceptions=[d | {"reason": "NFS", "approvedBy": "me"} for d in drafts])))
    assert [row["excepted"] for row in json_of("check", cluster, "--policy", file)["workloads"]] == [True, False]
