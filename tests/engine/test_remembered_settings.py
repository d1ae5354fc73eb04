from datetime import date

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.judging import chosen_policy, inventory
from tests.support.objects import exception, namespace
from userns_guard.engine.rules import RULES_BY_NAME
from userns_guard.policy.settings import settings_of

STATES = [
    inventory(item).cluster.namespaces["default"]
    for item in (namespace(), namespace(mode="enforce"), namespace(exceptions=[exception()]), namespace(exceptions="["))
]
POLICIES = [chosen_policy().policy, chosen_policy(require=True, namespaceExceptions={"maxDays": 30}).policy]
DAYS = [date(2027, 1, 4), date(2027, 6, 20)]


@given(st.lists(st.tuples(*map(st.sampled_from, (STATES, POLICIES, DAYS))), max_size=8))
def test_remembered_settings_are_those_worked_out_afresh(history):
    remembered = [settings_of(state, chosen, day, RULES_BY_NAME) for state, chosen, day in history]
    # A copy is another policy, of which nothing is remembered.
    assert remembered == [settings_of(state, replace(chosen), day, RULES_BY_NAME) for state, chosen, day in history]
