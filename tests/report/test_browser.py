"""The HTML report in headless Chromium, and with `tab` in Firefox too. Each test also checks the
console, and with `show` the network."""

import dataclasses
import re
import shlex
from contextlib import nullcontext
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from support.browsers import ChromiumTab, firefox_tab
from support.case_runs import ARABIC, ASKED, debugged_runs, hostile_runs
from support.page_runs import LONG, dearer_runs, measured_runs, refused_runs, replayed_run
from support.stored_runs import NASTY, start, store
from support.suites import case, write_suite
from support.tools import need

from nofluke.commands.report import open_report
from nofluke.commands.sweep import start_sweep
from nofluke.formats.escape import visible, visible_lines
from nofluke.lifecycle.options import RunOptions
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import Reason
from nofluke.model.trial import Trial
from nofluke.report.html import html_report
from scripts.report_picture import OFFLINE
from scripts.simulated_runs import Simulation


@pytest.fixture(scope="module")
def browser():
    chromium = need("chromium")
    with sync_playwright() as playwright:
        flags = [*OFFLINE, "--renderer-process-limit=1", "--disable-site-isolation-trials"]
        started = playwright.chromium.launch(executable_path=chromium, args=flags, timeout=180_000)
        window = started.new_context()
        window.new_page()  # This keeps the window open: a new one costs far more than a tab.
        yield window


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request, browser, tmp_path_factory):
    if request.param == "chromium":
        yield ChromiumTab(browser.new_page())
    else:
        with firefox_tab(need("firefox-esr"), tmp_path_factory.mktemp("profile")) as opened:
            yield opened


@pytest.fixture
def show(browser, tmp_path):
    file, page = tmp_path / "page.html", browser.new_page()
    page.set_default_timeout(120_000)
    said, requests = [], []
    page.on("console", lambda message: said.append(message.text))
    page.on("pageerror", lambda error: said.append(error.message))
    page.on("request", lambda request: requests.append(request.url))

    def opened(view=None, **options):
        written(tmp_path, view or open_report(None, None), **options)
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert (said, requests) == ([], [file.as_uri()])


def listed(page):
    return page.locator(".case .id").all_text_contents()


def test_filtering_and_drill_down(regressed, show):
    page = show(open_report(None, "day-5"))
    assert page.inner_text("h1") == "B is worse ✕ FAIL demo"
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
    assert page.locator(".trial .outcome").all_text_contents() == ["failed"] * 8 + ["passed"] * 12
    first = page.inner_text(".trial[open]")
    assert "expected the right answer" in first
    assert "5-7 days" in first

    page.fill("#search", "5-7")
    assert listed(page) == ["refund", "fees"]


def test_by_keyboard_alone(regressed, show):
    page = show()
    page.keyboard.press("/")
    page.keyboard.type("tone")
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator(":focus").get_attribute("aria-expanded") == "true"
    assert "Last 6 runs on main: borderline, 30 of 60 passed (95%" in page.inner_text(".detail")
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
    cost = "Known part of the run's cost"  # The trials that ended in an error gave none.
    captions = ["Pass rate, with its 95% interval", "Retries", cost, "Judge score"]
    assert page.locator("#trend figcaption").all_text_contents() == captions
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
    assert page.inner_text(".trial:not(details)") == "failed trial 1"


def test_what_is_cut_is_said_and_a_failure_is_not_cut(here, show):
    store(1, {"long": "P" * 249 + "F"})
    page = show()
    page.click(".case button")
    text = page.inner_text(".detail")
    assert "failed trial 250" in text
    assert "50 more trials are not listed" in text


def written(folder, view, **options):
    (folder / "page.html").write_text(html_report(view, **options), "utf-8")
    return (folder / "page.html").as_uri()


