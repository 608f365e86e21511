import pytest
from support.chat_server import ChatServer, Status
from support.suites import case, chat, run, write_suite

RUDE = {"judge": {"rubric": "is rude", "negate": True}}


def judged(project, server, cases, judge="", **options):
    prices = "prices = { input = 1000, output = 0 }"
    write_suite(project, cases, tables=f"[judge]\n{chat(server, more=prices)}\n{judge}", **options)


@pytest.mark.parametrize(("judge", "outcomes"), [("", "PPP"), ("blocking = true", "FFF")])
def test_a_low_score_is_stored_and_blocks_only_if_the_suite_opts_in(project, judge, outcomes):
    with ChatServer(
        lambda request: 'Here: ```json\n{"reason": "curt", "score": 0.25}\n```'
    ) as server:
        judged(project, server, [case("a", expect={"judge": "is polite"})], judge)
        summary = run(project).summary

    assert summary["cases"]["a"]["outcomes"] == outcomes
    assert summary["score"] == {"mean": 0.25, "scored": 3, "of": 3}
    assert summary["cost_usd"] == pytest.approx(0.3)
    assert any("cannot fail" in note for note in summary["notes"]) == (not judge)


@pytest.mark.parametrize("judge", ["", "blocking = true"])
@pytest.mark.parametrize(
    "reply",
    [
        Status(400),
        "{}",
        "I'm sorry, I can't grade that.",
        '{"score": 7}',
        '{"score": NaN}',
        '{"score": false}',
        'The output says {"score": 0}, but I say {"score": 1}',
    ],
)
def test_a_judge_that_gives_no_score_is_an_error_and_never_a_zero(project, reply, judge):
    with ChatServer(lambda request: reply) as server:
        judged(project, server, [case("a", expect=RUDE)], judge)
        ran = run(project)

    assert (ran.code, ran.counts("a")) == (3, (0, 0, 3))
    assert ran.summary["score"] == {"mean": None, "scored": 0, "of": 3}


def test_a_judge_outage_does_not_turn_a_negated_check_green(project):
    with ChatServer(lambda request: Status(503)) as server:
        judged(project, server, [case("a", expect=RUDE, side_effects=True)], "blocking = true")
        done = project.nofluke("run", "--json")

    assert (done.code, done.json["cases"]["a"]["passes"]) == (3, 0)
    assert done.json["retries"]["by_class"] == {"server_error": 6}


def test_a_judge_that_runs_out_of_quota_shows_how_many_were_scored(project):
    quota = Status(429, {"error": {"code": "insufficient_quota"}})
    with ChatServer(lambda request: "0" if request.nth == 1 else quota) as server:
        cases = [case(name, expect=RUDE) for name in "abcd"]
        judged(project, server, cases, top="concurrency = 1\nrepeats = 1")
        done = project.nofluke("run")

    assert (done.code, "1.00 (1 of 4 scored)" in done.text) == (3, True)


def test_a_repeated_judge_shows_its_disagreement_and_self_judging_is_warned_of(project):
    def script(request):
        if "Rubric" not in request.prompt:
            return request.prompt
        return "0.9" if "clear" in request.prompt or request.nth == 1 else "0.2"

    with ChatServer(script) as server:
        cases = [case(name, name, {"judge": "is good"}) for name in ("clear", "murky")]
        judged(project, server, cases, "repeats = 2", target=chat(server))
        summary = run(project, repeats=1).summary

    assert summary["score"]["disagreement"] == 0.5
    assert "the judge is the model under test" in summary["notes"][0]


def test_the_oracle_names_what_cannot_pass_and_writes_a_pin(project):
    project.write("fixed/done.txt", "")
    cases = [
        case("answerable", reference="ok"),
        case("mislabelled", reference="no"),
        case("solved", expect={"command": "test -f done.txt"}, solution="fixed"),
        case("needs-a-gpu", expect={"command": "no-such-program"}, solution="fixed"),
        case("unproven"),
    ]
    write_suite(project, cases, "def answer(text):\n    raise SystemError")
    unpinned = run(project).summary["fingerprint"]["cases"]

    done = project.nofluke("run", "--oracle", "--write-pin", "runnable.txt")

    assert done.code == 1
    assert "Cannot pass here: mislabelled, needs-a-gpu" in done.text
    assert (project.path / "runnable.txt").read_text() == "answerable\nsolved\nunproven\n"
    write_suite(project, cases, top='pin = "runnable.txt"')
    pinned = run(project).summary
    assert list(pinned["cases"]) == ["answerable", "solved", "unproven"]
    assert (pinned["fingerprint"]["cases"] == unpinned, pinned["partial"]) == (False, False)
