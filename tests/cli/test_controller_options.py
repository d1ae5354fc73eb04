"""An option of `controller` that would do nothing is a mistake."""

import pytest

from tests.support.processes import userns_guard

CERTIFICATE = "--tls-secret=tls --webhook-configuration=guard"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--webhook-configuration=guard", "--webhook-configuration needs --tls-secret or --autopilot"),
        ("--webhook-configuration=guard --fall-back", "--webhook-configuration needs --tls-secret or --autopilot"),
        ("--tls-secret=tls", "--tls-secret needs --webhook-configuration"),
        # These get as far as looking for a cluster.
        ("", "no cluster is configured"),
        ("--webhook-configuration=guard --autopilot", "no cluster is configured"),
        (f"{CERTIFICATE} --certificate-overlap=60 --issue-for=guard --certificate-days=30", "no cluster is configured"),
    ],
)
def test_an_option_needs_the_task_that_reads_it(options, said):
    done = userns_guard("controller", *options.split())
    assert done.returncode == 2
    assert said in done.stderr
