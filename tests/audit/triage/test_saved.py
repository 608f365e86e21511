import json
from datetime import UTC, datetime

import msgspec
import pytest
from support.github_server import Repository

from nofluke.audit.triage.audit import make_audit
from nofluke.audit.triage.saved_files import read_saved
from nofluke.audit.triage.scope import AuditScope, ResolvedScope
from nofluke.model.errors import UsageError

HEADER = "name,successes,failures,rerun_recoveries\n"


def audit(*paths, repository=None):
    scope, found = read_saved(paths, AuditScope(repository))
    return make_audit(ResolvedScope(scope), found, "files")


def counts(found):
    return {job.name: (job.successes, job.failures, job.rerun_recoveries) for job in found.jobs}


@pytest.mark.parametrize(
    ("name", "runs", "successes", "failures", "is_whole"),
    [
        ("gh-run-view-jobs", 1, 5, 4, True),
        ("jobs-2021-no-run-attempt", 1, 2, 0, True),
        ("jobs-attempt2-full-rerun", 1, 3, 1, False),
        ("jobs-empty-for-failed-run", 0, 0, 0, True),
        ("jobs-matrix-failure-cancelled", 1, 18, 2, True),
        ("run-attempt2-after-approval", 1, 0, 0, False),
        ("run-attempt2", 1, 0, 0, False),
        ("runs-list-rerun-in-progress", 10, 0, 0, False),
        ("same-run-jobs-attempt1", 1, 0, 1, True),
        ("same-run-jobs-attempt4", 1, 0, 1, False),
    ],
)
def test_recorded_replies(shared_data, name, runs, successes, failures, is_whole):
    found = audit(shared_data / "github" / f"{name}.json")

    assert (found.runs, not found.gaps) == (runs, is_whole)
    assert sum(job.successes for job in found.jobs) == successes
    assert sum(job.failures for job in found.jobs) == failures


def test_a_recorded_history_of_latest_attempts_is_counted_and_called_incomplete(shared_data):
    path = shared_data / "github" / "history-inspect-ai-2026-08-12.json"
    conclusions = [
        job["conclusion"] for run in json.loads(path.read_text())["runs"] for job in run["jobs"]
    ]

    found = audit(path)

    assert sum(job.successes for job in found.jobs) == conclusions.count("success")
    assert sum(job.failures for job in found.jobs) == conclusions.count("failure")
    assert "Not every attempt was saved for 8 runs" in found.gaps[0]


def test_recorded_attempts_of_one_run_are_joined(shared_data):
    found = audit(shared_data / "github", repository="example-user/MMT")

    (job,) = found.jobs
    assert (job.workflow, job.failures, job.rerun_minutes) == ("CI", 2, 0.7)
    assert [(step.name, step.phase) for step in job.failing_steps] == [
        ("Install dependencies", "setup")
    ]


def gh_view(**jobs):
    """`gh run view --json jobs`, which gives no attempt number."""
    rows = [
        {
            "name": name,
            "conclusion": conclusion,
            "startedAt": f"2026-03-01T{hour}:00:00Z",
            "completedAt": f"2026-03-01T{hour}:05:00Z" if conclusion else "0001-01-01T00:00:00Z",
            "url": "https://github.com/acme/widgets/actions/runs/7/job/1",
        }
        for name, (conclusion, hour) in jobs.items()
    ]
    return json.dumps({"jobs": rows})


