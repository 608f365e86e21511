import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from importers.helpers import blocks, case, junit, outcomes, rules, run_block

from nofluke.commands.exec import ExecOptions, execute
from nofluke.commands.gate import gate_run
from nofluke.commands.import_ import import_results
from nofluke.commands.setup_step import run_setup
from nofluke.lifecycle.project import load_project
from nofluke.model.errors import UsageError
from nofluke.model.policy import RetryPolicy
from nofluke.store.journal import read_trials

# Plays the script of its nth start, or the last one, and logs its arguments.
RUNNER = """
echo "$*" >> starts
n=$(($(wc -l < starts)))
[ -f "go$n" ] || n=last
. "./go$n"
"""
COMMAND = ["sh", "runner.sh"]
FAILURE = "<failure/>"
PASSING = junit(case("a"), case("b"))


def writes(report, then="", to="r.xml"):
    """Through a new file, so that the report is fresh however coarse the disk's clock is."""
    return f"echo '{report}' > draft; mv draft {to}; {then}"


def script(project, *goes):
    project.write("runner.sh", RUNNER)
    for number, go in enumerate(goes, 1):
        project.write(f"go{number}", go)
    project.write("golast", goes[-1])


def starts(project):
    return (project.path / "starts").read_text().splitlines()


@pytest.fixture
def executed(project, monkeypatch):
    monkeypatch.chdir(project.path)

    def run(*goes, report="r.xml", command=COMMAND, **options):
        script(project, *goes)
        return execute(command, ExecOptions(Path(report), **options), print).summary

    return run


def test_the_documented_command_repeats_real_pytest(project):
    project.write("test_support.py", "def test_refund():\n    assert True\n")

    done = run_block(project, blocks("exec.md", "sh")[0])

    assert done.returncode == 0, done.stdout + done.stderr
    assert "100% (3 of 3 trials, 1 case)" in done.stdout


def test_the_exit_code_is_the_verdict_and_json_is_alone_on_stdout(project):
    project.write("nofluke.toml", "repeats = 2\n[gate]\nmin_pass_rate = 0.9\n")
    failing = junit(case("a"), case("b", FAILURE))
    script(project, writes(failing, "echo chatter; exit 1"), writes(PASSING))
    key = {"MY_API_KEY": "hunter2hunter2"}

    done = project.nofluke(
        "exec", "--report", "r.xml", "--json", "--", *COMMAND, "x:hunter2hunter2", env=key
    )

    assert (done.code, done.rules, done.json["flaky"]) == (1, ["min_pass_rate"], ["b"])
    assert "chatter" in done.err
    assert "hunter2" not in done.out


def test_a_stale_report_is_not_read_and_the_runner_is_not_retried(project):
    project.write("r.xml", PASSING)
    script(project, "exit 1")

    done = project.nofluke("exec", "--report", "r.xml", "--", *COMMAND)

    assert done.code == 3
    assert "The runner failed, not the evals: it exited with code 1 and wrote no" in done.text
    assert len(starts(project)) == 1
    assert (project.path / "r.xml").read_text() == PASSING


@pytest.mark.parametrize("second", ["exit 0", writes(PASSING[:-9]), "kill -9 $$"])
def test_a_repeat_with_no_usable_report_ends_the_run_and_keeps_the_rest(project, executed, second):
    summary = executed(writes(PASSING), second, writes(PASSING))

    assert outcomes(summary) == {"a": "P--", "b": "P--"}
    assert "The runner failed, not the evals" in summary.reasons[0].message
    assert len(starts(project)) == 2


def test_a_command_that_is_not_installed_is_the_runners_failure(executed):
    summary = executed("", command=["./no-such-runner"])

    assert "./no-such-runner could not start" in summary.reasons[0].message


def test_a_runner_that_fails_with_a_green_report_is_not_green(executed):
    summary = executed(writes(PASSING, "exit 1"), repeats=1)

    assert "exited with code 1, and no test in its report failed" in summary.reasons[0].message


def test_a_case_that_a_repeat_lost_is_missing_and_one_that_it_skipped_is_not(executed):
    skipping = junit(case("a"), case("b", "<skipped/>"))

    summary = executed(writes(PASSING), writes(junit(case("a"))), writes(skipping))

    assert outcomes(summary) == {"a": "PPP", "b": "P-"}
    assert rules(summary) == {"incomplete"}


def test_only_the_new_files_of_a_folder_are_read(project, executed):
    project.write("logs/old.xml", junit(case("old", FAILURE)))

    summary = executed(writes(PASSING, to="logs/$n-$$.xml"), report="logs")

    assert (outcomes(summary), summary.verdict) == ({"a": "PPP", "b": "PPP"}, "pass")


