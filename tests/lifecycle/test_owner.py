from support.suites import case, write_suite

from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.source import CommitCases
from nofluke.model.summary import Doubt
from nofluke.sources.suite_plan import plan_suite
from nofluke.store.index import find_run
from nofluke.suite.loader import load_suite


def test_what_is_learned_of_the_base_is_stored_before_the_run_ends(project, monkeypatch):
    monkeypatch.chdir(project.path)
    write_suite(project, [case("a")], "def answer(text):\n    return text\n")
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "suite"]):
        project.git(*step)
    options, doubt = RunOptions(against="HEAD"), Doubt("settings", "timeout")
    plan = plan_suite(load_suite(project.path / "nofluke.toml", {}), options)
    owner = RunOwner(plan.run, options).begin()

    owner.learn_of_base(CommitCases(doubts=(doubt,)))

    assert doubt in find_run(None).summary.base.doubts
    owner.finish()
