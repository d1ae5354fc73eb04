"""The policy file, its schema, and the ready-made policies."""

import json
from datetime import date

import jsonschema
import msgspec
import pytest
import yaml

from tests.support.objects import exception
from tests.support.programs import ROOT
from userns_guard.engine.rules import RULES_BY_NAME
from userns_guard.model.errors import InputError
from userns_guard.policy.exceptions import read_annotation
from userns_guard.policy.policy import default_policy
from userns_guard.sources.policies import policy_from_file, policy_from_text

HEAD = "apiVersion: userns-guard.io/v1\nkind: Policy\n"
ENTRY = "exceptions:\n- namespace: a\n  reason: r\n  approvedBy: p\n"
DATED = ENTRY + "  expires: '2027-06-30'\n"
SCHEMA = json.loads((ROOT / "policies/policy.schema.json").read_text())
READY_MADE = [*sorted((ROOT / "policies").glob("*.yaml")), ROOT / "examples/cinema/after/policy.yaml"]


def read(text):
    return policy_from_text(HEAD + text, "p.yaml").policy


MISTAKES = [
    ("mod: enforce", '3: mod: unknown key; did you mean "mode"?'),
    ("mode: Enforce", '3: mode: "Enforce" is not allowed; did you mean "enforce"?'),
    ("mode:", "3: mode: nothing is not allowed; use one of: audit, enforce"),
    ('require: "true"', '3: require: expected true or false, but found "true"'),
    ("idsPerPod: 100000", "3: idsPerPod: expected int that's a multiple of 65536"),
    ("exemptNamespaces: kube-system", '3: exemptNamespaces: expected a list, as in [a, b], but found "kube-system"'),
    ("exemptNamespaces: [kube-*]", '3: exemptNamespaces: "kube-*" is not a namespace\'s name'),
    ("levels:\n  privilged: risk", '4: levels: there is no rule "privilged"; did you mean "privileged"?'),
    ("levels:\n  privileged: block", '4: levels.privileged: "block" is not allowed; did you mean "blocker"?'),
    ("nodes:\n  label: a b", '4: nodes.label: "a b" cannot be used'),
    ("storage:\n- {driver: a, filesystem: nfs5}", '4: storage[0].filesystem: "nfs5" is unknown; did you mean "nfs"?'),
    (ENTRY, "4: exceptions[0]: expires must be given"),
    (ENTRY + "  expires: 03/04/2027", '7: exceptions[0].expires: "03/04/2027" is ambiguous'),
    (ENTRY + "  expires: never", '7: exceptions[0].expires: "never" is not a date; write YYYY-MM-DD'),
    (DATED.replace("namespace: a", "workloads: [a]"), "4: exceptions[0]: namespace must be given"),
    (DATED.replace("reason: r", "reason: ' '"), "5: reason must not be empty"),
    (DATED + "  workloads:", "8: workloads is empty"),
    (DATED + "  waive: []", "8: waive is empty"),
    (DATED + "  selector: {}", "8: selector is empty"),
    (DATED + "  selector: {app: web}", "8: exceptions[0].selector.app: unknown key"),
    (
        DATED + "  selector: {matchLabels: {a: true}}",
        "8: exceptions[0].selector.matchLabels.a: expected text, but found true; put",
    ),
    *[
        (f"{DATED}  workloads:\n  - fine\n  - '{name}'", f'10: workloads: "{name}" can match no name; {advice}')
        for name, advice in (
            ("Posters", 'did you mean "posters"?'),
            ("deployment/posters", 'did you mean "posters"?'),
            ("posters ", 'did you mean "posters"?'),
            ("^report-.*$", 'did you mean "report-*"?'),
            ("report-", 'did you mean "report"?'),
            ("posters, reports", "give each name as an item"),
            ("posters reports", "give each name as an item"),
            ("report-[0-9", "use lower-case letters"),
            ("", "use lower-case letters"),
        )
    ],
    (DATED.replace(": a\n", ": a,b\n"), '4: namespace: "a,b" can match no name; write one entry for each'),
    (DATED.replace(": a\n", ": a.b\n"), '4: namespace: "a.b" can match no name'),
    (DATED.replace(": a\n", f": {'a' * 64}\n"), f'4: namespace: "{"a" * 64}" can match no name; a name has at most 63'),
    (DATED + "  selector: {matchLabels: {app: web-*}}", '8: selector: no label can have the value "web-*"'),
    (
        DATED + "  selector: {matchExpressions: [{key: app=web, operator: DoesNotExist}]}",
        '8: selector: no label can have the key "app=web"',
    ),
    ("storage:\n- {driver: 'a, b', filesystem: nfs}", '4: storage[0].driver: "a, b" can match no driver'),
    (
        "storage:\n- {driver: a, filesystem: nfs, when: {accessModes: [RWX]}}",
        '4: storage[0].when.accessModes[0]: "RWX" is not allowed',
    ),
    (DATED + "  waive: [hostpath]", '8: waive: there is no rule "hostpath"; did you mean "host-path"?'),
]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        *MISTAKES,
        ("mode: audit\nmode: enforce", '4: "mode" is given twice'),
        ("---\nmode: enforce", "4: a second document"),
        (ENTRY + "  expires: 2027-02-30", '7: exceptions[0].expires: there is no such day as "2027-02-30"'),
        (DATED + "  selector: {matchLabels: {}}", "8: selector is empty"),
        (
            DATED + "  selector:\n    matchExpressions: [{key: a, operator: In}]",
            "9: exceptions[0].selector.matchExpressions[0]: in needs values",
        ),
    ],
)
def test_a_mistake_gets_its_line_and_a_suggestion(text, error):
    with pytest.raises(InputError) as raised:
        read(text)
    assert str(raised.value).lower().startswith(f"p.yaml:{error}".lower())


