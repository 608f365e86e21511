"""Which earlier runs and counts are a suite's and a case's own."""

import json

import pytest
from support.made_runs import case, gated, run_of, store

from nofluke.commands.accept import accept_run
from nofluke.commands.import_ import import_results
from nofluke.gate.verdict import judge
from nofluke.lifecycle.criteria import criteria_for
from nofluke.lifecycle.renames import accepted_for
from nofluke.lifecycle.skipped import skipped_reasons
from nofluke.model.criteria import AcceptedCase
from nofluke.model.errors import UsageError
from nofluke.model.summary import Ci, Counts, Reason
from nofluke.store.accepted import accepted_path, write_accepted

pytestmark = pytest.mark.usefixtures("here")
BRANCH = {"branch": "change", "against": "base"}


def cases(**hashes):
    """The case with hash `x` passes one trial, `xx` two, and so on."""
    return {name: case("P" * len(hash), hash=hash) for name, hash in hashes.items()}


@pytest.mark.parametrize(
    ("then", "now", "passes"),
    [
        ({"a": "x", "b": "xx"}, {"new": "x", "b": "xx"}, {"new": 1, "b": 2}),
        ({"a": "x", "b": "xx"}, {"a": "xx", "b": "x"}, {"a": 2, "b": 1}),
        ({"a": "x", "b": "xx"}, {"a": "xx"}, {"a": 2}),
        ({"a": "x", "b": "xx"}, {"new": "xxx", "b": "xx"}, {"b": 2}),
        ({"a": "x"}, {"a": "x", "copy": "x"}, {"a": 1}),
        ({"a": "x", "b": "x", "c": "xx"}, {"new": "x", "c": "xx"}, {"c": 2}),
    ],
)
def test_history_and_accepted_counts_follow_a_cases_content(then, now, passes):
    def expected(**how):
        found = criteria_for(run_of(cases(**now)), **how).expected
        return {name: counts.passes for name, counts in found.items()}

    earlier = store(run_of(cases(**then)))
    assert expected() == expected(baseline=earlier.run_id) == passes
    accept_run(earlier.run_id)
    assert expected() == passes


def test_a_renamed_test_is_known_by_its_content_and_twins_by_their_hashes():
    def test(hash, content, passes=1):
        return case("P" * passes, hash=hash, content=content)

    then = {"a": test("1", "x"), "twin": test("2", "y", 2), "other twin": test("3", "y", 3)}
    earlier = store(run_of(then))
    now = run_of({"renamed": test("4", "x"), "moved": test("2", "y"), "unsure": test("5", "y")})

    from_history = criteria_for(now)
    accept_run(earlier.run_id)

    assert from_history.expected == {"renamed": Counts(1), "moved": Counts(2)}
    assert accepted_for(now)["renamed"].hash == "4"


def test_a_rename_neither_clears_a_red_nor_lowers_what_was_accepted():
    good = store(run_of({"a": "P" * 30}))
    accept_run(good.run_id)
    store(gated(run_of({"a": "FFF"}), [good], then="F"))
    renamed = run_of({"new": "FFF"})

    assert criteria_for(renamed).holds["new"].baseline == Counts(30)
    with pytest.raises(UsageError, match="would lower what is expected of 1 case: new"):
        accept_run(store(renamed).run_id)


def test_a_namesake_has_its_own_history_and_a_moved_suite_keeps_its(here):
    def passes(folder):
        found = criteria_for(run_of({"a": "P"}, suite_dir=folder)).expected
        return found["a"].passes if found else 0

    files = [here.write(f"{folder}/nofluke.toml", "") for folder in ("one", "two")]
    store(run_of({"a": "P"}, suite_dir="one"))
    assert passes("two") == 0
    store(run_of({"a": "PP"}, suite_dir="two"))
    assert (passes("one"), passes("two")) == (1, 2)
    files[1].parent.rename("moved")
    assert (passes("one"), passes("moved")) == (1, 2)


@pytest.mark.parametrize("accepted", [None, "with it", "before it was added"])
@pytest.mark.parametrize(
    "skipped",
    [
        'classname="evals.test_m" name="test_b[x]"',
        'classname="evals.test_m" name="test_b[NOTSET]"',
        'classname="evals.test_moved" name="test_b[x]"',
        'name="evals.test_m"',
        'name="evals"',
    ],
)
def test_a_test_that_used_to_pass_is_not_skipped_until_that_is_accepted(here, accepted, skipped):
    def imported(second):
        tests = f'<testcase classname="test_offline" name="test_a"/>{second}'
        report = here.write("j.xml", f'<testsuite name="pytest">{tests}</testsuite>')
        return import_results([report]).summary

    here.commit()
    if accepted == "before it was added":
        accept_run(imported("").run_id)
    whole = imported('<testcase classname="evals.test_m" name="test_b[x]"/>')
    if accepted == "with it":
        accept_run(whole.run_id)
    keyless = f"<testcase {skipped}><skipped/></testcase>"

    for run in (imported(keyless), imported(keyless)):
        assert [(r.rule, r.cases) for r in run.reasons] == [
            ("incomplete", ("evals/test_m.py::test_b[x]",))
        ]
    assert accept_run(run.run_id).changes.accepted_skips == run.reasons[0].cases
    accept_run(imported(keyless).run_id)
    assert imported(keyless).verdict == "pass"


@pytest.mark.parametrize("is_merged", [False, True])
def test_an_accepted_skip_holds_until_the_test_runs_again_after_its_merge(is_merged):
    later = run_of({"a": "PPP", "b": "PPP"}, commit=None)
    accepted = {later.suite: {"b": AcceptedCase(0, 0, run="20100101-120002-0123abcd")}}
    write_accepted(accepted_path(later), accepted if is_merged else {})
    store(judge(later, criteria_for(later)))
    run = run_of({"a": "PPP"}, commit=None)
    write_accepted(accepted_path(run), accepted)

    assert any(skipped_reasons(run, criteria_for(run), ["b"])) == is_merged


