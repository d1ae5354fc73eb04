"""With USERNS_GUARD_NO_SKIPS=1 a skip is a failure, so that CI cannot pass for want of a control plane."""

import os

import pytest


def _fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("USERNS_GUARD_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"USERNS_GUARD_NO_SKIPS=1 allows no skips. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
