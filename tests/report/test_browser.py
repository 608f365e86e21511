"""The HTML report in headless Chromium. Every test also checks the console and the network."""

import re

import pytest
from playwright.sync_api import sync_playwright
from support.stored_runs import NASTY, start, store
from support.tools import need

from nofluke.api.history.reporting import open_report, render
from nofluke.formats.escape import visible
from nofluke.model.trial import Trial
from scripts.report_picture import OFFLINE
from scripts.simulated_runs import Simulation


@pytest.fixture(scope="module")
def browser():
    chromium = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE, timeout=180_000)


@pytest.fixture
def show(browser, tmp_path):
    file, page = tmp_path / "report.html", browser.new_page()
    page.set_default_timeout(120_000)
    said, requests = [], []
    page.on("console", lambda message: said.append(message.text))
    page.on("pageerror", lambda error: said.append(error.message))
    page.on("request", lambda request: requests.append(request.url))

    def opened(view=None):
        file.write_bytes(render(view or open_report(None, None), "html"))
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert (said, requests) == ([], [file.as_uri()])


def listed(page):
    return page.locator(".case .id").all_text_contents()


def test_filtering_and_drill_down(regressed, show):
    page = show(open_report(None, "day-5"))
    assert page.inner_text("h1") == "✕ FAIL demo"
    assert listed(page) == ["refund", "tone", "fees", "hours"]
    assert "billing-team\t10 days" in page.inner_text("#quarantine")
    assert "refund\t10/10\t2/10\t-80.0" in page.inner_text("#comparison")

    page.select_option("#group", "billing")
    assert listed(page) == ["refund", "fees"]
    page.select_option("#status", "quarantined")
    assert listed(page) == ["fees"]
    page.fill("#search", "POLICY")
    assert page.inner_text("#count") == "No case matches"
    page.select_option("#status", "")
    assert listed(page) == ["refund"]
    cells = page.locator(".case .cell").evaluate_all("cells => cells.map(cell => cell.className)")
    assert cells == ["cell"] * 6 + ["cell failed"]

    page.click(".case button")
    assert page.locator(".trial .outcome").all_text_contents() == ["fail"] * 8 + ["pass"] * 2
    first = page.inner_text(".trial[open]")
    assert "expected: the right answer" in first
    assert "5-7 days" in first

    page.fill("#search", "5-7")
    assert listed(page) == []
    page.check("#in-outputs")
    assert listed(page) == ["refund", "fees"]


def test_by_keyboard_alone(regressed, show):
    page = show()
    page.keyboard.press("/")
    page.keyboard.type("tone")
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator(":focus").get_attribute("aria-expanded") == "true"
    assert "Last 6 runs on main: borderline, 30 of 60 passed." in page.inner_text(".detail")
    page.keyboard.press("Space")
    assert page.locator(".detail").count() == 0
    page.press("#regressions a", "Enter")
    assert page.inner_text(":focus .id") == "refund"
    assert "5-7 days" in page.inner_text(".detail")


def test_text_stays_text(nasty, show):
    page = show(nasty)
    assert sorted(listed(page)) == sorted(map(visible, NASTY))
    page.locator(".case button").evaluate_all("buttons => buttons.forEach(b => b.click())")
    assert " ".join(NASTY[:3]) in page.locator(".trial pre").all_text_contents()
    assert all(visible(note) in page.text_content("#reasons") for note in NASTY)
    assert (page.evaluate("window.hacked"), page.locator("img").count()) == (None, 0)
    assert page.locator("script").count() == 3
    page.select_option("#group", visible(NASTY[2]))
    assert listed(page) == [NASTY[2]]


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    r, g, b = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts)
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05


def test_the_charts_in_light_and_dark_and_on_a_phone(here, show):
    suite = Simulation(cases=45)
    for errors in (0, 0.2, 0):
        suite.run(errors=errors, bar=0)
    page = show()
    captions = ["Pass rate, with its 95% interval", "Retries", "Cost", "Judge score"]
    assert page.locator("figcaption").all_text_contents() == captions
    assert page.locator(".rate .band").count() == page.locator(".rate .untrusted").count() == 1

    def colour(name):
        probe = "name => (document.head.style.color = `var(--${name})`, "
        return luminance(page.evaluate(probe + "getComputedStyle(document.head).color)", name))

    pairs = [(ink, "card") for ink in ("ink", "quiet", "pass", "fail", "untrusted", "accent")]
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert (colour("card") > 0.5) == (scheme == "light")
        for pair in [*pairs, ("fail", "passed")]:
            low, high = sorted(map(colour, pair))
            assert high / low >= 4.5, (scheme, pair)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_5000_cases_are_drawn_a_page_at_a_time_and_all_searched(here, show):
    store(1, {f"case-{number}": "P" for number in range(5000)})
    page = show()
    assert (len(listed(page)), page.inner_text("#count")) == (100, "5,000 of 5,000 cases")
    page.click("#more")
    assert (len(listed(page)), page.inner_text(":focus .id")) == (200, "case-100")
    page.fill("#search", "case-4999")
    page.click(".case button")
    assert "the model's words" in page.inner_text(".detail")


def test_a_trial_with_nothing_to_show_does_not_open(here, show):
    recording = start(1, {"imported": "F"})
    recording.add(Trial("imported", 1, "fail"))
    recording.finish()
    page = show()
    page.click(".case button")
    assert page.inner_text(".trial:not(details)") == "fail planned trial 1"


def test_what_is_cut_is_said_and_a_failure_is_not_cut(here, show):
    store(1, {"long": "P" * 249 + "F"}, output="x" * 20_001)
    page = show()
    page.click(".case button")
    text = page.inner_text(".detail")
    assert "fail planned trial 250" in text
    assert "(1 more characters)" in text
    assert "50 more trials are in trials.jsonl" in text
