"""The HTML report, driven in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.company import LONG_LINK, company, within
from tests.support.judging import report_of
from tests.support.objects import NFS, exception, mounting, namespace, node, workload
from userns_guard.report.formats import html

MARKUP = "</script><img src=x onerror=alert(1)>"
DESKTOP, PHONE, A4 = ({"width": width, "height": height} for width, height in ((1280, 800), (390, 844), (718, 1047)))
BACKGROUND = "getComputedStyle(document.body).backgroundColor"
# The ordinary words that stand on two lines. A long link has to break somewhere.
BROKEN_WORDS = r"""() => {
  const [broken, walker, range] = [[], document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), new Range()];
  while (walker.nextNode()) {
    const text = walker.currentNode;
    if (text.parentElement.closest("script, .unseen, .skip") || text.data.includes("://")) continue;
    for (const word of text.data.matchAll(/\b[a-z]{2,20}\b/gi)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium not found: install it (`apt-get install chromium`)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    """Opens a report on these objects. No page may ask for anything else, or log an error."""
    context, strays = browser.new_context(viewport=DESKTOP, permissions=["clipboard-read", "clipboard-write"]), []

    def open_report(*items):
        file, page = tmp_path_factory.mktemp("page") / "report.html", context.new_page()
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or strays.append(request.url))
        page.on("console", lambda message: strays.append(message.text))
        page.on("pageerror", lambda error: strays.append(error))
        file.write_text(html.report(report_of(file.parent, *items)), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_report
    context.close()
    assert strays == []


@pytest.fixture(scope="module")
def company_page(opened):
    return opened(*company())


@pytest.fixture
def page(company_page):
    """The report on 120 workloads, unfiltered, at the top."""
    company_page.set_viewport_size(DESKTOP)
    company_page.emulate_media(media="null", color_scheme="light")
    company_page.evaluate("location.hash = 'top'")
    return company_page


def names(page):
    return page.locator("#rows th").evaluate_all("cells => cells.map(cell => cell.firstChild.textContent)")


def matches(page, number):
    expect(page.get_by_role("status")).to_contain_text(re.compile(f"^{number} of 120 workloads match"))


def test_the_first_screen_has_the_fixes_with_their_commands_and_workloads(page):
    for number in (1, 2, 3):
        expect(page.locator(f"#fix-{number}")).to_be_in_viewport(ratio=1)
    page.locator("#fix-1").get_by_role("button", name="Copy the command").click()
    expect(page.locator("#fix-1 button")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "userns-guard probe node general-5 general-6"
    page.locator("#fix-3").get_by_role("link", name="5 workloads").click()
    assert names(page) == [
        "media/thumbnails",
        "media/transcoder",
        "media/uploads",
        "ml/notebooks",
        "shop/product-images",
    ]
    expect(page.locator("#rows tr").first).to_be_in_viewport()


@pytest.mark.parametrize(
    ("words", "number"), [("pool general", 100), ("blocked", 22), ("exception", 8), ("nfs ml/", 1)]
)
def test_search_finds_a_pool_a_state_and_an_exception(page, words, number):
    page.get_by_role("searchbox").fill(words)
    matches(page, number)


def test_filters_are_in_the_address_and_follow_it(page):
    state, search = page.locator("[name=state]"), page.get_by_role("searchbox")
    state.select_option(label="Not ready")
    matches(page, 82 + 22)
    search.press_sequentially("media/")
    matches(page, 11)
    assert page.url.endswith("#workloads?search=media%2F&state=not-ready")
    page.reload()
    matches(page, 11)
    assert (state.input_value(), search.input_value()) == ("not-ready", "media/")
    page.go_back()
    matches(page, 82 + 22)
    assert (state.input_value(), search.input_value()) == ("not-ready", "")
    page.go_back()
    matches(page, 120)
    assert state.input_value() == ""


def test_a_shared_link_opens_on_its_list(page):
    other = page.context.new_page()
    other.goto(page.url.partition("#")[0] + "#workloads?namespace=legacy&refused=on")
    matches(other, 8)
    expect(other.locator("#rows tr").first).to_be_in_viewport()
    other.evaluate("location.hash = 'workloads?namespace=gone'")
    matches(other, 0)
    other.close()


def test_filters_work_from_a_keyboard(page):
    page.get_by_role("link", name="22 Blocked").press("Enter")
    matches(page, 22)
    expect(page.get_by_role("heading", name="Workloads", exact=True)).to_be_focused()
    page.keyboard.type("/legacy/ out-of-range")
    assert names(page) == ["legacy/billing", "legacy/crm-connector"]
    page.locator(".finding summary").first.press("Enter")
    expect(page.locator("#rows").get_by_text("Use an ID of at most 65535").first).to_be_visible()
    page.get_by_role("link", name="Clear").press("Enter")
    matches(page, 120)


def test_exceptions_are_linked_both_ways_and_name_what_they_match(page):
    page.get_by_role("navigation").get_by_role("link", name="Exceptions").click()
    archive = page.locator("#exceptions tr", has_text="archive-*")
    expect(archive).to_be_in_viewport()
    expect(archive).to_contain_text("media/archive-index")
    archive.get_by_role("link", name="4 workloads").click()
    matches(page, 4)
    page.locator("#rows").get_by_role("link", name="exception for archive-*").first.click()
    expect(archive).to_be_in_viewport()
    page.go_back()
    matches(page, 4)


def test_whatever_is_left_out_can_be_opened(page):
    pool = page.locator("#nodes tr", has_text="general-1")
    assert "general-4" not in pool.inner_text()
    pool.get_by_text("and 1 more").click()
    assert "general-4" in pool.inner_text()
    page.locator("#rows").get_by_role("link", name="Fix 7").first.click()
    expect(page.locator("#fix-7")).to_be_in_viewport()
    page.get_by_role("button", name="Show all 9").click()
    expect(page.locator("#fix-9")).to_be_visible()


def test_on_a_phone_words_stay_whole_and_each_row_fits_the_screen(page):
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.evaluate(BROKEN_WORDS) == []
    tallest = page.locator("tr, li").evaluate_all("rows => Math.max(...rows.map(row => row.offsetHeight))")
    assert tallest < PHONE["height"] * 0.6


def test_a_printout_names_its_filter_and_stays_on_the_paper(page):
    page.locator("[name=state]").select_option("not-ready")
    page.set_viewport_size(A4)
    page.emulate_media(media="print", color_scheme="dark")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator("header")).to_contain_text("filtered by state \u201cNot ready\u201d", use_inner_text=True)
    assert len(names(page)) == 82 + 22
    assert LONG_LINK in page.locator("#exceptions").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= A4["width"]
    assert page.evaluate(BROKEN_WORDS) == []
    assert page.evaluate(BACKGROUND) == "rgb(255, 255, 255)"
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert len(names(page)) == 100


def test_the_chart_and_the_themes(page):
    media = page.locator("#namespaces tr", has_text="media")
    uncertain, blocked = (media.locator(f".{state}").bounding_box()["width"] for state in ("uncertain", "blocked"))
    assert 1.5 < blocked / uncertain <= 7 / 4
    light = page.evaluate(BACKGROUND)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(BACKGROUND) != light


def test_names_and_reasons_stay_text(opened):
    entry = exception("excepted", reason=MARKUP, approvedBy=MARKUP)
    items = (within(MARKUP, workload(name=name, **mounting(NFS))) for name in (MARKUP, "excepted"))
    page = opened(node("a"), *items, namespace(MARKUP, exceptions=[entry]))
    page.locator("#namespaces").get_by_role("link", name=MARKUP).click()
    assert names(page) == [f"{MARKUP}/{MARKUP}", f"{MARKUP}/excepted"]
    expect(page.locator("#exceptions")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0


def test_ten_thousand_workloads_are_drawn_a_page_at_a_time(opened):
    many = (within(f"team-{n % 200}", workload(name=f"w{n:05}", **mounting(NFS))) for n in range(10_000))
    page = opened(node("a"), *many)
    expect(page.get_by_role("status")).to_have_text("10,000 of 10,000 workloads match; the first 100 are shown.")
    assert page.evaluate("document.querySelectorAll('*').length") < 6000
    page.get_by_role("button", name="Show more").click()
    assert len(names(page)) == 200
    page.get_by_role("searchbox").fill("w09999")
    assert names(page) == ["team-199/w09999"]