@pytest.mark.parametrize("text", [text for text, _ in MISTAKES])
def test_the_schema_finds_the_same_mistakes(text):
    assert not jsonschema.Draft7Validator(SCHEMA).is_valid(yaml.safe_load(HEAD + text))


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "empty"),
        ("mode: audit", "apiVersion and kind must be given"),
        (
            HEAD.replace("v1", "v2") + "aNewKey: 1",
            "1: apiVersion: .*/v2, and this release reads .*/v1; upgrade",
        ),
    ],
)
def test_what_is_no_policy(text, error):
    with pytest.raises(InputError, match=error):
        policy_from_text(text, "p.yaml")


@pytest.mark.parametrize(
    "written",
    [
        "2027-06-03",
        "'2027-06-03'",
        "2027-06-03T23:30:00-05:00",
        "2027-06-03 00:00",
        "2027/6/3",
        "20270603",
        "3 June 2027",
        "Jun 3, 2027",
    ],
)
def test_a_date_as_people_write_it(written):
    assert read(f"{ENTRY}  expires: {written}").exceptions[0].expires == date(2027, 6, 3)


def test_every_name_glob_and_label_that_can_match_is_taken():
    names = ["*", "0", "a--b", "web.v1", "*.v1", "report-*", "db-[0-9]", "db-[!a]?", "build-?????", "a" * 253]
    selector = {"matchLabels": {"app.kubernetes.io/Name_1": "Web_1.x", "empty": ""}}
    entry = exception(namespace="team-[a-c]*", workloads=names, selector=selector)
    text = f"exceptions: {json.dumps([entry])}"
    assert read(text).exceptions[0].workloads == tuple(names)
    jsonschema.validate(yaml.safe_load(HEAD + text), SCHEMA)


def test_entries_may_share_an_anchor_and_what_is_written_out_wins():
    text = DATED.replace("- namespace", "- &first\n  namespace") + "- {namespace: b, <<: *first}"
    assert [entry.namespace for entry in read(text).exceptions] == ["a", "b"]


def test_lists_that_are_commented_out_are_empty():
    assert msgspec.to_builtins(read("exceptions:\n# - later\nlevels:\nnodes:\n"))["apiVersion"] == "userns-guard.io/v1"
    assert read("exceptions:\n").exceptions == ()


def test_past_the_limit_on_exceptions():
    with pytest.raises(InputError, match="limit of 20,000 exceptions"):
        read("exceptions: [" + "{}," * 20_001 + "]")
    with pytest.raises(InputError, match="limit of 1,000 exceptions"):
        read_annotation(json.dumps([exception()] * 1001), "a", RULES_BY_NAME)


def test_an_annotation_may_name_its_version():
    entries = [exception(workloads=["a"])]
    versioned = {"apiVersion": "userns-guard.io/v1", "exceptions": entries}
    (bare,) = read_annotation(yaml.safe_dump(entries), "a", RULES_BY_NAME)
    assert read_annotation(json.dumps(versioned), "a", RULES_BY_NAME) == (bare,)
    with pytest.raises(InputError, match="apiVersion"):
        read_annotation(json.dumps(versioned | {"apiVersion": "userns-guard.io/v2"}), "a", RULES_BY_NAME)


@pytest.mark.parametrize("path", READY_MADE, ids=lambda path: path.name)
def test_the_ready_made_policies_load_and_fit_the_schema(path):
    assert policy_from_file(path).policy.mode == ("audit" if path.stem == "audit" else "enforce")
    jsonschema.validate(json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str)), SCHEMA)


def test_the_audit_policy_spells_out_the_defaults():
    spelt_out = policy_from_file(ROOT / "policies/audit.yaml").policy
    assert msgspec.structs.asdict(spelt_out) == msgspec.structs.asdict(default_policy())
