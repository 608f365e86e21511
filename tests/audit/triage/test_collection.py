import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from support.github_server import NAME, Repository, busy_repository, serving
from yarl import URL

from nofluke.audit.triage.audit import make_audit
from nofluke.audit.triage.collect import ProgressCallbacks, collect
from nofluke.audit.triage.scope import AuditScope, ResolvedScope
from nofluke.hosts.github import endpoint_at, find_endpoint
from nofluke.hosts.rest import Clock, rate_limit_wait
from nofluke.model.errors import UsageError

NOW = datetime(2026, 3, 1, tzinfo=UTC)
YESTERDAY = NOW - timedelta(days=1)
COUNTS = ("successes", "failures", "rerun_recoveries", "cancelled", "skipped", "neutral")
SECONDARY_LIMIT = {"message": "You have exceeded a secondary rate limit."}


@pytest.fixture
def waits():
    return []


@pytest.fixture
def audit(tmp_path, waits):
    async def sleep(seconds):
        waits.append(seconds)

    def fetch(server, name=NAME, callbacks=None, **scope):
        endpoint, clock = (
            endpoint_at(URL(server.url), "token-for-tests"),
            Clock(NOW.timestamp, sleep),
        )
        collecting = collect(
            AuditScope(name, **scope), endpoint, tmp_path, clock, callbacks or ProgressCallbacks()
        )
        found_scope, history = asyncio.run(collecting)
        return make_audit(ResolvedScope(found_scope), history, server.url)

    return fetch


def passing_runs(count):
    repository = Repository()
    for index in range(count):
        repository.add_run(YESTERDAY + timedelta(seconds=index), {"unit": "success"})
    return repository


def test_1500_runs_are_counted_exactly_and_a_second_audit_is_cheap(project):
    now = datetime.now(UTC)
    repository = busy_repository(now, 1500)
    limits = {
        5: (403, {"x-ratelimit-remaining": 0, "retry-after": 0}, {"message": "API rate limit"}),
        700: (429, {"retry-after": 0}, SECONDARY_LIMIT),
    }

    def assert_true_counts(done):
        assert (done.code, done.json["gaps"]) == (0, [])
        keys = (*COUNTS, "rerun_minutes")
        assert {
            (job["workflow"], job["name"]): [job[key] for key in keys] for job in done.json["jobs"]
        } == {job: [truth[key] for key in keys] for job, truth in repository.truth.items()}

    with serving(repository) as server:
        server.interfere = lambda number, _: limits.get(number)
        env = {"GITHUB_API_URL": server.url, "GH_TOKEN": "first-token", "GITHUB_TOKEN": "other"}
        first = project.nofluke("triage", NAME, "--json", "--markdown", "audit.md", env=env)
        assert_true_counts(first)
        first_requests = len(server.requests)

        repository.run_again(1000, {"evals": "success"})
        repository.add_run(now - timedelta(minutes=30), {"evals": "failure"})
        assert_true_counts(project.nofluke("triage", NAME, "--json", env=env))

    assert first.json["runs"] == 1500
    assert "Rate limit reached" in first.err
    assert len(server.requests) - first_requests < first_requests / 10
    assert {(method, token) for method, _, token in server.requests} == {
        ("GET", "Bearer first-token")
    }
    stored = [path.read_text() for path in project.path.rglob("*") if path.is_file()]
    assert "first-token" not in "".join([*stored, first.text])
    assert "## Flaky jobs (4)" in (project.path / "audit.md").read_text()


@pytest.mark.parametrize("total_count", [lambda _: "2,500+", lambda total: min(total, 7)])
def test_the_cap_is_passed_whatever_total_count_says(audit, total_count):
    with serving(passing_runs(1001)) as server:
        server.total_count = lambda total: total_count(total) if total > 1000 else total
        server.interfere = lambda _, path: (
            path.endswith("/jobs") and (429, {"retry-after": 999}, {})
        )

        assert audit(server).runs == 1001


def test_the_scope_is_the_default_branch_in_the_window_without_forks(audit):
    repository = passing_runs(2)
    repository.add_run(NOW - timedelta(days=31), {"unit": "failure"})
    repository.add_run(YESTERDAY, {"unit": "failure"}, head_branch="topic")
    repository.add_run(
        YESTERDAY, {"unit": "failure"}, head_repository={"full_name": "fork/widgets"}
    )

    with serving(repository) as server:
        default = audit(server)
        failures = [
            audit(server, **scope).jobs[0].failures
            for scope in ({}, {"window_days": 60}, {"branch": "topic"}, {"branch": "*"})
        ]

    assert (default.scope.branch, default.runs) == ("main", 2)
    assert failures == [0, 1, 1, 2]


def test_jobs_are_read_past_their_first_page(audit):
    repository = Repository()
    matrix = {f"unit ({number})": "success" for number in range(130)}
    repository.add_run(YESTERDAY, matrix | {"evals": "failure"}, {"evals": "success"})
    progress = []

    with serving(repository) as server:
        found = audit(
            server, callbacks=ProgressCallbacks(progress=lambda *step: progress.append(step))
        )

    assert [job.successes for job in found.jobs] == [1] * 131
    assert progress == [(1, 1)]


def test_an_attempt_that_the_full_list_lacks_is_asked_for(audit):
    repository = Repository()
    run = repository.add_run(YESTERDAY, {"unit": "failure"}, {"unit": "success"})
    latest_only = (200, {}, {"jobs": repository.jobs[run][1:]})

    with serving(repository) as server:
        server.interfere = lambda _, path: path.endswith(f"{run}/jobs") and latest_only
        (job,) = audit(server).jobs

    assert (job.failures, job.successes, job.rerun_recoveries) == (1, 1, 1)


