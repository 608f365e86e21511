"""A cost is whole, or every place that shows it says which part it lacks."""

from datetime import UTC, datetime

import msgspec
import pytest
from support.chat_server import Body, ChatServer, answer
from support.clock import shift_to
from support.suites import case, chat, run, write_suite

from nofluke.gate.metrics.repricing import repriced
from nofluke.gate.metrics.tally import moments_of
from nofluke.model.trial import Spent, Trial
from nofluke.model.usage import ListPrice
from nofluke.store.index import find_run

AGENT = """
    from nofluke import Reply

    def answer(text, context):
        return Reply("ok", cost_usd=0.5) if text == "priced" else "ok"

    def judge(prompt):
        return Reply("1", cost_usd=1.0)
"""
JUDGE = '[judge]\npython = "agent:judge"'
SETTINGS = '\n[settings]\ntone = "a"'
JUDGED = {"judge": {"rubric": "polite"}}
LACKS = "the target reported no cost in"


def said(project, *arguments):
    return " ".join(project.nofluke(*arguments).text.split())


def test_the_judges_bill_is_never_shown_as_the_whole(here):
    write_suite(here, [case("a", expect=JUDGED)], AGENT, top="repeats = 4", tables=JUDGE + SETTINGS)
    run(here, label="first")

    printed = said(here, "run", "--max-cost", "9", "--label", "second")

    assert f"at least $4.00, of which $4.00 for the judge: {LACKS} 4 trials" in printed
    assert f"--max-cost counted only the cost that is known: {LACKS}" in printed
    for command in (
        ("comment", "--print", "--always"),
        ("history",),
        ("compare", "first", "second"),
        ("advise",),
        ("sweep", "--try", "tone=a,b", "--repeats", "2"),
    ):
        printed = said(here, *command)
        assert "at least $" in printed, command
        assert LACKS in printed, command
    assert f"or more ({LACKS} earlier trials)" in printed
    here.nofluke("report", "second", "--html", "page.html", "--markdown", "page.md")
    assert f"{LACKS} 4 trials" in (here.path / "page.md").read_text()
    page = (here.path / "page.html").read_text()
    assert "Known part of the run" in page
    assert f"at least $4.00 ({LACKS} 4 trials)" in page


def test_a_whole_cost_and_a_suite_with_no_model_are_quiet(here):
    write_suite(here, [case("a", "priced")], AGENT, top="repeats = 2")
    printed = said(here, "run", "--max-cost", "9", "--verbose") + said(here, "history")
    assert "$1.00" in printed
    assert "at least $" not in printed
    assert "--max-cost" not in printed

    write_suite(here, [case("b")], AGENT)
    assert "cost" not in said(here, "run", "--verbose")
    assert find_run(None).summary.requests is None
    assert "--max-cost had no effect, since the target" in said(here, "run", "--max-cost", "9")


def rewrite_trials(folder, **fields):
    journal = folder / "trials.jsonl"
    trials = [msgspec.json.decode(line, type=Trial) for line in journal.read_text().splitlines()]
    lines = [msgspec.json.encode(msgspec.structs.replace(t, **fields)) + b"\n" for t in trials]
    journal.write_bytes(b"".join(lines))


def merged(project, **fields):
    """The summary of four trials with these fields, which reach it through two shards."""
    write_suite(project, [case(name) for name in "abcd"], top="repeats = 1")
    for index in "12":
        project.nofluke("run", "--shard", f"{index}/2", "--out", f"shards/{index}")
        rewrite_trials(project.path / "shards" / index, **fields)
    return project.nofluke("merge", "shards", "--json").json


def test_what_no_trial_can_claim_is_in_the_total_and_not_the_judges(here):
    summary = merged(
        here,
        **{"input_tokens": 10, "cost_usd": 1.0, "requests": 3, "gaps": ("unplaced", "no_tokens")},
        target_usage=Spent(requests=2),
        unattributed=Spent(100, 5, 0.5, 1),
    )

    totals = ("requests", "input_tokens", "output_tokens", "cost_usd", "judge_cost_usd")
    assert [summary[key] for key in totals] == [16, 440, 20, 6, 4]
    assert summary["cost_gaps"] == {"no_tokens": 4, "unplaced": 4}
    no_tokens, unplaced = summary["notes"]
    assert "include_usage" in no_tokens
    assert "copy_context" in unplaced
    assert "16 model requests" in said(here, "gate", "--verbose")


@pytest.mark.parametrize(
    ("fields", "requests", "gaps", "note"),
    [
        ({"requests": 1}, 4, {}, None),
        ({"requests": 1, "target_usage": Spent()}, None, {"no_cost": 4}, None),
        ({"requests": 1, "input_tokens": 9}, 4, {"no_cost": 4}, None),
        (
            {"requests": 1, "target_usage": Spent(9), "unattributed": Spent(requests=1)},
            None,
            {"no_cost": 4},
            None,
        ),
        ({"requests": 1, "input_tokens": 9, "unpriced": ("m",)}, 4, {}, None),
        ({"requests": 1, "gaps": ("judge_unseen",)}, None, {"judge_unseen": 4}, None),
        ({"requests": 1, "gaps": ("unreadable",)}, 4, {"unreadable": 4}, "could not read"),
        ({"requests": 1, "gaps": ("no_tools_offered",)}, 4, {}, "could not fail"),
    ],
)
def test_requests_gaps_and_notes(here, fields, requests, gaps, note):
    summary = merged(here, **fields)

    assert (summary["requests"], summary["cost_gaps"]) == (requests, gaps)
    assert [note in each for each in summary["notes"]] == ([True] if note else [])


