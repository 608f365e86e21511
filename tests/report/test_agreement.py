"""Every report says the same of a case."""

from support.stored_runs import finish, start, store

from nofluke.commands.import_ import import_results
from nofluke.commands.report import open_report, render
from nofluke.model.trial import Trial
from nofluke.report.html import statuses_of
from nofluke.report.terminal import summary_lines


def test_a_case_that_passed_only_an_extra_trial_is_flaky_everywhere(here):
    outcomes = {"rescued": "FFF", "never": "FFF", "mixed": "PFP"}
    owner = start(1, outcomes)
    owner.add(Trial("rescued", 1, "pass", "confirmation"))
    run = finish(owner, outcomes).summary
    view = open_report(None, None)

    terminal = " ".join(
        " ".join(line[:2]) for line in summary_lines(run, (), "", verbose=True)
    ).split()
    rows = render(view, "markdown").decode().splitlines()
    page = statuses_of(run)

    assert page == {"rescued": "flaky", "never": "failing", "mixed": "flaky"}
    assert run.flaky == ("rescued", "mixed")
    for name, word in page.items():
        assert terminal[terminal.index(f"{name}:") - 1] == word
        assert any(name in row and f"| {word} |" in row for row in rows)


def test_our_junit_keeps_must_pass_through_import(here):
    store(1, {"safety": "PFP", "tone": "PPP"}, definitions={"safety": {"must_pass": True}})

    run = import_results([here.write("r.xml", render(open_report(None, None), "junit"))]).summary

    assert [name for name, case in run.cases.items() if case.must_pass] == ["demo::safety"]
    assert run.reasons[0].rule == "must_pass"