def test_an_unfinished_run_is_not_cached(audit):
    repository = Repository()
    run = repository.add_run(YESTERDAY, {"unit": "success", "evals": None}, status="in_progress")

    with serving(repository) as server:
        assert "1 run had not ended" in audit(server).notes[0]
        repository.jobs[run][1]["conclusion"] = "failure"
        repository.runs[run]["status"] = "completed"

        assert audit(server).jobs[0].failures == 1


def test_a_damaged_cache_is_fetched_again(audit, tmp_path):
    with serving(passing_runs(3)) as server:
        audit(server)
        (cache,) = tmp_path.glob("*.jsonl")
        cache.write_bytes(b"\xff{]\n" + cache.read_bytes()[:-9])
        server.requests.clear()

        assert audit(server).jobs[0].successes == 3
        assert audit(server).jobs[0].successes == 3
    assert sum("/jobs" in path for _, path, _ in server.requests) == 1


@pytest.mark.parametrize(
    ("status", "headers", "body", "wait"),
    [
        (403, {"retry-after": "7", "x-ratelimit-remaining": "0"}, "", 7),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1030"}, "", 31),
        (429, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "900"}, "", 1),
        (403, {"x-ratelimit-remaining": "40"}, "secondary rate limit", 60),
        (429, {}, "", 60),
        (403, {"x-ratelimit-remaining": "40"}, "Resource not accessible by integration", None),
        (200, {"x-ratelimit-remaining": "0"}, "", None),
    ],
)
def test_how_long_a_rate_limit_lasts(status, headers, body, wait):
    assert rate_limit_wait(status, headers, body, now=1000) == wait


def test_a_secondary_limit_and_a_server_error_are_waited_out(audit, waits):
    replies = {3: (403, {}, SECONDARY_LIMIT), 1: (502, {}, b"Bad gateway")}
    with serving(passing_runs(20)) as server:
        server.interfere = lambda number, _: replies.get(number)
        found = audit(server)

    assert (found.outcome, found.jobs[0].successes, waits) == ("all_clean", 20, [0.5, 60])


def test_a_long_limit_ends_the_audit_as_incomplete_and_the_next_goes_on(audit, waits):
    spent = (
        403,
        {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(NOW.timestamp()) + 3000},
        {},
    )
    with serving(passing_runs(40)) as server:
        server.interfere = lambda number, _: number > 12 and spent
        cut_short = audit(server)
        assert len(server.requests) <= 12 + 6
        server.interfere = lambda *_: None
        server.requests.clear()
        whole = audit(server)

    assert (cut_short.outcome, cut_short.is_trusted, waits) == ("incomplete", False, [])
    assert (
        "30 of 40 runs could not be fetched: the rate limit lasts until 00:50" in cut_short.gaps[0]
    )
    assert (whole.outcome, whole.jobs[0].successes, len(server.requests)) == ("all_clean", 40, 32)


@pytest.mark.parametrize(
    "reply",
    [
        (404, {}, {"message": "Not Found"}),
        (500, {}, b""),
        (429, {"retry-after": 1}, {}),
        (200, {}, b"<html>Sign in</html>"),
        (200, {}, {"jobs": [7]}),
        (200, {}, {"total_count": 2, "jobs": []}),
    ],
)
def test_a_run_that_cannot_be_fetched_is_never_all_clean(audit, reply):
    with serving(passing_runs(3)) as server:
        server.interfere = lambda _, path: path.endswith("1001/jobs") and reply
        found = audit(server)

    assert found.outcome == "incomplete"
    assert "of 3 runs could not be fetched" in found.gaps[0]


def test_fewer_runs_than_announced_is_a_gap(audit):
    with serving(passing_runs(3)) as server:
        server.total_count = lambda total: total + 1

        assert audit(server).gaps == ["GitHub announced 4 runs and listed 3."]


@pytest.mark.parametrize("header", ["Location", "Link"])
def test_the_token_goes_to_no_other_host(audit, header):
    with serving(passing_runs(2)) as server, serving(Repository()) as other:
        redirect = (302, {"Location": other.url}, {})
        link = (200, {"Link": f'<{other.url}>; rel="next"'}, {"jobs": []})
        reply = redirect if header == "Location" else link
        server.interfere = lambda _, path: path.endswith("1001/jobs") and reply
        found = audit(server)

    assert other.requests == []
    assert "another host" in found.gaps[0]


def test_a_renamed_repository_is_followed(audit):
    with serving(passing_runs(1)) as server:
        moved = (301, {"Location": f"{server.url}/repos/{NAME}"}, {})
        server.interfere = lambda number, _: number == 1 and moved

        assert audit(server).runs == 1


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "expired"), (403, "actions: read"), (404, "private repository")]
)
def test_no_access_is_a_usage_error_that_hides_the_token(audit, status, advice):
    with serving(Repository()) as server, pytest.raises(UsageError, match=advice) as raised:
        server.interfere = lambda *_: (status, {}, {"message": "no: token-for-tests"})
        audit(server)

    assert "token-for-tests" not in str(raised.value)


def test_the_token_comes_from_gh_for_the_host_in_use(monkeypatch, tmp_path):
    gh = tmp_path / "gh"
    gh.write_text('#!/bin/sh\necho "$1-$2-for-$4"\n')
    gh.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_endpoint().token == "auth-token-for-127.0.0.1"

    monkeypatch.setenv("GITHUB_TOKEN", "from-the-workflow\n")
    assert find_endpoint().token == "from-the-workflow"

    monkeypatch.setenv("GITHUB_API_URL", "not a url")
    with pytest.raises(UsageError, match="GITHUB_API_URL"):
        find_endpoint()