def test_a_resume_counts_what_no_trial_can_claim_toward_the_cap(here):
    write_suite(here, [case("a")], top="repeats = 4\nconcurrency = 1")
    folder = run(here, max_trials=1).folder
    rewrite_trials(folder, gaps=("unplaced",), unattributed=Spent(cost_usd=2.0, requests=3))

    assert "stopped at --max-cost" in said(here, "run", "--resume", str(folder), "--max-cost", "1")
    here.nofluke("run", "--resume", str(folder))

    summary = find_run(None).summary
    assert (summary.trials, summary.requests, summary.cost_usd) == (4, 3, 2)
    assert sum("copy_context" in note for note in summary.notes) == 1


@pytest.mark.parametrize("baseline", [(), ("--baseline", "first")])
def test_a_new_list_price_neither_crosses_a_limit_nor_hides_a_rise(here, baseline):
    """The price of gemini-3.6-flash doubles on the first day of 2027."""
    reply = {}

    def on(year, month, *arguments, times=1, model="gemini-3.6-flash"):
        usage = {"prompt_tokens": 900 * times, "completion_tokens": 70 * times}
        reply.update(model=model, usage=usage)
        moment = datetime(year, month, 15, tzinfo=UTC)
        return here.nofluke(*arguments, "--json", env=shift_to(moment))

    with ChatServer(lambda request: Body(answer(request.path, "ok") | reply)) as server:
        cases, limit = [case(name) for name in "abcdef"], '[gate.limits]\ncost_usd = "+25%"'
        write_suite(here, cases, target=chat(server), tables=limit)
        before = on(2026, 12, "run", "--label", "first").json
        on(2026, 12, "accept")

        after = on(2027, 1, "run", *baseline).json
        assert after["cost_usd"] == pytest.approx(2 * before["cost_usd"])
        cost = after["metrics"]["cost_usd"]
        assert (after["verdict"], cost["baseline"]) == ("pass", pytest.approx(cost["now"]))

        tripled = on(2027, 2, "run", *baseline, times=3).json["metrics"]["cost_usd"]
        assert (tripled["crossed"], tripled["baseline"]) == (True, pytest.approx(cost["now"]))
        assert "past the limit" in on(2027, 2, "accept").text
        assert on(2027, 3, "run", *baseline, model="claude-opus-4-6").code == 1


def test_a_red_on_the_default_branch_outlasts_a_new_list_price(
    here,
):
    tokens = 1000
    here.git("init", "-b", "main")

    def respond(request):
        usage = {"prompt_tokens": tokens, "completion_tokens": 10}
        return Body(answer(request.path, "1") | {"model": request.body["model"], "usage": usage})

    def on(year, month):
        here.write("note.txt", f"{year}-{month}")
        here.commit()
        moment = datetime(year, month, 15, tzinfo=UTC)
        return here.nofluke("run", "--json", env=shift_to(moment)).json

    with ChatServer(respond) as server:
        target = chat(server).replace('"m"', '"gemini-3.6-flash"')
        tables = f'[gate.limits]\ncost_usd = "+25%"\n[judge]\n{chat(server)}'
        cases = [case(name, expect=JUDGED) for name in "abcdef"]
        write_suite(here, cases, target=target, tables=tables.replace('"m"', '"gpt-4o"'))
        assert [*on(2026, 11)["list_prices"]] == ["gemini-3.6-flash"]
        tokens = 1500
        assert on(2026, 12)["metrics"]["cost_usd"]["crossed"]
        assert on(2027, 1)["metrics"]["cost_usd"]["crossed"]
        tokens = 1000
        assert on(2027, 2)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("then", "now", "cost"),
    [
        ({"a": (1, 1, 10)}, {"a": (1, 1, 20)}, 3),
        ({"a": (1, 1, 10)}, {"a": (0.5, 0.5, 5)}, 1),
        ({"a": (1, 0, 10)}, {"a": (1, 1, 10)}, 4),
        ({"a": (1, 1, 10), "b": (1, 1, 1)}, {"a": (0.5, 0.5, 5)}, 2),
        ({"a": (1, 1, 10)}, {"b": (9, 9, 90)}, 2),
        ({}, {"a": (9, 9, 90)}, 2),
        ({"a": (1, 1, 10)}, {"a": (0, 0, 0)}, 0),
        ({"a": (0, 0, 0)}, {"a": (1, 1, 10)}, None),
    ],
)
def test_an_earlier_cost_is_restated_by_its_own_tokens(then, now, cost):
    figures = {"cost_usd": 2, "input_tokens": 100, "output_tokens": 10}
    table = {metric: {"case": moments_of(metric, value)} for metric, value in figures.items()}
    prices = ({model: ListPrice(*each) for model, each in side.items()} for side in (then, now))

    restated = repriced(table, *prices)["cost_usd"].get("case")

    assert (restated and restated.mean) == cost