def test_a_report_replayed_from_a_cache_is_no_new_sample(executed):
    summary = executed(writes(junit(case("a"), suite='timestamp="2026-01-01T10:00:00"')))

    assert outcomes(summary) == {"a": "P--"}
    assert "copy of an earlier report" in summary.reasons[0].message


def test_rows_that_are_appended_to_are_not_counted_again(executed):
    append = """echo '{"case": "a", "trial": '$$', "passed": true}' >> r.jsonl"""

    summary = executed(append, report="r.jsonl")

    assert (outcomes(summary), summary.verdict) == ({"a": "P--"}, "untrusted")


def test_the_runners_retries_cross_one_budget_though_every_case_passed(project, executed):
    project.write("nofluke.toml", "[retry]\nbudget = 2\n")

    summary = executed(writes(junit(case("a", '<flakyError type="ConnectException"/>'))))

    assert (outcomes(summary), rules(summary)) == ({"a": "PPP"}, {"retry_budget"})


@pytest.fixture
def baseline(project, executed):
    rows = [{"case": c, "trial": t, "passed": True} for c in ("a", "b (x)") for t in range(60)]
    return str(import_results([project.write("old.jsonl", rows)]).folder)


FINE, BAD = (writes(junit(case("a"), case("b (x)", inside))) for inside in ("", FAILURE))


def test_a_suspect_that_keeps_failing_is_named_a_regression(project, executed, baseline):
    summary = executed(FINE, FINE, BAD, select="-t {pattern}", baseline=baseline)

    assert [found.case for found in summary.regressions] == ["b (x)"]
    assert outcomes(summary) == {"a": "PPP", "b (x)": "PPF"}
    assert starts(project)[3:] == [r"-t b \(x\)"] * summary.cases["b (x)"].confirmation.failures
    assert summary.cases["a"].confirmation.total == 0


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        ("pytest -xq", "untrusted"),
        ("--maxfail=1", "untrusted"),
        ("--bail 1", "untrusted"),
        ("--bail=0 --no-fail-fast", "pass"),
        ("gradle test -x lint", "pass"),
    ],
)
def test_a_runner_told_to_stop_at_a_failure_is_not_green(project, executed, words, verdict):
    project.write("nofluke.toml", "repeats = 1\n[gate]\nmin_pass_rate = 0.5\n")

    assert executed(f"{BAD} exit 1", command=[*COMMAND, *words.split()]).verdict == verdict


def test_baseline_cases_that_a_failing_runner_never_reached_are_not_green(project, executed):
    project.write("nofluke.toml", "repeats = 1\n")
    executed(writes(junit(case("a", FAILURE), case("b"), case("c"), case("d"))))
    assert project.nofluke("accept").code == 0
    shorter = writes(junit(case("a", FAILURE), case("b", "<skipped/>")))

    stopped, whole = executed(f"{shorter} exit 1"), executed(shorter)

    assert [reason.cases for reason in stopped.reasons] == [("c", "d"), ("b",)]
    assert [(r.rule, r.cases) for r in whole.reasons] == [("incomplete", ("b",))]
    assert whole.baseline.deleted == ("b", "c", "d")


def test_a_suspect_that_was_a_fluke_is_cleared(executed, baseline):
    summary = executed(BAD, FINE, select="{id}", baseline=baseline)

    assert summary.verdict == "pass"
    assert summary.cases["b (x)"].confirmation.passes > 0


def test_a_template_that_selects_nothing_does_not_clear_a_suspect(project, executed, baseline):
    summary = executed(BAD, FINE, FINE, writes(junit()), select="{name}", baseline=baseline)

    assert summary.verdict == "untrusted"
    assert len(starts(project)) == 4


@pytest.mark.parametrize(
    "options",
    [{"select": "-t"}, {"select": "{nme}"}, {"baseline": "none"}, {"out": Path("runner.sh")}],
)
def test_bad_options_are_refused_before_the_runner_spends_anything(project, executed, options):
    with pytest.raises(UsageError):
        executed(writes(PASSING), **options)

    assert not (project.path / "starts").exists()


def test_a_broken_quarantine_file_is_refused_before_the_runner_starts(project, executed):
    project.write("quarantine.toml", "[a]\n")

    with pytest.raises(UsageError, match="quarantine"):
        executed(writes(PASSING))

    assert not (project.path / "starts").exists()


def test_a_runner_that_hangs_is_stopped_at_the_timeout(executed):
    summary = executed("sleep 600", timeout=0.05)

    assert "was stopped after 0.05 seconds" in summary.reasons[0].message