def test_gh_views_of_two_attempts_are_put_in_order(project):
    second = project.write("a.json", gh_view(A=("success", 10), B=("success", 11), C=("", 11)))
    first = project.write("b.json", gh_view(A=("success", 10), B=("failure", 10)))

    found = audit(second, first, first)

    assert counts(found) == {"A": (1, 0, 0), "B": (1, 1, 1)}
    assert found.scope.repository == "acme/widgets"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_pages_written_one_after_another_and_saved_twice(project, encoding):
    repository = Repository()
    repository.add_run(
        datetime(2026, 3, 1, tzinfo=UTC), {"A": "success", "B": "failure"}, {"B": "success"}
    )
    pages = "".join(json.dumps(page, indent=1) for page in json.loads(repository.saved()) * 2)

    found = audit(project.write("pages.txt", pages.encode(encoding)))

    assert (counts(found), found.gaps) == ({"A": (1, 0, 0), "B": (1, 1, 1)}, [])
    with pytest.raises(UsageError, match="the saved runs are of acme/widgets"):
        audit(project.path / "pages.txt", repository="acme/gadgets")


@pytest.mark.parametrize(
    "table",
    [
        HEADER + "unit,1042,8,5\n",
        "March\r\n\r\nJob;Total runs;Failures;Recoveries\r\nunit;1.050;8,0;5\r\n;;;\r\n",
        'job\tpasses\tfailures\trerun-recoveries\tnotes\nunit\t"1,042"\t8\t5\tslow\n',
        '[{"name": "unit", "successes": 1042, "failures": 8, "rerun_recoveries": 5}]',
    ],
)
def test_tables_of_counts(project, table):
    assert counts(audit(project.write("counts.txt", table))) == {"unit": (1042, 8, 5)}


def test_a_json_report_can_be_read_as_counts(project):
    first = audit(project.write("counts.csv", HEADER + "unit,42,8,5\ndocs,2,18,0\n"))

    assert audit(project.write("report.json", msgspec.json.encode(first))).jobs == first.jobs


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", HEADER + "unit,1,1,0\nunit,2,2,0\n", 'a.csv:3: "unit" stands twice'),
        ("a.csv", HEADER + "unit,9,-1,0\n", 'a.csv:2: failures: "-1" is not a whole number'),
        ("a.csv", HEADER + "unit,9,0.5,0\n", "not a whole number"),
        ("a.csv", HEADER + "unit,9.000,1,0\n", "could be 9 or 9000"),
        ("a.csv", HEADER + "unit,9,1,2\n", "more recoveries than failures"),
        ("a.csv", HEADER + "unit,,1,0\n", '"successes" is empty'),
        ("a.csv", "name,successes,failures\nunit,1,9\n", '"rerun_recoveries" is missing'),
        ("a.csv", HEADER, "no rows"),
        ("a.csv", "", "no header row"),
        ("a.json", "", "not valid JSON"),
        ("a.json", '{"jobs": []}\n{"jobs": [', "a.json:2: not valid JSON"),
        ("a.json", '{"message": "Not Found", "status": "404"}', "a run has no id"),
        ("a.json", '{"jobs": [{"name": "unit", "conclusion": "success"}]}', "neither a run_id"),
        ("a.json", '{"workflow_runs": [{"id": 1, "conclusion": 3}]}', '"conclusion" cannot be 3'),
        ("a.json", '{"gaps": ["cut short"], "jobs": []}', "report of an incomplete audit"),
        ("a.json", "[1]", "neither runs, jobs nor counts"),
    ],
)
def test_bad_files_are_named_with_their_cause(project, name, content, message):
    with pytest.raises(UsageError, match=message):
        audit(project.write(name, content))


def test_counts_through_the_command_line(project):
    project.write(
        "counts.csv", "workflow,name,attempts,failures,recoveries,run_id\nCI,e2e,50,8,5,77\n"
    )
    project.write("empty.json", '{"workflow_runs": []}')

    done = project.nofluke("triage", "acme/widgets", "--from", "counts.csv")
    empty = project.nofluke("triage", "--from", "empty.json", "--markdown", "-")

    assert done.code == 0
    assert "CI / e2e: FLAKY Failed 8 of 50 attempts (16%), 5 recoveries." in done.text
    assert "gh run download 77 --repo acme/widgets" in done.out
    assert (empty.code, "## Nothing to classify" in empty.out) == (3, True)
