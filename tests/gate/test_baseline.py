import pytest
from msgspec.structs import replace
from support.made_runs import accepted, case, criteria_of, gated, named, rules, run_of

from nofluke.gate.verdict import judge
from nofluke.model.summary import Ci, Counts, Fingerprint, Reason, Retries, Shard

PULL_REQUEST = {"branch": "change", "ci": Ci(pull_request=7)}
OTHERS = dict.fromkeys("bcdefghij", "PPP")


def history(count=20, outcomes="PPP", **fields):
    return [run_of({"a": outcomes} | OTHERS, **fields) for _ in range(count)]


def today(outcomes, **fields):
    return run_of({"a": outcomes} | OTHERS, **fields)


def expected(past, entries=None, **fields):
    return criteria_of(today("PPP", **fields), past, entries).expected.get("a")


def test_history_deepens_the_accepted_counts_and_counts_no_run_twice():
    past = history(3)
    assert expected(past, {"a": accepted(3, run=past[0].run_id)}) == Counts(9)
    assert expected(past, {"a": accepted(5)}) == Counts(14)


@pytest.mark.parametrize(
    "fields",
    [
        {"ci": Ci(pull_request=7)},
        {"branch": "change"},
        {"branch": None, "default_branch": None, "commit": None},
        {"dirty": True},
        {"partial": True},
        {"shard": Shard(1, 2)},
        {"origin": "oracle"},
        {"suite": "another"},
        {"retries": Retries(crossed=True)},
        {"flags": (Reason("incomplete", "The run has not finished.", ()),)},
        {"outcomes": "PP-"},
        {"outcomes": "PEE"},
        {"outcomes": case("PPP", hash="older")},
        {"outcomes": case("PPF", quarantined=True)},
    ],
    ids=str,
)
def test_never_in_the_baseline(fields):
    assert expected(history(2, **fields)) is None


def test_a_run_is_not_judged_by_itself_or_by_later_runs():
    run = today("PPP")
    assert criteria_of(run, [run, *history(2)]).expected == {}


def test_an_imported_case_has_no_hash_and_still_matches():
    assert expected([], {"a": accepted(9, hash=None)}) == Counts(9)


def test_the_same_settings_are_preferred_and_others_are_listed():
    def model(name):
        return {"fingerprint": Fingerprint(settings=name), "config": {"settings": {"model": name}}}

    past = history(2, **model("small")) + history(3, **model("big"))
    assert expected(past, **model("small")) == Counts(6)
    new = criteria_of(today("PPP", **model("new")), past)
    assert new.expected["a"] == Counts(9)
    assert 'settings.model: "big" -> "new"' in new.warnings[0]


def test_a_case_that_was_fixed_is_expected_to_stay_fixed():
    assert expected(history(10, "FFF") + history(10), {"a": accepted(0, 9)}) == Counts(30)


def test_history_cannot_erode_the_accepted_counts():
    assert expected(history(20, "PPF"), {"a": accepted(60)}) == Counts(60)


def test_slow_erosion_of_the_whole_suite_shows_against_the_accepted_counts():
    names = [f"c{number}" for number in range(100)]

    def eroded(day):
        return run_of({n: "PPF" if (i + day) % 4 == 0 else "PPP" for i, n in enumerate(names)})

    past = [eroded(day) for day in range(20)]
    assert gated(eroded(20), past).verdict == "pass"
    assert gated(eroded(20), past, dict.fromkeys(names, accepted(30))).baseline.suite_regressed


@pytest.fixture
def dropped():
    past = history()
    past.append(gated(today("PFP"), past, then="FP"))
    assert named(past[-1]) == ["a"]
    return past


def test_a_drop_keeps_the_default_branch_red_however_long_it_lasts(dropped):
    first = dropped[-1].commit
    for _ in range(25):
        dropped.append(gated(today("PPP"), dropped, then="FP"))
        assert (named(dropped[-1]), dropped[-1].regressions[0].since) == (["a"], first)
    assert dropped[-1].regressions[0].baseline_rate == 1


def test_a_fix_clears_it_and_the_drop_leaves_no_trace(dropped):
    dropped.append(gated(today("PPP"), dropped))
    assert dropped[-1].verdict == "pass"
    assert dropped[-1].cases["a"].confirmation.passes > 3
    assert expected(dropped).failures == 0


def test_a_fix_is_seen_over_several_runs_where_none_can_be_sampled(dropped):
    for _ in range(4):
        dropped.append(gated(today(case("PPP", confirm=False)), dropped))
    assert [run.verdict for run in dropped[-4:]] == ["fail", "fail", "pass", "pass"]


def test_a_pull_request_is_warned_and_not_blamed(dropped):
    run = gated(today("PFP", **PULL_REQUEST), dropped, then="FP")
    assert run.verdict == "pass"
    assert "a already fell on the default branch" in run.warnings[0]


def test_a_pull_request_that_makes_it_worse_still_fails(dropped):
    assert named(gated(today("FFF", **PULL_REQUEST), dropped, then="F")) == ["a"]


def test_accepting_the_drop_ends_it_and_only_later_runs_deepen_it(dropped):
    entries = {"a": accepted(12, 12, reset="that-run")}
    dropped += history(2)  # ran before the acceptance was merged
    dropped.append(gated(today("PFP"), dropped, entries, then="FP"))
    assert dropped[-1].verdict == "pass"
    assert expected(dropped, entries) == Counts(14, 13)


