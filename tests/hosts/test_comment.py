"""The right comment stands at the end, on both hosts."""

import json
import re
import threading
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from support.comment_server import TOKEN, serving
from support.suites import case, write_suite

from nofluke.commands.comment import CommentOptions, comment
from nofluke.hosts.rest import Clock
from nofluke.model.summary import Ci, Reason, Regression, Summary, planned_case
from nofluke.report.comment import comment_text

MINUTES = count()


@pytest.fixture(params=["github", "gitlab"])
def server(request, monkeypatch, tmp_path):
    with serving(request.param) as server:
        event = tmp_path / "event.json"
        event.write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": "a" * 40}}}))
        for name, value in (server.variables() | {"GITHUB_EVENT_PATH": str(event)}).items():
            monkeypatch.setenv(name, value)
        yield server


def run(verdict="fail", pipeline=1, attempt=1, **fields):
    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=next(MINUTES))
    fields = {"suite": "support", "ci": Ci(str(pipeline), attempt, 7)} | fields
    return Summary(run_id="run", started_at=started, verdict=verdict, **fields)


def post(summary, meanwhile=lambda seconds: None, **options):
    async def sleep(seconds):
        meanwhile(seconds)

    (posted,) = comment([summary], CommentOptions(clock=Clock(sleep=sleep), **options), print)
    return posted


def titles(server):
    return [body.splitlines()[1].partition("Evals ")[2] for body in server.ours]


def once(server, wanted, act):
    """Runs `act` just before the first request with that method is served."""

    def interfere(method, path):
        if method == wanted:
            server.interfere = lambda method, path: None
            return act()
        return None

    server.interfere = interfere


def test_green_says_nothing_until_there_is_a_red_to_correct(server):
    assert (post(run("pass")).action, server.ours) == ("skipped", [])
    red, green = post(run("fail", 2)), post(run("pass", 3))
    assert (red.action, green.action) == ("created", "updated")
    assert red.url == green.url and red.url.endswith("100")
    assert post(run("pass", suite="other"), always=True).action == "created"
    assert titles(server) == ["passed: support", "passed: other"]


@pytest.mark.parametrize("field", ["outside_changes", "fails_on_both"])
def test_a_green_run_that_let_a_failure_through_says_so_in_the_open(server, field):
    excuses = tuple(f"{name} fails on the base commit too." for name in "abcd")
    warnings = ("One.", "Two.", "Three.", *excuses)
    green = run("pass", warnings=warnings, excuses=excuses, **{field: tuple("abcde")})
    assert post(green).action == "created"
    in_the_open = server.ours[0].partition("<details>")[0]
    assert all(text in in_the_open for text in excuses) and ":** e f" in in_the_open


def test_so_does_one_whose_excuse_names_no_case(server):
    warnings = ("A.", "B.", "C.", "It fell.")
    assert post(run("pass", warnings=warnings, excuses=warnings[3:])).action == "created"
    assert "It fell." in server.ours[0].partition("<details>")[0]


def test_ours_is_found_among_pages_and_planted_copies(server):
    post(run())
    (body,) = server.ours
    server.comments.clear()
    planted = [server.add(re.sub(r" 1 1 ", " 999 1 ", body), "visitor") for _ in range(130)]
    server.add(f"Another workflow quotes:\n{body}", server.author)
    server.add(body, server.author)
    planted += [server.add(body, "helper[bot]") for _ in range(130)]
    before = [row["body"] for row in planted]

    assert post(run("pass", 2)).action == "updated"
    assert ["Evals passed" in body for body in server.ours] == [False, True]
    assert [server.comments[row["id"]]["body"] for row in planted] == before


def test_suites_and_matrix_jobs_keep_their_own(server):
    for verdict in ("fail", "untrusted"):
        post(run(verdict))
        post(run(verdict, suite_dir="other"))
        post(run(verdict, config={"run": {"set": {"model": "small"}}}))
        post(run(verdict), job="python 3.13")
    post(run("pass", 2))
    others = [f"could not be judged: support{which}" for which in ("", " (model=small)", "")]
    assert titles(server) == ["passed: support", *others]


def test_an_older_job_that_ends_last_changes_nothing(server):
    post(run("fail", 10, attempt=2))
    assert post(run("pass", 9, attempt=3)).action == post(run("pass", 10)).action == "skipped"
    assert titles(server) == ["failed: support"]


def test_a_red_for_a_replaced_commit_is_not_posted(server):
    server.head = "b" * 40  # whose job passed, and so left no comment
    assert (post(run()).action, server.ours) == ("skipped", [])
    server.head = "a" * 40
    assert post(run()).action == "created"


@pytest.mark.parametrize("slow", [1, 2])
@pytest.mark.parametrize("may_delete", [True, False])
def test_two_jobs_that_both_create_leave_the_newer_text(server, slow, may_delete):
    jobs = {1: run("untrusted", 1), 2: run("fail", 2)}

    def the_other_job():
        post(jobs[3 - slow])
        if not may_delete:
            once(server, "DELETE", lambda: (403, {}, {}))

    once(server, "POST", the_other_job)
    assert post(jobs[slow]).url.endswith("100")
    assert "Evals failed" in server.ours[0]
    assert server.ours[1:] == (
        [] if may_delete else ["This result has moved to an earlier comment."]
    )


