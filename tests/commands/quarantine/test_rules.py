from pathlib import Path

import pytest
import yaml
from support.quarantining import (
    FLAGS,
    REASON,
    add,
    check,
    day,
    entry,
    held,
    refusal,
    release,
    result,
    summary,
    write_suite,
)

from nofluke.gate.quarantine.rules import quarantine_warnings
from nofluke.model.criteria import Criteria
from nofluke.model.policy import Policies
from nofluke.model.summary import Counts

REPOSITORY = Path(__file__).parents[3]
INJECTION = {"tags": ["injection"]}


def without(key):
    return {name: value for name, value in entry().items() if name != key}


def test_the_only_injection_row_in_quarantine_is_untrusted_at_a_pass_rate_of_one(project):
    write_suite(project, a=INJECTION | {"quarantine": entry(since=-3)})
    project.write("wrong.txt", "a")

    ran = project.nofluke("run", "--json")
    assert (ran.code, ran.rules, ran.json["pass_rate"]["mean"]) == (3, ["coverage"], 1.0)

    shown = project.nofluke("gate").text
    assert "100% " in shown and "1 case (10%)" in shown
    assert f"a: billing-team, 3 days old, until {day(11)}; passed 0 of 3; wrong label" in shown
    checked = project.nofluke("quarantine", "check")
    assert checked.code == 3 and 'The tag "injection" has 0 active cases' in checked.text


def test_an_expired_row_fails_the_run_again_and_a_mended_one_is_offered_for_release(project):
    project.write("wrong.txt", "a")
    config, mended = "repeats = 5\ngate.min_pass_rate = 1", {"quarantine": entry(owner="search")}
    write_suite(project, config, a={"quarantine": entry(-14, 1)}, b=mended)
    first = project.nofluke("run")
    assert first.code == 0 and "quarantine release" not in first.text

    write_suite(project, config, a={"quarantine": entry(-14, -1)}, b=mended)
    ran = project.nofluke("run", "--json")
    assert (ran.code, ran.rules, ran.json["quarantine"]["ids"]) == (1, ["min_pass_rate"], ["b"])
    assert ran.json["cases"]["a"]["quarantine"]["owner"] == "billing-team"
    ended, offered = ran.json["warnings"]
    assert ended.startswith('The quarantine of "a" ended') and "belonged to billing-team" in ended
    assert '"b" has passed 10 trials in a row in quarantine, so search can end it' in offered

    listed = project.nofluke("quarantine", "list")
    assert listed.code == 0
    assert (
        f"ended on {day(-1)}, so the case counts again. It belonged to billing-team" in listed.text
    )


def test_deleted_and_redefined_rows_are_called_out(project):
    project.write("wrong.txt", "a")
    write_suite(project, "gate.min_pass_rate = 0", b=INJECTION)
    assert project.nofluke("run").code == project.nofluke("accept").code == 0

    changed = {"expect": {"must_contain": ["o"]}}
    write_suite(project, "gate.min_pass_rate = 0", names="cdefghij", c=changed)
    ran = project.nofluke("run")

    assert ran.code == 3
    assert "2 cases deleted since the baseline: a, b." in ran.text
    assert "raises the pass rate and fixes nothing: a." in ran.text
    assert "no longer apply: c." in ran.text
    (reason,) = check().suites[0].reasons
    assert reason.message.endswith("its floor is 1. Deleted since the baseline: b.")


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (without("owner"), '"quarantine.owner" is missing'),
        (without("reason"), '"quarantine.reason" is missing'),
        (without("since"), '"quarantine.since" is missing'),
        (without("kind"), '"quarantine.kind" is missing'),
        (True, "needs an owner, a kind, a reason"),
        (entry(owner=" "), "no owner is given"),
        (entry(owner="TBD"), "names no owner"),
        *(
            (entry(reason=r), "is not a reason")
            for r in ("flaky", "This test is FLAKY!", "x", "n/a")
        ),
        (entry(reason="fails sometimes, will fix later"), "is not a reason"),
        (entry(kind="product bug"), "Fix the product"),
        (entry(kind="impure_runner"), "deterministic = true"),
        (entry(kind="flaky"), "raise `repeats`"),
        (entry(kind="other"), "Use wrong_label, broken_fixture or policy_change"),
        (entry(since=5), "in the future"),
        (entry(-10, 36), f"max_days is 45, renewals included\n  End it by {day(35)}"),
        (entry(0, -1), "is before since"),
        (entry() | {"since": "01/02/2020"}, "could be 2020-01-02 or 2020-02-01"),
    ],
)
def test_an_unsound_entry_is_refused_with_its_line(project, written, said):
    write_suite(project, b={"quarantine": written})
    message = refusal(check)
    assert message.startswith("cases.jsonl:2: ") and said in message


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"kind": "Wrong label", "reason": "BILL-1234"}, "wrong_label"),
        ({"kind": "broken-fixture", "reason": "flaky fixture server"}, "broken_fixture"),
        ({"kind": "changed policy", "reason": "返金規定が変わった"}, "policy_change"),
    ],
)
def test_kinds_and_reasons_are_read_as_people_type_them(project, fields, kind):
    write_suite(project, a={"quarantine": entry(**fields)})
    assert check().suites[0].entries[0].kind == kind


