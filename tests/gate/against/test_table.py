"""The decision table in the manual is the one in the code."""

import re
from itertools import product
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from support.made_runs import rules

from benchmarks.replay_simulation import Agent, ReplayProject
from benchmarks.simulation import Project, Truth, suite_of
from nofluke.gate.table import Seen, decide

# What each row of the manual's table says, in its order: when it fits, and what it then gives.
ROWS = [
    (lambda seen: seen.is_worse_than_base, "regressed", "regressed"),
    (lambda seen: seen.fall == "none", None, None),
    (lambda seen: seen.was_shown, "fell_again", "unjudged"),
    (lambda seen: seen.is_redefined, "redefined", "redefined"),
    (lambda seen: seen.base_is_itself is False, "fell_by_history", "unjudged"),
    (lambda seen: seen.fall == "unknown", None, "fails_on_both"),
    (lambda seen: seen.base_is_itself, "outside", None),
    (lambda seen: True, "unexplained", None),
]
EVERYTHING = [
    Seen(*facts)
    for facts in product(("none", "unknown", "clear"), (True, False, None), *[(True, False)] * 3)
]


def test_the_first_row_of_the_manual_that_fits_decides():
    page = (Path(__file__).parents[3] / "docs/baselines.md").read_text()
    numbers = re.findall(r"(?m)^\| (\d) \|", page.partition("## The decision table")[2])
    assert numbers == [str(number) for number in range(1, len(ROWS) + 1)]
    for seen in EVERYTHING:
        _, if_clear, otherwise = next(row for row in ROWS if row[0](seen))
        assert decide(seen) == (if_clear if seen.fall == "clear" else otherwise)


def test_a_clear_fall_passes_only_on_evidence():
    excused = [seen for seen in EVERYTHING if decide(seen) in (None, "outside", "fails_on_both")]
    assert all(seen.base_is_itself for seen in excused if seen.fall == "clear")


@settings(max_examples=25)
@given(st.booleans(), st.booleans(), st.booleans(), st.sampled_from([True, False, None]))
def test_a_whole_run_follows_the_table(on_change, on_base, on_default, evidence):
    """A case that always passed now always fails, on either version or both."""
    sound = {name: Agent(1.0) for name in "abcdef"}
    project = ReplayProject("table")
    project.remember(dict.fromkeys(sound, Truth(1.0)), 3, runs=10)
    if evidence is not None:
        project.record(sound, 5)
    change = sound | {"a": Agent(0.0 if on_change else 1.0, prompt=1)}
    base = sound | {"a": Agent(0.0 if on_base else 1.0, prompt=2 if evidence is False else 0)}

    run = project.replay(change, base, pull_request=None if on_default else 1)

    fall = "clear" if on_change else "none"
    finding = decide(Seen(fall, evidence, is_worse_than_base=on_change and not on_base))
    red = {"regressed": "regression", "fell_by_history": "regression", "unexplained": "no_baseline"}
    assert rules(run) == ([red[finding]] if finding in red else [])
    assert run.outside_changes == (("a",) if finding == "outside" else ())


def test_a_broad_fall_on_both_versions_is_not_absorbed_and_stays_red():
    project, fallen = Project("broad"), suite_of([0.8] * 60)
    project.remember(suite_of([0.97] * 60), 3, runs=20)

    pushes = [project.run(fallen, 3, on_base=fallen, pull_request=1) for _ in range(2)]
    on_default = [project.run(fallen, 3, on_base=fallen) for _ in range(3)]
    later = project.run(fallen, 3, on_base=fallen, pull_request=2)

    assert [run.verdict for run in pushes] == ["untrusted"] * 2
    assert [run.verdict for run in on_default] == ["untrusted", "fail", "fail"]
    assert later.verdict == "pass" and "already fell on the default branch" in str(later.warnings)


def test_a_slow_slide_of_the_suite_is_not_absorbed():
    project = Project("slide")
    project.remember(suite_of([0.97] * 60), 3, runs=20)
    steps = (suite_of([0.97 - step / 200] * 60) for step in range(40))

    red = next(run for suite in steps if (run := project.run(suite, 3, on_base=suite)).reasons)

    assert red.reasons[0].message.startswith("The suite as a whole fell from 9")


def test_a_flaky_case_that_was_fixed_cannot_return_to_its_old_rate():
    project, flaky, fixed = Project("return"), suite_of([0.5, 1, 1]), suite_of([1.0] * 3)
    project.remember(flaky, 3, runs=12)
    project.remember(fixed, 3, runs=3)

    runs = [project.run(flaky, 3, on_base=fixed, pull_request=n, tree=str(n)) for n in range(1, 11)]

    assert sum(run.verdict == "fail" for run in runs) >= 8


def test_a_case_that_always_fails_is_named_and_a_first_run_that_mostly_fails_is_no_history():
    project, one_fails = Project("usual"), suite_of([0.0, 1, 1])
    project.remember(one_fails, 3, runs=4)
    usual = project.run(one_fails, 3, on_base=one_fails, pull_request=1)
    assert (usual.verdict, usual.fails_on_both) == ("pass", ("case-0",))

    project, most_fail = Project("first"), suite_of([0.0, 0.0, 1])
    project.run(most_fail, 3)
    assert project.run(most_fail, 3, on_base=most_fail).verdict == "untrusted"
