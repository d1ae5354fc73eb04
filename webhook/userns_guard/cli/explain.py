"""`explain`: the manual of the rules."""

import click

from userns_guard.engine.rules import RULES_BY_NAME
from userns_guard.engine.rules.manual import rule_list, rule_text
from userns_guard.model.errors import GuardError
from userns_guard.model.text import suggestion


@click.command("explain")
@click.argument("rule", required=False)
def command(rule: str | None) -> None:
    """Describe RULE: what it finds, why that matters, and how to fix it. Without RULE, list all rules."""
    if rule is None:
        click.echo(rule_list())
    elif rule in RULES_BY_NAME:
        click.echo(rule_text(RULES_BY_NAME[rule]))
    else:
        raise GuardError(f'there is no rule "{rule}"; {suggestion(rule, RULES_BY_NAME)}')