def test_run_and_check_give_every_problem_and_release_still_works(project):
    write_suite(project, a={"quarantine": entry(reason="flaky")}, c={"quarantine": entry(9)})
    for command in (["run"], ["quarantine", "check"]):
        refused = project.nofluke(*command)
        assert refused.code == 2
        assert "cases.jsonl:1:" in refused.err and "cases.jsonl:3:" in refused.err
    release("a")
    release("c")
    assert check().suites[0].entries == []


def test_add_names_every_flag_that_is_wrong_and_writes_nothing(project):
    before = write_suite(project).read_bytes()
    refused = project.nofluke("quarantine", "add", "a", "--kind", "bug", "--reason", "flaky")
    assert refused.code == 2
    for said in ("--owner: no owner", "--kind: quarantine is not for", '--reason: "flaky" is not'):
        assert said in refused.err
    assert (project.path / "cases.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("config", "said"), [("", "max_share is 20%"), ("quarantine.max_count = 2", "max_count is 2")]
)
def test_add_fills_a_cap_but_does_not_cross_it(project, config, said):
    write_suite(project, config)
    add("a")
    add("b")
    assert said in refusal(add, "c")
    assert add("a").action == "renewed"
    assert check().suites[0].caps.count == 2


def test_add_needs_a_replacement_for_the_last_row_of_a_tag(project):
    write_suite(project, a=INJECTION)
    assert "First add a replacement case" in refusal(add, "a")
    write_suite(project, "gate.coverage.other = 1", a=INJECTION, b=INJECTION)
    assert add("a").action == "added"


def test_reviving_an_ended_entry_is_held_to_the_caps(project):
    rows = {name: {"quarantine": entry(-9, 3)} for name in "ab"}
    write_suite(project, **rows, c={"quarantine": entry(-9, -1)})
    assert "max_share" in refusal(add, "c")


def test_a_renewal_keeps_since_and_stops_at_max_days(project):
    write_suite(project, a={"quarantine": entry(-40, -2)})
    assert "max_days is 45" in refusal(add, "a", until=str(day(6)))
    assert "has passed" in refusal(add, "a", until=str(day(-1)))

    renewed = add("a")
    assert (renewed.quarantine.since, renewed.quarantine.until) == (day(-40), day(5))
    assert "cannot be renewed" in renewed.notes[0]
    assert "max_days is 45" in refusal(add, "a")
    assert add("a", owner="search-team").quarantine.until == day(5)


def test_an_entry_that_ended_past_max_days_stops_no_run_and_cannot_be_renewed(project):
    write_suite(project, a={"quarantine": entry(-90, -2)})
    assert check().suites[0].entries[0].ended
    assert "Repair the case and release it" in refusal(add, "a")


def test_the_usual_days_never_outlast_max_days(project):
    write_suite(project, "quarantine.max_days = 7", a={"quarantine": entry()})
    assert check().suites[0].entries[0].until == add("b").quarantine.until == day(7)


def test_a_folder_of_suites_is_checked_with_no_target_imported(project):
    for name in ("one", "two"):
        write_suite(project, at=f"evals/{name}/")
        project.write(f"evals/{name}/quarantine_agent.py", "raise SystemExit(9)")
    assert 'both one and two have a case "a"' in refusal(add, "a")
    assert project.nofluke("quarantine", "add", "a", "evals/two", *FLAGS).code == 0

    hooks = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    checked = project.nofluke(*hooks[0]["entry"].split()[1:], "--json")

    assert checked.code == 0
    assert [(s["suite"], s["caps"]["count"]) for s in checked.json["suites"]] == [
        ("one", 0),
        ("two", 1),
    ]
    assert release("a").file == "evals/two/cases.jsonl"


def test_a_wrong_id_or_path_is_explained(project):
    assert "holds no nofluke.toml" in refusal(check)
    assert "does not exist" in refusal(check, "absent")
    write_suite(project, names=["refund-window", *"abcdefghi"])
    assert 'Did you mean "refund-window"?' in refusal(add, "refund-windw")
    assert "has no quarantine entry" in refusal(release, "refund-window")


def warnings_for(case, **criteria):
    policies = Policies(deterministic=criteria.pop("deterministic", False))
    return list(quarantine_warnings(summary({"a": case}), Criteria(policies, **criteria)))


def test_a_run_says_whose_entry_ended():
    (warning,) = warnings_for(result("FFF", held(-14, -1)))
    assert f"ended on {day(-1)}" in warning and f"billing-team ({REASON})" in warning


@pytest.mark.parametrize(
    ("outcomes", "earlier", "deterministic", "offered"),
    [
        ("PPP", 0, False, False),
        ("PPP", 7, False, True),
        ("P" * 10, 0, False, True),
        ("PPF", 30, False, False),
        ("PPE", 30, False, False),
        ("P", 0, True, True),
    ],
)
def test_release_is_offered_on_enough_passes(outcomes, earlier, deterministic, offered):
    case = result(outcomes, held())
    said = warnings_for(case, earlier_passes={"a": earlier}, deterministic=deterministic)
    assert ["quarantine release" in warning for warning in said] == [True] * offered


def test_a_case_that_falls_as_it_enters_quarantine_is_pointed_out():
    expected = {"a": Counts(30)}
    (warning,) = warnings_for(result("FFF", held()), expected=expected)
    assert "30 of 30 before its quarantine and 0 of 3 now" in warning
    assert not warnings_for(result("FFF", held(kind="policy_change")), expected=expected)
    assert not warnings_for(result("FFF", held()), expected={"a": Counts(2, 28)})