def test_a_failing_test_that_a_reason_spared_has_no_accepted_skip():
    store(run_of({"a": "PPP", "b": "PPP"}, commit=None))
    red = (Reason("regression", "a fell.", ("a",)),)
    accept_run(store(run_of({"a": "FFF", "b": "FFF"}, **BRANCH, reasons=red)).run_id, reason="a")
    run = run_of({"a": "FFF"}, commit=None)

    assert [reason.cases for reason in skipped_reasons(run, criteria_for(run), ["b"])] == [("b",)]


def test_skipping_a_test_that_has_just_regressed_is_seen_and_leaving_its_twin_out_is_not():
    for outcomes in ("PPP", "FFF"):
        store(run_of({"a.py::x": outcomes, "b.py::y": "PPP"}, commit=None))
    whole, part = (run_of({"b.py::y": "P"}, commit=None, partial=p) for p in (False, True))

    assert [r.cases for r in skipped_reasons(whole, criteria_for(whole), ["a.py"])] == [
        ("a.py::x",)
    ]
    assert not [*skipped_reasons(part, criteria_for(part), ["b.py::x"])]


def test_another_tools_test_keeps_its_history_when_its_file_moves():
    store(run_of({"a.py::known": case("FF", hash=None), "a.py::sound": case("PP", hash=None)}))
    moved = run_of({"b.py::known": case("F", hash=None), "b.py::new": case("P", hash=None)})

    assert criteria_for(moved).expected == {"b.py::known": Counts(0, 2)}


@pytest.mark.parametrize("files", [("a.toml", "b.toml"), ("a.toml", None), (None, "b.toml")])
def test_namesakes_in_one_folder_keep_their_own_accepted_counts(here, files):
    def run(file, outcomes):
        return run_of({"a": outcomes}).with_asked(file=file)

    for file, outcomes in zip(files, ("PPP", "FFF"), strict=True):
        here.write(file or "nofluke.toml", 'name = "demo"\ncases = "cases.jsonl"')
        accept_run(store(run(file, outcomes)).run_id, reason="as it is")

    assert [accepted_for(run(file, "P"))["a"].counts for file in files] == [Counts(3), Counts(0, 3)]


def test_they_do_when_one_is_renamed_and_the_other_is_pytests(here):
    def accept(file, outcomes):
        accept_run(store(run_of({"a": outcomes}).with_asked(file=file)).run_id, reason="as it is")

    def counts():
        runs = (run_of({"a": "P"}).with_asked(file=file) for file in ("large.toml", None))
        return [accepted_for(run)["a"].counts for run in runs]

    here.write("nofluke.toml", 'name = "demo"')
    big = here.write("big.toml", 'name = "demo"\ncases = "cases.jsonl"')
    accept("big.toml", "PPP")
    accept(None, "FFF")
    big.rename(big.with_name("large.toml"))

    assert counts() == [Counts(3), Counts(0, 3)]
    accept(None, "FFFF")
    assert counts() == [Counts(3), Counts(0, 4)]
    assert "big.toml" not in (here.path / "nofluke.baseline.json").read_text()


def test_a_renamed_namesake_takes_no_counts_that_may_be_anothers(here):
    run = run_of({"a": "P"}).with_asked(file="new.toml")
    write_accepted(
        accepted_path(run), {f"demo ({n}.toml)": {"a": AcceptedCase(3, 0)} for n in "ab"}
    )

    with pytest.raises(UsageError, match="files that are gone"):
        accepted_for(run)


def test_the_key_that_namesakes_shared_does_not_come_back(here):
    for file, outcomes in (("a.toml", "PPP"), ("b.toml", "PPP"), ("a.toml", "FFF")):
        here.write(file, 'name = "demo"\ncases = "cases.jsonl"')
        accept_run(store(run_of({"a": outcomes}).with_asked(file=file)).run_id, reason="as it is")

    (here.path / "a.toml").rename(here.path / "nofluke.toml")

    assert accepted_for(run_of({"a": "P"}))["a"].counts == Counts(0, 3)


@pytest.mark.parametrize("how", ["replayed", "another is accepted"])
def test_a_skip_is_seen_where_the_accepted_counts_or_the_live_trials_lack_the_test(how):
    replayed = (1, 2, 3) if how == "replayed" else ()
    earlier = store(run_of({name: case("PPP", replayed=replayed) for name in "abc"}, commit=None))
    if how == "another is accepted":
        accept_run(earlier.run_id, cases=["a"])
    run = run_of({"a": "PPP", "b": "PPP"}, commit=None)

    [reason] = skipped_reasons(run, criteria_for(run), ["c"])

    assert reason.cases == ("c",)


def test_cis_advice_names_its_run_which_accept_pulls(here, tmp_path):
    here.commit()
    here.git("init", "--bare", str(tmp_path / "origin"))
    here.git("remote", "add", "origin", str(tmp_path / "origin"))
    run = run_of({"a": "PFF"}, run_id="20270101-120000-0123abcd", ci=Ci("7"))
    run = judge(run, criteria_for(run))
    assert f"`nofluke accept {run.run_id}`" in run.reasons[0].advice
    with pytest.raises(UsageError, match="could not be pulled"):
        accept_run(run.run_id)

    store(run)
    assert here.nofluke("history", "push").code == 0
    (here.path / ".nofluke").rename(tmp_path / "in-ci")
    accept_run(run.run_id)

    stored = json.loads((here.path / "nofluke.baseline.json").read_text())
    assert stored["suites"]["demo"]["a"]["failures"] == 2
