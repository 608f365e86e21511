from support.suites import case, write_suite

from nofluke.commands.suite_run.planning import plan_suite
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.base_commit import Doubt
from nofluke.store.find import find_run
from nofluke.suite.loading import load_suite


def test_what_is_learned_of_the_base_is_stored_before_the_run_ends(project, monkeypatch):
    monkeypatch.chdir(project.path)
    write_suite(project, [case("a")], "def answer(text):\n    return text\n")
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "suite"]):
        project.git(*step)
    options, doubt = RunOptions(against="HEAD"), Doubt("settings", "timeout")
    plan = plan_suite(load_suite(project.path / "nofluke.toml", {}), options)
    owner = RunOwner(plan.run, options).begin()

    owner.doubt(doubt)

    assert doubt in find_run(None).summary.base.doubts
    owner.finish()