def test_a_case_is_debugged_on_the_page(here, tab):
    debugged_runs()
    tab.resize(1200)
    tab.open(url := written(here.path, open_report("new", "old")))
    assert tab.texts("#scores tbody th") == ["tone Can you help?"]
    tab.click('#comparison [href="#case=refund"]')
    assert tab.js("location.hash") == "#case=refund"
    assert tab.texts(".input pre, .expected pre") == [ASKED, 'must_contain: ["10 days"]']
    assert tab.texts(".group > b") == ["7 \xd7", "3 \xd7", "10 \xd7"]
    assert "5-7 days" in tab.texts(".what")[0]
    assert tab.texts(".contrast h4") == [
        "They part at step 2",
        "Their answers",
        "What the checks found",
    ]
    assert tab.texts(".heads b") == ["Trial 1 failed in this run", "Trial 1 passed in run old"]
    assert tab.texts(".side.fail mark") == ["delivery", "5-7", "5-7"]
    assert tab.texts(".side.pass mark") == ["refunds", "10", "10"]
    assert tab.texts(".trial[open] dt") == ["1. user", "2. tool", "Output", "Failed check"]

    def found(query):
        tab.enter("#search", query)
        return tab.texts(".case .id")

    assert found("how LONG does") == found("input:refund") == found("tag:policy") == ["refund"]
    assert found('"days refund"') == found("only-expected") == found("search_policy") == []
    assert found("days refund") == ["refund"]
    assert found("in the middle") == ["long"]
    assert tab.texts(".snippet mark") == ["in the middle"]
    tab.click(".case button")
    tab.enter("#status", "regressed")
    tab.reload()
    assert tab.each("#search, #status", "it.value") == ["in the middle", "regressed"]
    assert tab.each(".side pre", "it.clientHeight < 400 && it.scrollHeight > 4000") == [True] * 2
    for _ in range(3):
        tab.back()
    assert tab.each("#search, #status", "it.value") == ["", ""]
    assert tab.texts('[aria-expanded="true"] .id') == ["refund"]

    tab.open(url + "#case=arabic&case=tone&status=no-such-status")
    tab.reload()
    assert tab.texts(".input pre")[0] == ARABIC
    assert tab.each(".input pre", "getComputedStyle(it).direction") == ["rtl", "ltr"]
    assert tab.texts(".side mark")[-2:] == ["No", "Gladly"]
    assert "`" not in tab.js("document.querySelector('main').innerText")
    tab.resize(360)
    assert tab.js("document.documentElement.scrollWidth") <= 360
    assert not any(
        tab.each("#comparison .scroll, #regressions .scroll", "it.scrollWidth > it.clientWidth")
    )
    assert tab.errors == []


def test_text_stays_text_in_inputs_steps_answers_metrics_and_the_url(here, tab):
    hostile_runs()
    tab.open(url := written(here.path, open_report(None, "run-1")))
    tab.click(".case button")
    assert len(tab.texts(".detail")) == len(NASTY)
    shown = tab.js("document.querySelector('#rows').textContent")
    assert all(visible_lines(text) in shown for text in NASTY)
    assert NASTY[0] in tab.texts(".multiples figcaption")
    tab.open(f"{url}#{urlencode({'q': 'output:' + NASTY[1], 'case': NASTY[1]})}")
    tab.reload()
    assert tab.texts('[aria-expanded="true"] .id, .snippet mark') == [NASTY[1]] * 2
    assert tab.js("[window.hacked ?? null, document.images.length, document.scripts.length]") == [
        None,
        0,
        3,
    ]
    assert tab.errors == []


def test_a_page_that_is_short_of_room_says_what_it_left_out(here, show):
    debugged_runs()
    view = open_report("new", None)
    assert 'id="left-out"' not in html_report(view)
    page = show(view, room=12_000)
    assert "leaves out the middle of long inputs and outputs in 1 case" in page.inner_text(
        "#left-out"
    )
    page.click('.case:has-text("long") button')
    assert "characters left out" in page.inner_text(".trial[open]")
    assert "nofluke show long run-2 --all" in page.inner_text(".detail")


def text_of(tab, selector):
    return " ".join(tab.each(selector, "it.innerText"))