def test_a_cancelled_job_ends_the_runners_children_and_keeps_what_was_finished(project):
    script(project, writes(PASSING), "sleep 600 & echo waiting; wait")
    arguments = ["exec", "--report", "r.xml", "--out", "run", "--", *COMMAND]
    with subprocess.Popen(
        [sys.executable, "-m", "nofluke", *arguments], cwd=project.path, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"waiting\n"
        os.kill(process.pid, signal.SIGTERM)
        process.communicate(timeout=120)  # ends only once `sleep` has let go of the pipe

    summary = json.loads((project.path / "run/summary.json").read_text())
    assert (process.returncode, summary["verdict"]) == (130, "untrusted")
    assert summary["cases"]["a"]["outcomes"] == "P--"


def test_setup_is_retried_and_its_retries_are_counted(project):
    project.write("nofluke.toml", "[retry]\ndelay = 0\n")
    script(project, "exit 1", "echo installed")

    done = project.nofluke("exec", "--setup", "--json", "--", *COMMAND)

    assert done.code == 0
    assert done.json == {"succeeded": True, "attempts": 2, "retries": 1, "exit_code": 0}


def test_setup_that_keeps_failing_is_exit_3(project):
    project.write("nofluke.toml", "[retry]\ndelay = 0\n")
    script(project, "exit 1")

    done = project.nofluke("exec", "--setup", "--", *COMMAND)

    assert (done.code, len(starts(project))) == (3, 3)
    assert "Setup failed, with 2 retries" in done.text


def test_setup_backs_off_up_to_the_longest_wait(project, executed):
    project.write("nofluke.toml", "[retry]\ncount = 4\ndelay = 10\nmax_wait = 60\n")
    waits = []

    run_setup(["false"], load_project().settings.retry, say=print, sleep=waits.append)
    missing = run_setup(
        ["./no-such-installer"], load_project().settings.retry, say=print, sleep=waits.append
    )

    assert (waits, missing.attempts) == ([10, 20, 40, 60], 1)


@pytest.mark.parametrize(
    "command",
    ["python -m pytest", "npx vitest run", "npm test", "nofluke run", "sh -ec true;pytest"],
)
def test_setup_refuses_to_retry_tests(executed, command):
    with pytest.raises(UsageError, match="hides regressions"):
        run_setup(command.split(), RetryPolicy(), say=print)


def test_setup_may_name_a_test_runner_that_it_does_not_run(executed):
    script = "echo pip install pytest; test -d . || pytest --version"

    assert run_setup(["sh", "-c", script], RetryPolicy(), say=print).succeeded


def test_a_case_that_turns_up_late_missed_the_earlier_repeats(executed):
    summary = executed(writes(junit(case("a"))), writes(junit(case("a"), case("b", FAILURE))))

    assert outcomes(summary) == {"a": "PPP", "b": "-FF"}


def test_a_second_model_in_a_later_repeat_renames_the_trials_before_it(project, executed):
    def scored(provider, inside=""):
        test = f'<testcase classname="[{provider}] prompt 1" name="a">{inside}</testcase>'
        return writes(f'<testsuites name="promptfoo"><testsuite>{test}</testsuite></testsuites>')

    summary = executed(scored("one", FAILURE), scored("two"), repeats=2, out=Path("run"))

    assert outcomes(summary) == {"a [one]": "F-", "a [two]": "-P"}
    assert [trial.case for trial in read_trials(project.path / "run")] == ["a [one]", "a [two]"]


def test_what_a_go_leaves_running_is_ended(project):
    script(project, writes(PASSING, "sleep 600 &"))

    # This returns only once `sleep` has let go of the pipe.
    assert project.nofluke("exec", "--report", "r.xml", "--", *COMMAND).code == 0


@pytest.mark.parametrize(("finished", "code"), [(0, 0), (1, 1)])
def test_a_killed_run_is_the_latest_and_counts_in_the_next_attempt(here, finished, code):
    here.write("nofluke.toml", "[gate]\nmin_pass_rate = 1\n")
    goes = [writes(junit(case("a", FAILURE)))] * finished
    script(here, *goes, "kill -9 $PPID; sleep 600", writes(PASSING))

    def attempt(number):
        job = {"GITHUB_RUN_ID": "7", "GITHUB_RUN_ATTEMPT": str(number)}
        return here.nofluke("exec", "--json", "--report", "r.xml", "--", *COMMAND, env=job)

    assert attempt(1).code == -signal.SIGKILL
    killed = gate_run(None).summary
    second = attempt(2)

    assert (killed.verdict != "pass", killed.trials) == (True, finished)
    assert [earlier["run_id"] for earlier in second.json["attempts"]] == [killed.run_id]
    assert second.code == code


def test_pytests_tests_are_the_plugins_suite_unless_they_are_stored_as_another(executed):
    tests = writes(junit(case("test_x.py::test_a")))

    assert executed(tests, repeats=1).suite == "pytest"
    executed(tests, repeats=1, suite="imported")
    assert executed(tests, repeats=1).suite == "imported"
