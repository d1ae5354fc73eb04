"""What the Secret holds next, at times that no test could wait for."""

from datetime import UTC, datetime, timedelta

import pytest

from userns_guard.controller.issuer import Issuer
from userns_guard.serving import pki

DAY = timedelta(days=1)
START = datetime(2030, 1, 1, tzinfo=UTC)
ISSUER = Issuer("guard.guard.svc", 90 * DAY)


def step(data, day=0, *, issuer=ISSUER, rotate=False, in_use=True, spread=False):
    return issuer.next_step(data, START + day * DAY, rotate=rotate, in_use=in_use, has_propagated=lambda _: spread)


def issued(issuer=ISSUER):
    return step({}, issuer=issuer, in_use=False).data


def test_the_first_certificate_is_served_at_once_and_its_authoritys_key_is_not_kept():
    assert set(issued()) == {"tls.crt", "tls.key", "ca.crt"}


def test_it_is_renewed_with_a_third_left_and_served_only_once_it_is_trusted():
    first = issued()
    assert step(first, 59) is None
    staged = step(first, 61).data
    assert staged.items() > first.items()
    assert step(staged, 61) is None

    second = step(staged, 61, spread=True).data
    assert second == {"tls.crt": staged["next.crt"], "tls.key": staged["next.key"], "ca.crt": staged["next-ca.crt"]}
    assert pki.expiry(second["tls.crt"]) == START + (61 + 90) * DAY
    assert step(second, 61, spread=True) is None


def test_a_staged_certificate_that_expired_meanwhile_is_never_served():
    staged = step(issued(), 61).data
    assert step(staged, 200, spread=True).what == "staged"


@pytest.mark.parametrize(
    "damage",
    [{"tls.crt": b"text"}, {"tls.key": issued()["tls.key"]}, {"ca.crt": issued()["ca.crt"]}, {"ca.crt": b""}],
    ids=["no certificate", "another key", "another authority", "no authority"],
)
def test_a_damaged_secret_is_replaced_by_way_of_staging(damage):
    assert step(issued() | damage).what == "staged"


def test_a_certificate_for_another_service_is_replaced():
    assert step(issued(Issuer("other.guard.svc", 90 * DAY))).what == "staged"
