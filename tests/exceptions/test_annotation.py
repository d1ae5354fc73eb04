"""Edits to the annotation's text lose nothing."""

import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.objects import exception
from userns_guard.exceptions.annotation import entries_in, removal, with_entry
from userns_guard.model.errors import GuardError
from userns_guard.policy.exceptions import ExceptionEntry

COMMENTED = """\
# Reviewed each quarter
- workloads: [posters, reports]  # both on NFS
  reason: NFS
  approvedBy: platform
  expires: 2027-02-01
# Until the vendor's next release
- {workloads: [legacy], reason: Vendor, approvedBy: security, expires: 2027-03-01}
"""
FORMS = [
    COMMENTED,
    COMMENTED.rstrip(),
    "\ufeff" + COMMENTED.replace("\n", "\r\n"),
    "---\n" + COMMENTED + "...\n",
    "exceptions:\n" + "".join(f"  {line}\n" for line in COMMENTED.splitlines()) + "apiVersion: userns-guard.io/v1\n",
    json.dumps([exception("posters"), exception("legacy")]),
    json.dumps([exception("posters"), exception("legacy")], indent=2),
    "- &a {workloads: [legacy], reason: x, approvedBy: me, expires: 2027-03-01}\n- {<<: *a, workloads: [posters]}\n",
]


def entry(name="new", reason="Because", **more):
    return ExceptionEntry(workloads=(name,), reason=reason, approved_by="me", expires=date(2027, 4, 1), **more)


def remove(text, *names):
    return removal(text, "shop", names, None, None)(text)


@pytest.mark.parametrize("text", FORMS)
def test_every_form_keeps_its_other_entries(text):
    before = entries_in(text, "shop")
    assert entries_in(with_entry(text, "shop", entry(), renew=False), "shop") == (*before, entry())
    assert entries_in(remove(text, "legacy"), "shop") == tuple(e for e in before if e.workloads != ("legacy",))


def test_comments_stay_with_their_entries():
    assert with_entry(COMMENTED, "shop", entry(), renew=False).startswith(COMMENTED)
    assert remove(COMMENTED, "legacy") == COMMENTED.partition("# Until")[0]


def test_removing_the_last_name_never_widens_an_entry():
    assert [each.workloads for each in entries_in(remove(COMMENTED, "posters", "legacy"), "shop")] == [("reports",)]
    assert remove(COMMENTED, "posters", "reports", "legacy") == ""


def test_an_entry_is_replaced_only_on_request():
    with pytest.raises(GuardError, match=r"until 2027-03-01 \(approved by security\); replace it with --renew"):
        with_entry(COMMENTED, "shop", entry("legacy"), renew=False)
    renewed = with_entry(COMMENTED, "shop", entry("legacy"), renew=True)
    assert entries_in(renewed, "shop") == (entries_in(COMMENTED, "shop")[0], entry("legacy"))
    assert with_entry(renewed, "shop", entry("legacy"), renew=False) == renewed


@pytest.mark.parametrize(
    ("text", "new", "cause"),
    [
        (COMMENTED.replace("reason: NFS", "raeson: NFS"), entry(), "malformed, line 3"),
        (COMMENTED, entry(reason=" "), "reason must not be empty"),
        (COMMENTED, entry(waive=("host-pth",)), 'did you mean "host-path"'),
        (json.dumps([exception(f"w{n}") for n in range(1000)]), entry(), "limit of 1,000"),
    ],
    ids=["malformed", "no reason", "no such rule", "full"],
)
def test_nothing_malformed_is_overwritten_or_made(text, new, cause):
    with pytest.raises(GuardError, match=cause):
        with_entry(text, "shop", new, renew=False)


@given(st.sampled_from(["", COMMENTED]), st.text().filter(str.strip) | st.sampled_from(["n", "1e5", "0o17", "~", "<<"]))
def test_any_text_reads_back_as_it_was_given(text, words):
    new = entry("1e5", words)
    assert entries_in(with_entry(text, "shop", new, renew=False), "shop")[-1] == new


def test_an_entry_that_changes_keeps_its_comments_and_layout():
    text = "- workloads: [a, b]  # both read NFS\r\n  reason: NFS\r\n  approvedBy: me\r\n  expires: 2027-01-01\r\n"
    assert remove(text, "a") == text.replace("a, b", "b")
