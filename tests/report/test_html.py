"""The HTML report, driven in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.judging import report_of
from tests.support.objects import ASKS, HIGH_UID, NFS, exception, mounting, namespace, node, workload
from userns_guard.report.formats import html

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium not found: install it (`apt-get install chromium`)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report on these objects. No page may ask for anything else, or log an error."""
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    file = tmp_path / "report.html"

    def open_report(*items):
        file.write_text(html.report(report_of(tmp_path, node("a"), *items)), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_report
    page.close()
    assert (requests, errors) == ([file.as_uri()], [])


def within(name, item):
    return item | {"metadata": item["metadata"] | {"namespace": name}}


def names(page):
    return page.locator("#rows th").evaluate_all("cells => cells.map(cell => cell.firstChild.data)")


def test_filters_work_from_a_keyboard(opened):
    page = opened(
        within("shop", workload(name="web")),
        within("shop", workload(name="posters", **mounting(NFS))),
        within("ci", workload(name="runner", **ASKS, **HIGH_UID)),
    )
    assert names(page) == ["ci/runner", "shop/posters", "shop/web"]
    page.keyboard.type("/nfs shop")
    assert names(page) == ["shop/posters"]
    page.get_by_role("button", name="1 Ready").press("Enter")
    assert names(page) == ["shop/web"]
    page.get_by_role("button", name="shop").press("Enter")
    assert names(page) == ["shop/posters", "shop/web"]
    for key in ("Home", "Tab", "Tab", "Tab", "Space"):
        page.keyboard.press(key)
    assert names(page) == ["ci/runner"]
    page.get_by_label("Rule").select_option("volume-no-idmap")
    expect(page.get_by_role("status")).to_have_text("0 of 3 workloads match.")


def test_the_chart_the_themes_and_the_printed_page(opened):
    page = opened(*(workload() for _ in range(120)), *(workload(**mounting(NFS)) for _ in range(30)))
    ready, blocked = (page.locator(f".chart > .{state}").bounding_box()["width"] for state in ("ready", "blocked"))
    assert 3 < ready / blocked <= 4

    def background(**media):
        page.emulate_media(**media)
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    assert background(color_scheme="light") != background(color_scheme="dark")
    assert background(media="print") == "rgb(255, 255, 255)"
    page.evaluate(
        "addEventListener('beforeprint', () => { window.printed = document.querySelectorAll('#rows tr').length })"
    )
    page.pdf()
    assert (page.evaluate("window.printed"), len(names(page))) == (150, 100)


def test_names_and_reasons_stay_text(opened):
    entry = exception(reason=MARKUP, approvedBy=MARKUP)
    page = opened(within(MARKUP, workload(name=MARKUP, **mounting(NFS))), namespace(MARKUP, exceptions=[entry]))
    assert names(page) == [f"{MARKUP}/{MARKUP}"]
    expect(page.locator("#exceptions")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0


def test_ten_thousand_workloads_are_drawn_a_page_at_a_time(opened):
    page = opened(*(within(f"team-{n % 200}", workload(name=f"w{n:05}", **mounting(NFS))) for n in range(10_000)))
    expect(page.get_by_role("status")).to_have_text("10,000 of 10,000 workloads match; the first 100 are shown.")
    assert page.evaluate("document.querySelectorAll('*').length") < 6000
    page.get_by_role("button", name="Show more").click()
    assert len(names(page)) == 200
    page.get_by_label("Search").fill("w09999")
    assert names(page) == ["team-199/w09999"]