def fits_a_phone(tab):
    tab.resize(390)
    fits = tab.js("document.documentElement.scrollWidth") <= 390
    fits &= not any(tab.each(".scroll", "it.offsetWidth && it.scrollWidth > it.clientWidth"))
    tab.resize(1200)
    return fits


def test_two_measured_runs_are_compared_and_a_case_is_linked_to(here, tab):
    measured_runs()
    tab.resize(1200)
    tab.open((url := written(here.path, open_report("new", "old"))) + "#case=rose")
    assert tab.texts("h1") == ["No clear difference demo"]
    assert "Prompts that differ\nsystem.md" in text_of(tab, "header").replace("\t", "\n")
    assert not re.search("UNTRUSTED|Last run", text_of(tab, "main"))
    assert tab.texts(".case:has([aria-expanded=true]) .figure") == [
        "passed 6 of 10",
        "passed 10 of 10",
    ]
    assert tab.texts(".heads b") == ["Trial 1 passed in this run", "Trial 7 failed in run old"]
    assert (tab.texts(".side.pass mark"), tab.texts(".side.fail mark")) == (["10"], ["5-7"])
    assert "5-7 days" in tab.texts(".what")[1]
    assert LONG.format("5-7") in tab.texts(".trial pre")
    assert fits_a_phone(tab)

    def found(query):
        tab.enter("#search", query)
        return tab.texts(".case .id")

    assert found("refund late") == found("late refund") == ["-dash", ARABIC]
    found("")
    for name in ("-dash", ARABIC):
        tab.js(
            f"[...document.querySelectorAll('.id')].find((e) => e.textContent == {name!r}).click()"
        )
    assert tab.js("[...new URLSearchParams(location.hash.slice(1)).getAll('case')]") == [ARABIC]
    assert tab.each(".permalink", "it.hash")[:2] == ["#case=rose", "#case=-dash"]
    assert list(map(shlex.split, tab.texts(".command")[1:])) == [
        ["nofluke", "show", "--all", "--", "-dash", "run-2"],
        ["nofluke", "show", ARABIC, "run-2", "--all"],
    ]
    assert tab.texts(".command bdi")[-1] == f"'{ARABIC}'"
    tab.reload()
    assert tab.texts('[aria-expanded="true"] .id') == [ARABIC]
    tab.open(url + "#case=gone")
    tab.reload()
    assert text_of(tab, "#unknown") == 'This page has no case "gone".'
    assert tab.errors == []


def test_a_shared_error_leads_a_first_screen_in_plain_words(here, tab):
    refused_runs()
    tab.open(written(here.path, view := open_report(None, None)))
    header = text_of(tab, "header")
    assert "32 trials of 8 cases ended in this" in header and "HTTP 400: unknown field" in header
    assert "Fix what causes ResponseError" in header and "case-0 Question 0?" in header
    assert not re.search(r"accept|other settings|no_baseline|pass\^k", text_of(tab, "main"))
    assert tab.texts("#by-tag tbody th, #by-tag span") == ["late", "0%", "early", "50%"]
    assert tab.texts("#by-check tbody th, #by-check span") == ["equals", "100%"]
    tab.enter("#search", "unknown field")
    assert len(tab.texts(".case")) == 8 and tab.texts(".snippet")[0].startswith("error: ")
    assert fits_a_phone(tab)

    why = Reason("incomplete", "The run stopped before case-9 could be decided.", ("case-9",))
    metrics = {"score": MetricChange(0.9, 0.5, conclusion="lower")}
    run = replace(view.run, reasons=(why,), metrics=metrics)
    tab.open(written(here.path, dataclasses.replace(view, run=run)) + "#q=case-9")
    tab.reload()
    assert tab.texts(".case .status")[0] == "undecided"
    assert tab.texts(".case .why") == [why.message]
    assert "Judge score" in tab.texts("#figures dt")
    assert tab.texts("#metrics tbody th") == ["score of the compared trials"]
    assert tab.errors == []


