"""A rule's documentation, as `explain` prints it."""

import textwrap

from userns_guard.engine.rules import RULES
from userns_guard.engine.rules.rule import Rule

_WIDTH = 100


def rule_list() -> str:
    width = max(len(rule.name) for rule in RULES)
    return "\n".join(f"{rule.name:{width}}  {rule.level:7}  {rule.summary}" for rule in RULES)


def rule_text(rule: Rule) -> str:
    paragraphs = [
        f"{rule.name} ({rule.level})",
        rule.summary,
        *rule.explanation.strip().split("\n\n"),
        _effect_of(rule),
    ]
    parts = [textwrap.fill(text, _WIDTH, break_on_hyphens=False, break_long_words=False) for text in paragraphs]
    for title, example in _examples_of(rule):
        parts += [title, textwrap.indent(example, "    ")]
    return "\n\n".join(parts)


def _effect_of(rule: Rule) -> str:
    if rule.judges == "as-written":
        return "It judges the workload as written, and does not bear on the verdict."
    action = "refuses" if rule.level == "blocker" else "warns of"
    return f"It bears on the verdict. Enforce mode {action} a workload that has it and asks for a user namespace."


def _examples_of(rule: Rule) -> list[tuple[str, str]]:
    if not rule.bad:
        return []
    return [("A pod spec that has it:", rule.bad.strip()), ("One that does not:", rule.good.strip())]
