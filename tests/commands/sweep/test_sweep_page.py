"""A sweep's page in headless Chromium."""

from contextlib import nullcontext

from playwright.sync_api import sync_playwright
from support.stored_runs import NASTY
from support.suites import case, write_suite
from support.tools import need

from nofluke.commands.sweep import start_sweep
from nofluke.lifecycle.options import RunOptions
from scripts.report_picture import OFFLINE

HOSTILE = '</pre><img src="http://127.0.0.1:9/x"><script>document.title = "ran"</script>'
AGENT = """
import nofluke
def answer(text, context):
    is_sloppy = context.settings["style"] != "plain" and text == "hard"
    said = f"The answer is {'no' if is_sloppy else 'ok'} for {text}"
    return nofluke.Reply(said, cost_usd=0.01 if context.settings["style"] == "plain" else 0.002)
"""


def test_outputs_stand_side_by_side_and_the_filter_keeps_disagreements(here):
    chromium, file = need("chromium"), here.path / "page.html"
    cases = [case("easy"), case("hard", "hard"), case(HOSTILE, " ".join([HOSTILE, *NASTY[:3]]))]
    write_suite(here, cases, AGENT)
    tries, options = [f"style=plain,'{HOSTILE}'"], RunOptions(repeats=2)
    start_sweep(here.path, tries, options, lambda text: nullcontext(lambda rows: None), file)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=OFFLINE, timeout=180_000
        )
        page, said, requests = browser.new_page(), [], []
        page.set_default_timeout(120_000)
        page.on("console", lambda message: said.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        assert page.locator(".id:visible").all_text_contents() == ["hard", "easy", HOSTILE]
        page.check("#disagree")
        assert page.locator(".id:visible").all_text_contents() == ["hard"]
        outputs = page.locator(".text:visible").all_text_contents()
        assert outputs == ["The answer is ok for hard", "The answer is no for hard"]
        assert page.locator("mark:visible").all_text_contents() == ["no"]
        cheap, best = (point.bounding_box() for point in page.locator("#plot circle").all())
        assert cheap["x"] < best["x"] and cheap["y"] > best["y"]
        assert page.locator("img, script").count() == 0
        assert (said, requests) == ([], [file.as_uri()])