def test_an_older_write_that_lands_just_after_ours_is_put_right(server):
    post(run("fail", 1))
    has_read, may_write = threading.Event(), threading.Event()
    once(
        server,
        "PATCH" if server.is_github else "PUT",
        lambda: (has_read.set(), may_write.wait(60))[0],
    )
    older = threading.Thread(target=post, args=(run("untrusted", 2),))
    older.start()
    assert has_read.wait(60)

    post(run("pass", 3), lambda seconds: (may_write.set(), older.join()))

    assert titles(server) == ["passed: support"]


@pytest.mark.parametrize("is_answered", [True, False])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_green_that_lands_after_the_next_commits_job_has_ended_is_taken_back(
    server, monkeypatch, is_first, is_answered
):
    if not is_first:
        post(run("fail", 1))
    server.head, reply = "a" * 40, server.reply

    def late(method, *rest):
        if method == "GET":
            return reply(method, *rest)
        server.reply, server.head = reply, "b" * 40
        with monkeypatch.context() as newer:
            newer.setenv("CI_COMMIT_SHA", server.head)
            newer.delenv("GITHUB_EVENT_PATH")
            post(run("fail", 3))
        answer = reply(method, *rest)
        return answer if is_answered else (502, {}, {})

    server.reply = late
    assert post(run("pass", 2), always=True).action == "skipped"

    (body,) = server.ours
    assert "Evals passed" not in body
    assert ("Evals failed" if is_first else "Commit bbbbbbbb was pushed") in body


def test_rate_limits_are_waited_out_and_a_write_is_then_decided_afresh(server):
    limited, waits = (429, {"Retry-After": 30}, {}), []
    once(server, "GET", lambda: limited)
    assert (post(run(), waits.append).action, waits[0]) == ("created", 30)

    def overtaken():
        post(run("fail", 3))
        return limited

    once(server, "PATCH" if server.is_github else "PUT", overtaken)
    assert (post(run("pass", 2)).action, titles(server)) == ("skipped", ["failed: support"])
    once(server, "POST", lambda: (429, {"Retry-After": 3600}, {}))
    assert "rate limit" in post(run(suite="other")).reason


def test_a_write_whose_answer_was_lost_is_not_made_twice(server):
    reply = server.reply

    def losing(method, *rest):
        answer = reply(method, *rest)
        return (502, {}, {}) if method == "POST" else answer

    server.reply = losing
    assert post(run()).url.endswith("100")
    assert titles(server) == ["failed: support"]


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("header", ["Link", "Location"])
def test_the_token_follows_no_pointer_to_another_host(server, method, header):
    with serving("github") as other:
        link = (200, {"Link": f'<{other.url}/>; rel="next"'}, [])
        once(server, method, lambda: link if header == "Link" else (307, {header: other.url}, {}))
        assert (post(run()).action, other.requests) == ("skipped", [])


def test_an_app_learns_its_name_or_is_told_it(server):
    server.author = "our-app[bot]"
    post(run("fail", 1))
    post(run("untrusted", 2))
    assert titles(server) == ["could not be judged: support"]
    assert post(run("pass", 3), author=server.author).action == "updated"


def test_users_text_is_inert_and_a_huge_report_fits(server):
    names = [
        f"{n}\r/close\n/merge @all <img src=x> [a](b) #12 %v1 `x` {'@' * 900}" for n in range(99)
    ]
    huge = run(
        suite=names[0],
        regressions=tuple(Regression(name, 1, 0, 9, 9, 0, 9) for name in names),
        reasons=tuple(
            Reason("must_pass", name, (name,), f"`nofluke run {name}`") for name in names
        ),
        warnings=tuple(names),
        recovered=tuple(names),
        outside_changes=tuple(names),
        cases=dict.fromkeys(names, planned_case(3)),
    )
    assert post(huge, job=names[0]).action == "created"
    (body,) = server.ours
    assert "more" in body and "**Next:**" in body
    assert not re.search(
        r"\r|^\s*/|@(?!<!---->)|<img|(?<!\\)\[a|#12|%v1|(?<!\\)`", body, re.MULTILINE
    )


def test_the_text_gives_the_verdict_the_fall_the_recovery_the_cost_and_a_step():
    advice = "Check the fix with `nofluke run --case refund`."
    text = comment_text(
        run(
            regressions=(Regression("refund", 1, 0.25, 20, 20, 5, 20),),
            reasons=(Reason("regression", "refund fell.", ("refund",), advice),),
            recovered=("hours",),
            outside_changes=("weather",),
            cases={"hours": planned_case(0)},
            trials=90,
            cost_usd=1.5,
        )
    )
    parts = [
        "Evals failed",
        "refund** fell from 100% (20 of 20 trials) to 25% (5 of 20)",
        "**hours",
    ]
    parts += ["Not this change's doing:** weather", "$1.50 for 90 trials", advice]
    assert sorted(parts, key=text.index) == parts
    assert "refund fell." not in text


def test_the_command_tells_of_each_suite_without_its_outputs_and_never_fails(server, project):
    for name in ("one", "two"):
        write_suite(project, [case("bad", "a private answer", must_pass=True)], at=f"{name}/")
    assert project.nofluke("run").code == 1
    server.may_write = False
    refused = project.nofluke("comment", "--json")
    assert (refused.code, refused.json["action"], refused.json["url"]) == (0, "skipped", None)
    assert "may not comment" in refused.err and TOKEN not in refused.text

    server.may_write = True
    assert project.nofluke("comment", "--json").json["action"] == "created"
    assert sorted(titles(server)) == ["failed: one", "failed: two"]
    assert "private" not in "".join(server.ours)