def test_the_cases_that_got_dearer_are_named(here, tab):
    dearer_runs()
    tab.open(written(here.path, open_report(None, None)))
    assert "At 0000003" in tab.texts(".moved p")[0]
    assert sorted(tab.texts(".moved a")) == ["case-4", "case-9"]
    assert all(re.fullmatch(r"\$0\.0\d+ → \$0\.0[34]\d*", text) for text in tab.texts(".moved b"))
    assert tab.texts("#heat th.figure") == ["This run", "Cost a trial", "Time a trial"]
    assert tab.texts(".case:nth-child(5) .figure")[2] == "2 s"
    assert tab.texts(".rate figcaption") == ["Pass rate, with its 95% interval minimum 100%"]
    assert tab.texts(".rate svg text") == ["100%", "85%", "70%"]
    assert fits_a_phone(tab)


def test_the_page_says_what_changed_and_marks_what_was_replayed(here, tab):
    replayed_run()
    tab.open(written(here.path, open_report(None, None)) + "#case=parsed&case=prompted")
    assert tab.texts("#what-changed") == [
        "1 case sends the same requests as before and was replayed. 2 changed."
    ]
    assert "4 of 6 trials replayed" in tab.texts("#figures dd")[0]
    assert tab.texts(".diff del, .diff ins, .diff mark") == [
        *("-Be kind.", "kind", "+Be curt.", "curt")
    ]
    assert tab.texts(".heads b")[:2] == [
        "This change failed",
        "On the same replies, the base commit passed",
    ]
    assert tab.texts(".side mark")[:2] == ["ten", "10"]
    assert tab.texts(".case:last-child .figure") == ["passed 2 of 2, replayed", "$0.01 (replayed)"]
    assert fits_a_phone(tab)


SWEPT = f"""
import nofluke
def answer(text, context):
    is_sloppy = context.settings["style"] != "plain" and text == "hard"
    days = "5-7" if is_sloppy else "10"
    step = {{"kind": "tool", "name": "look_up", "arguments": {{}}, "text": days}}
    return nofluke.Reply({LONG!r}.format(days), steps=[step], cost_usd=0.002 if is_sloppy else 0.01)
def judge(prompt):
    return '{{"score": 0, "reason": "Too soon."}}' if "5-7" in str(prompt) else '{{"score": 1}}'
"""


def test_a_sweep_shows_a_case_as_the_report_does(here, tab):
    expect = {"judge": "It is right.", "must_contain": ["10 days"]}
    cases = [
        case("easy", "easy", expect),
        case("hard", "hard", expect),
        case(NASTY[0], NASTY[1], expect),
    ]
    write_suite(here, cases, SWEPT, tables='[judge]\npython = "agent:judge"')
    file, options = here.path / "page.html", RunOptions(repeats=2)
    tries = ["style=plain,<img src=x>"]
    start_sweep(here.path, tries, options, lambda text: nullcontext(lambda rows: None), file)
    tab.open(file.as_uri())
    assert tab.texts(".case .id") == ["hard", "easy", NASTY[0]]
    cheap, best = tab.each(
        "#plot circle", "[it.getBoundingClientRect().x, it.getBoundingClientRect().y]"
    )
    assert cheap[0] < best[0] and cheap[1] > best[1]
    tab.enter("#status", "variants disagree")
    tab.click(".case button")
    assert tab.texts(".case .figure") == ["2 of 2, score 1.00", "0 of 2, score 0.00"]
    assert tab.texts(".contrast h4")[:2] == ["They part at step 1", "Their answers"]
    assert tab.texts(".side.fail mark") == ["5-7", "5-7"]
    assert LONG.format("5-7") in tab.texts(".side.fail pre")
    assert "Too soon." in tab.texts(".side.fail pre")[-1]
    assert fits_a_phone(tab)
    assert tab.js("[window.hacked ?? null, document.images.length]") == [None, 0]
    assert tab.errors == []
