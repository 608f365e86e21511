"""A team's life with a suite of 30 cases, where chance weighs more than in the benchmarks."""

from datetime import date

import pytest
from msgspec.structs import replace

from benchmarks.simulation import Project, suite_of
from nofluke.gate.baseline.accept import accept
from nofluke.model.summary import BaseCommit
from nofluke.report.comment import is_worth_a_comment

STEADY, TEAMS = suite_of([1.0] * 30), range(10)


class Team(Project):
    def __init__(self, seed, suite, repeats=30):
        super().__init__(f"team {seed}")
        # Acceptances go by the order of their runs' ids, so all have two digits.
        self.runs += [replace(self.planned(suite, 1), dirty=True)] * 10
        self.accept(self.planned(suite, repeats))
        self.runs.append(self.runs[0])
        self.on_base = self.accepted
        self.run(suite, 3, on_base=suite)

    def accept(self, run, **how):
        self.accepted, changes = accept(run, self.accepted, today=date(2026, 1, 1), **how)
        return changes

    def push(self, suite, on_base, **fields):
        since = tuple(n for n, each in self.accepted.items() if each.reset != self.on_base[n].reset)
        base = BaseCommit("parent", merged=True, accepted=since)
        return self.run(suite, 3, on_base=on_base, base=base, **fields)


def reds(runs):
    return sum(run.verdict != "pass" for run in runs)


def test_a_fall_of_the_suite_on_both_versions_counts_the_cases_that_fell_most():
    fallen = suite_of([0.68] * 10 + [1.0] * 20)

    assert reds(Team(n, STEADY, 60).push(fallen, fallen, pull_request=1) for n in TEAMS) >= 9


def test_what_fell_on_both_versions_stays_red_until_it_recovers():
    before = suite_of([0.95] * 30)
    for fallen in (suite_of([0.8] * 30), before | suite_of([0.2])):
        team = Team("stays", before)
        down = [team.push(fallen, fallen).verdict for _ in range(5)]
        excused = team.push(fallen, fallen, pull_request=1)
        mended = [team.push(before, before).verdict for _ in range(2)]

        assert (down, mended[-1]) == (["untrusted", *["fail"] * 4], "pass")
        assert excused.verdict == "pass" and is_worth_a_comment(excused)
        assert "already fell on the default branch" in excused.excuses[0]


def test_a_reason_for_one_red_case_leaves_the_rest_of_the_suite_to_its_base():
    before, later = suite_of([0.95] * 30), []
    for team in (Team(n, before, 3) for n in TEAMS):
        changes = team.accept(team.push(before | suite_of([0]), before, pull_request=1), reason="x")
        later.append(team.push(suite_of([0] + [0.8] * 29), before, pull_request=1))

        assert changes.lowered == ("case-0",) and len(changes.spared) == 29
    assert reds(later) >= 9


def test_one_acceptance_covers_a_broad_drop_and_no_further_one():
    fallen, same, further = suite_of([0.85] * 30), [], []
    for team in (Team(n, STEADY) for n in TEAMS):
        team.accept(team.push(fallen, STEADY, pull_request=1), reason="a smaller model")
        same.append(team.push(fallen, STEADY, pull_request=1))
        further.append(team.push(suite_of([0.6] * 30), STEADY, pull_request=1))

    assert reds(same) <= 1 and reds(further) >= 9


@pytest.mark.parametrize("another_is_accepted", [False, True])
def test_runs_under_an_acceptance_that_was_reverted_excuse_nothing(another_is_accepted):
    team, broken = Team("revert", STEADY), STEADY | suite_of([0])
    team.accept(team.push(broken, STEADY, pull_request=1), only=["case-0"], reason="a new policy")
    runs = [team.push(broken, STEADY), *(team.run(broken, 3, on_base=broken) for _ in range(8))]
    team.accepted = team.on_base
    if another_is_accepted:
        team.accept(team.planned(STEADY, 40), only=["case-9"], reason="a new rubric")
    runs += [team.push(STEADY, broken), team.push(STEADY, STEADY)]

    assert reds(runs) == 0
    assert team.push(broken, broken, pull_request=2).verdict == "untrusted"


def test_deleting_a_case_whose_drop_was_accepted_leaves_the_others_their_history():
    team, broken = Team("delete", STEADY, 3), STEADY | suite_of([0])
    team.accept(team.push(broken, STEADY, pull_request=1), only=["case-0"], reason="a new policy")
    for _ in range(8):
        team.run(broken, 3, on_base=broken)
    del team.accepted["case-0"], broken["case-0"]

    assert team.criteria(team.planned(broken, 3, against="base")).expected["case-1"].passes > 30


def test_a_reason_for_a_case_that_fell_on_both_versions_spares_the_others():
    team, broken = Team("both", STEADY), STEADY | suite_of([0])

    changes = team.accept(team.push(broken, broken, pull_request=1), reason="the provider")

    assert len(changes.spared) == 29


def test_a_reason_for_one_case_does_not_accept_what_is_red_on_the_default_branch():
    team, broken = Team("inherited", STEADY), STEADY | suite_of([0])
    for _ in range(2):
        team.push(broken, broken)

    run = team.push(broken | suite_of([0, 0]), broken, pull_request=1)

    assert run.outside_changes == ("case-0",)
    assert team.accept(run, reason="a new policy").lowered == ("case-1",)


def test_a_red_case_does_not_end_the_suites_red():
    before, fallen, kept = suite_of([0.95] * 12), suite_of([0.8] * 12), []
    for team in (Team(n, before) for n in TEAMS):
        if team.push(fallen, fallen).suite_fell:
            team.push(fallen | suite_of([0]), fallen)
            kept.append(team.criteria(team.planned(fallen, 3, against="base")).suite_outside)

    assert len(kept) >= 5 and all(kept)


def test_a_fall_that_one_run_missed_does_not_lower_the_accepted_counts():
    before, fallen, last = suite_of([0.97] * 12), suite_of([0.8] * 12), []
    for team in (Team(n, before) for n in TEAMS):
        team.remember(fallen, 25)
        last.append([team.push(fallen, fallen) for _ in range(4)][-1])

    assert reds(last) >= 9


def test_where_the_suite_and_its_cases_fell_the_first_step_accepts_them_all():
    run = Team("step", STEADY).push(suite_of([0] * 12 + [0.8] * 18), STEADY, pull_request=1)

    assert len(run.reasons) > 1 and "accept" in run.reasons[0].advice
    assert "--case" not in run.reasons[0].advice


def test_a_reason_for_a_case_that_fell_as_the_suite_recovered_spares_the_others():
    team, fallen = Team("recovers", STEADY), suite_of([0.7] * 30)
    for _ in range(2):
        team.push(fallen, fallen)

    run = team.push(STEADY | suite_of([0]), STEADY)

    assert len(team.accept(run, reason="a new policy").spared) == 29