def test_a_fall_of_the_suite_stays_red_and_spares_pull_requests():
    def day(failing, **fields):
        return run_of({f"c{n}": "PPF" if n < failing else "PPP" for n in range(60)}, **fields)

    past = [day(0) for _ in range(20)]
    for _ in range(22):
        past.append(gated(day(9), past))
        assert (past[-1].verdict, named(past[-1])) == ("fail", [])
    innocent = gated(day(9, **PULL_REQUEST), past, then="PPF")
    assert innocent.verdict == "pass"
    assert "The suite already fell" in innocent.warnings[0]
    assert gated(day(0), past).verdict == "pass"


def test_failures_in_quarantine_are_no_baseline_after_release():
    run = gated(run_of({"a": "FFF"}), entries={"a": accepted(0, 9, quarantined=True)})
    assert rules(run) == ["no_baseline"]
    assert "left quarantine" in run.warnings[0]


def test_deleted_and_redefined_cases_are_listed():
    entries = {
        "a": accepted(9, hash="older"),
        "fine": accepted(9, tags=("policy",)),
        "failing": accepted(2, 7),
    }
    run = run_of({"a": "PPP"})
    criteria = criteria_of(run, entries=entries)
    judged = judge(run, criteria)
    assert (judged.baseline.deleted, judged.baseline.redefined) == (("fine", "failing"), ("a",))
    assert any(text.endswith("fixes nothing: failing.") for text in judged.warnings)
    assert criteria.baseline_tags == {"policy"}
    filtered = judge(replace(run, partial=True), criteria).baseline
    assert (filtered.deleted, filtered.redefined) == ((), ("a",))


def in_turn(past, entries, *runs):
    """Each is judged, and joins the history of the next."""
    past = list(past)
    for cases in runs:
        past.append(gated(run_of(cases), past, entries))
    return past[-len(runs) :]


@pytest.mark.parametrize(
    ("runs", "entries"), [(3, {}), (0, dict.fromkeys([*OTHERS, "a"], accepted(30)))]
)
def test_running_again_does_not_accept_a_renamed_failing_case(runs, entries):
    past, renamed = history(runs), {"new-name": "FPF"} | OTHERS
    again = in_turn(past, entries, renamed, renamed, renamed)
    assert [rules(run) for run in again] == [["no_baseline"]] * 3
    assert "`nofluke accept --case new-name`" in again[0].reasons[0].advice
    taken = entries | {"new-name": accepted(1, 2)}
    assert gated(run_of(renamed), past + again, taken).verdict == "pass"


def test_a_first_run_starts_the_history_unless_nothing_passed():
    sound, dead = {"a": "FFF"} | OTHERS, dict.fromkeys(OTHERS, "FFF")
    assert [run.verdict for run in in_turn([], {}, sound, sound)] == ["untrusted", "pass"]
    assert [run.verdict for run in in_turn([], {}, dead, dead)] == ["untrusted", "untrusted"]


def test_up_to_twenty_changed_rows_are_listed_and_the_rest_can_be_found():
    gone = {f"gone-{number}": accepted(3) for number in range(22)}
    edited = dict.fromkeys(OTHERS, accepted(3, hash="older"))
    deleted, redefined = gated(today("PPP"), entries=gone | edited).warnings
    assert deleted.endswith("gone-19 and 2 more (see baseline.deleted in summary.json).")
    assert redefined.endswith("b, c, d, e, f, g, h, i, j.")


def test_another_runner_may_have_skipped_a_missing_case():
    run = gated(today("PPP", origin="pytest"), entries={"gone": accepted(1, 2)})
    assert run.warnings[0] == "1 case deleted or skipped since the baseline: gone."
    assert run.warnings[1].startswith("Deleting or skipping a case that was failing")


def test_shards_that_were_merged_twice_count_once():
    def merged(*shards):
        return run_of({"a": "PPP"}, config={"run": {"shards": list(shards)}})

    history = [merged("s1", "s2"), merged("s1", "s2"), merged("s3", "s4"), merged("s5", "s6")]
    assert criteria_of(merged("s5", "s6"), history).expected["a"].passes == 6


def test_the_same_tree_never_becomes_its_own_baseline():
    past = []
    for outcomes in [{"a": "FFF", "b": "PPP"}] * 2 + [{"a": "PPP", "b": "PFP"}]:
        past.append(gated(run_of(outcomes, tree="same"), past))
    assert [rules(run) for run in past] == [["no_baseline"]] * 3


@pytest.mark.parametrize("order", [1, -1])
def test_every_case_gets_its_depth_whichever_comes_first(order):
    cases = dict([("often", "P" * 10), ("seldom", "P")][::order])
    past = [run_of(cases) for _ in range(70)]
    assert criteria_of(run_of(cases), past).expected["seldom"] == Counts(60)


@pytest.mark.parametrize("is_in_history", [True, False])
def test_failures_from_before_the_accepted_run_are_no_fall_that_excuses_a_branch(is_in_history):
    broken, fixed = run_of({"a": "FFF", "b": "PPP"}), run_of({"a": "P" * 30, "b": "P" * 30})
    entries = dict.fromkeys("ab", accepted(30, run=fixed.run_id))
    history = [broken, fixed] if is_in_history else [broken]

    run = gated(run_of({"a": "FFF", "b": "PPP"}, branch="change"), history, entries, then="F")

    assert named(run) == ["a"]
