"""What a suite's run learns of its base commit."""

import pytest
from support.chat_server import ChatServer
from support.suites import case, chat, run, write_suite

from nofluke import UsageError
from nofluke.commands.run import run_suite
from nofluke.lifecycle.checkout import base_checkout
from nofluke.lifecycle.options import RunOptions
from nofluke.sources.changed_graders import grader_doubts
from nofluke.sources.suite_plan import plan_suite
from nofluke.suite.loader import load_suite

AUTO = '[gate]\nagainst = "auto"\n'
AGENT_AND_CHECKS = """
    import tidy
    from pathlib import Path
    from limits import LONGEST
    def answer(text):
        return text + "{answer}"
    def own(output):
        return len(output) > {own}
    def through_a_module(output):
        return tidy.clean(output) == "ok"
    def through_a_name(output):
        return len(output) < LONGEST
    def from_a_file(output):
        return output == (Path(__file__).parent / "key.txt").read_text()
"""
CHECKS = ("own", "through_a_module", "through_a_name", "from_a_file")


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("answer", {}),
        ("own", {"agent.py": ("own",)}),
        ("clean", {"tidy.py": ("through_a_module",)}),
        ("longest", {}),
        ("key", {"key.txt": ("from_a_file",)}),
        ("script", {"lib.sh": ("command",)}),
        ("judge", {"judge.md": ("judged",)}),
    ],
)
def test_a_change_to_what_a_check_loads_is_doubted_for_its_cases_alone(here, edit, expected):
    def write(edit):
        def n(name):
            return int(name == edit)

        cases = [case(name, expect={"python": f"agent:{name}"}) for name in CHECKS]
        cases += [case("command", expect={"command": "sh check.sh"})]
        cases += [case("judged", expect={"judge": "Is it kind?"})]
        agent = AGENT_AND_CHECKS.format(answer=n("answer"), own=n("own"))
        write_suite(here, cases, agent, tables='[judge.openai]\nmodel = "m"\nsystem = "judge.md"')
        here.write("tidy.py", f"clean = lambda text: text[{n('clean')}:]\nunused = {n('unused')}")
        here.write("limits.py", f"BASE = {n('longest')}\nLONGEST = BASE + 9")
        here.write("check.sh", ". ./lib.sh")
        for file, name in (("key.txt", "key"), ("lib.sh", "script"), ("judge.md", "judge")):
            here.write(file, str(n(name)))

    write(None)
    commit = here.commit()
    write(edit)
    job = plan_suite(load_suite(here.path / "nofluke.toml"), RunOptions()).workload

    with base_checkout(commit) as base:
        found = grader_doubts(job, base, job.suite.config)

    assert {doubt.detail: doubt.cases for doubt in found} == expected


@pytest.mark.parametrize(
    ("old_agent", "setup", "why"),
    [
        (None, "", 'has no module "agent"'),
        ("import gone", "", "importing agent raised ModuleNotFoundError"),
        ("answer = str", 'base_setup = "exit 3"', "base_setup exited with code 3"),
    ],
)
def test_an_unusable_base_is_done_without_unless_it_was_named(here, old_agent, setup, why):
    here.write("agent.py" if old_agent else "README", old_agent or "")
    here.commit()
    write_suite(here, [case("a", "wrong")], tables=AUTO + setup)
    here.commit()

    ran = run(here)

    assert (ran.code, ran.rules, ran.summary["against"]) == (3, ["no_baseline"], None)
    assert why in ran.summary["witness"]["absent"]
    assert "nofluke-against" not in str(ran.summary)
    with pytest.raises(UsageError, match=why):
        run_suite(load_suite(here.path / "nofluke.toml"), RunOptions(against="HEAD~"))


def test_a_base_that_is_given_a_copy_of_a_changed_file_excuses_nothing(here):
    write_suite(here, [case("a", "a"), case("b", "b")], "from built import answer", tables=AUTO)
    here.write(".gitignore", "built.py\n")
    here.commit()
    for name in ("source.py", "built.py"):
        here.write(name, "def answer(text):\n    return 'ok' if text == 'a' else 'no'\n")
    here.git("add", "source.py")

    ran = run(here)

    assert ran.summary["witness"]["doubts"] == [{"kind": "todays_code", "detail": "built.py"}]
    assert ran.code == 3


def test_a_case_whose_request_is_the_same_gets_no_base_trial(here):
    def write(server, prompt):
        cases = [case("same", {"topic": "a"}), case("other", {"topic": "b"})]
        write_suite(here, cases, target=chat(server, more='prompt = "p.md"'), tables=AUTO)
        here.write("p.md", prompt)

    with ChatServer(lambda *_: "ok") as server:
        write(server, "{{ topic }}")
        here.commit()
        write(server, "{{ topic }}{% if topic == 'b' %}, briefly{% endif %}")
        ran = run(here)

    assert ran.summary["witness"]["unchanged"] == ["same"]
    assert {trial["case"] for trial in ran.trials if "reference" in trial.get("phase", "")} == {
        "other"
    }
