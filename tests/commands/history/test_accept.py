import json

import pytest
from support.made_runs import case, gated, run_of, store

from nofluke.commands.accept import accept_run
from nofluke.gate.verdict import judge
from nofluke.hosts.provenance import provenance
from nofluke.lifecycle.criteria import criteria_for
from nofluke.model.errors import UsageError
from nofluke.model.summary import Ci, Counts
from nofluke.report.accept import accepted_lines
from nofluke.store.runs import runs_folder

pytestmark = pytest.mark.usefixtures("here")
FILE = "nofluke.baseline.json"


def accept(cases, *, only=(), reason=None, **fields):
    store(run_of(cases, branch=None, **fields))
    return accept_run(None, cases=only, reason=reason).changes


def suites(here):
    return json.loads((here.path / FILE).read_text())["suites"]


def test_the_file_has_one_case_a_line_and_one_block_a_suite(here):
    accept({"b": "PPF", 'a "é"\n': case("PPP", tags=("policy",), quarantined=True)})
    accept({"b": "FFF"}, suite="imported")
    lines = (here.path / FILE).read_text().splitlines()
    assert sum('"passes"' in line for line in lines) == 3
    assert (
        suites(here)["demo"]['a "é"\n'].items() >= {"tags": ["policy"], "quarantined": True}.items()
    )
    assert criteria_for(run_of({"b": "---"})).expected == {"b": Counts(2, 1)}


def test_lowering_needs_a_reason_and_a_refusal_changes_nothing(here):
    accept({"a": "PPP", "b": "PPF"})
    before = suites(here)
    with pytest.raises(UsageError, match="lower what is expected of 1 case: a"):
        accept({"a": "PFF", "b": "PPP"})
    assert suites(here) == before
    assert accept({"a": "PFF", "b": "PPP"}, only=["b"]).updated == ("b",)
    assert accept({"a": "PFF", "b": "PPP"}, only=["a"], reason="new policy").lowered == ("a",)
    assert suites(here)["demo"]["a"]["reason"] == "new policy"


def test_a_drop_from_history_needs_a_reason_and_keeps_its_confirmation(here):
    past = [run_of({"a": "PPP"}) for _ in range(20)]
    run = store(gated(run_of({"a": "PFP"}), past, then="FP"))
    with pytest.raises(UsageError, match="lower"):
        accept_run(None)
    accept_run(None, reason="intended")
    assert suites(here)["demo"]["a"]["failures"] == 1 + run.cases["a"].confirmation.failures > 5


def test_quarantine_is_no_way_round_the_reason():
    accept({"a": "PPP", "b": "P"})
    accept({"a": case("FFF", quarantined=True), "b": "P"})
    with pytest.raises(UsageError, match="lower"):
        accept({"a": "FFF", "b": "P"})


def test_only_a_whole_run_removes_cases_and_unchanged_lines_stay(here):
    accept({"a": "PPP", "b": "PPP"})
    line = suites(here)["demo"]["a"]
    assert accept({"a": "PPP"}, partial=True).removed == ()
    assert accept({"a": "PPP"}).removed == ("b",)
    assert suites(here)["demo"] == {"a": line}


def test_the_latest_run_is_never_an_oracle_run(here):
    store(run_of({"a": "PFF"}), run_of({"a": "P"}, origin="oracle"))
    accept_run(None)
    assert suites(here)["demo"]["a"]["failures"] == 2


@pytest.mark.parametrize(
    ("cases", "options", "cause"),
    [
        ({"a": "PP-"}, {}, "did not finish"),
        ({"a": "EEE"}, {}, "outage"),
        ({"a": "P"}, {"origin": "oracle"}, "reference solutions"),
        ({}, {}, "no graded trial"),
        ({"alpha": "P"}, {"only": ["alpah"]}, 'Did you mean "alpha"'),
        ({"a": "P"}, {"reason": " "}, "--reason: is empty"),
    ],
)
def test_refused(here, cases, options, cause):
    with pytest.raises(UsageError, match=cause):
        accept(cases, **options)
    assert not (here.path / FILE).exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('      "a"', '<<<<<<< HEAD\n      "a"', ":5: not valid JSON"),
        ('"passes": 3', '"passes": -3', ":5: the accepted counts"),
        ('"passes": 3', '"passes": "3"', ":5: the accepted counts"),
        ('"hash"', '"hsah"', ":5: .*unknown field"),
        ('"format": 1', '"format": 2', "Upgrade nofluke"),
        ('"suites"', '"cases"', "is not a baseline file"),
    ],
)
def test_a_damaged_file_stops_the_run_and_names_the_line(here, old, new, cause):
    accept({"a": "PPP"})
    here.write(FILE, (here.path / FILE).read_text().replace(old, new))
    with pytest.raises(UsageError, match=cause):
        criteria_for(run_of({"a": "---"}))


@pytest.mark.parametrize("reason", [None, "a reason"])
def test_deep_counts_outlast_thin_ones_that_agree(here, reason):
    accept({"lucky": "PPF" * 10, "unlucky": "P" * 30, "fixed": "F" * 30, "edited": "P" * 30})
    thin = {"lucky": "PPP", "unlucky": "PPF", "fixed": "PPP", "edited": case("PPP", hash="new")}

    changes = accept(thin, reason=reason)

    assert (changes.kept, changes.updated) == (("lucky", "unlucky"), ("fixed", "edited"))
    passes = {name: entry["passes"] for name, entry in suites(here)["demo"].items()}
    assert passes == {"lucky": 20, "unlucky": 30, "fixed": 3, "edited": 3}


def test_the_report_says_which_run_was_taken_and_what_moved(here):
    accept({"a": "P" * 30, "b": "P" * 30})
    store(run_of({"a": "FFF", "b": "PPP"}, commit="abcdef012345", branch="fix", dirty=True))

    said = " ".join(" ".join(accepted_lines(accept_run(None, reason="new policy"))).split())

    assert "made outside CI on fix at abcdef0 with uncommitted changes" in said
    assert "Lowered: a (30 of 30 to 0 of 3)" in said
    assert "agrees with them: b" in said


def test_a_case_that_only_errored_is_known_to_have_no_counts(here):
    accept({"a": "PPP", "b": "EEE"}, config={"gate": {"max_error_share": 0.5}})
    run = run_of({"a": "PPP", "b": "PFF"})

    judged = judge(run, criteria_for(run))

    assert judged.verdict == "pass"
    assert "only errored in the baseline" in judged.warnings[0]


class TestWhichRun:
    @pytest.fixture(autouse=True)
    def repository(self, here):
        self.project, self.base = here, here.commit("base")
        here.git("checkout", "-b", "theirs")
        self.theirs = here.commit("theirs")
        here.git("checkout", "-b", "mine", "main")
        self.first, self.head = here.commit("first"), here.commit("second")

    def ran(self, commit, branch, *, pulled=False, ci=None, **fields):
        run = store(run_of({"a": "PPP"}, commit=commit, branch=branch, ci=ci, **fields))
        if pulled:
            (runs_folder() / run.run_id / "pulled").write_text("blob")
        return run.run_id

    def test_no_later_run_of_anybody_else_is_taken(self):
        mine = self.ran(self.head, "mine")
        self.ran(self.theirs, "theirs", pulled=True, ci=Ci(pull_request=2))
        self.ran(self.head, "mine", pulled=True, dirty=True)
        self.ran("0" * 40, "mine", pulled=True, ci=Ci(pull_request=3))
        self.ran(self.base, "main", pulled=True, ci=Ci())
        self.ran(self.theirs, "theirs")
        assert accept_run(None).run_id == mine

    def test_a_run_from_ci_is_taken_and_an_old_job_that_ran_again_is_not(self):
        self.ran(self.first, "mine")
        latest = self.ran(self.head, "mine", pulled=True, ci=Ci(pull_request=1))
        self.ran(self.first, "mine", pulled=True, ci=Ci(pull_request=1, attempt=2))
        assert accept_run(None).run_id == latest

    def test_amending_the_commit_does_not_lose_its_run(self):
        self.ran(self.first, "mine")
        latest = self.ran(self.head, "mine")
        self.project.git("commit", "--amend", "--allow-empty", "-m", "reworded")
        assert accept_run(None).run_id == latest

    def test_a_local_run_is_taken_only_while_the_files_are_as_it_saw_them(self):
        self.project.write(".gitignore", ".nofluke")
        self.project.write("prompt", "first")
        commit = self.project.commit()
        self.project.write("prompt", "tried")
        tried = self.ran(commit, "mine", dirty=True, edits=provenance(self.project.path).edits)
        self.project.commit()
        assert accept_run(None).run_id == tried
        self.project.commit("the accepted counts are no edit")
        assert accept_run(None).run_id == tried

        self.project.write("prompt", "another")
        head = self.project.commit()
        with pytest.raises(UsageError, match="the files have changed since"):
            accept_run(None)
        assert accept_run(tried).run_id == tried
        in_ci = self.ran(head, "mine", pulled=True, ci=Ci(pull_request=1))
        self.ran(head, "mine", dirty=True, edits="thrown away")
        assert accept_run(None).run_id == in_ci
        self.project.write("prompt", "mended since CI ran")
        with pytest.raises(UsageError, match="the files have changed since"):
            accept_run(None)

    def test_refused_where_no_run_is_ours(self):
        theirs = self.ran(self.theirs, "theirs", pulled=True, ci=Ci(pull_request=2))
        with pytest.raises(UsageError, match=f"{theirs}, made on theirs"):
            accept_run(None)
        assert accept_run(theirs).run_id == theirs

    def test_refused_where_ci_ran_several_jobs(self):
        for suite in ("small", "big"):
            self.ran(self.head, "mine", pulled=True, ci=Ci(pull_request=1), suite=suite)
        with pytest.raises(UsageError, match="several suites or settings"):
            accept_run(None)
