"""Whole stories through the command line, with a target whose failures follow a script."""

import pytest

AGENT = """
import itertools

SCRIPT = itertools.cycle("{script}")

def answer(input):
    return "30 days" if input == "refund" and next(SCRIPT) == "F" else "10 days"
"""


@pytest.fixture
def suite(project):
    names = ["refund", *(f"steady-{number}" for number in range(9))]
    expect = {"must_contain": ["10 days"]}
    project.write("cases.jsonl", [{"id": n, "input": n, "expect": expect} for n in names])
    project.write(
        "nofluke.toml",
        'name = "support"\ncases = "cases.jsonl"\nrepeats = 4\nconcurrency = 1\n'
        '[target]\npython = "agent:answer"\n',
    )
    project.write(".gitignore", "__pycache__\n")
    project.write("agent.py", AGENT.format(script="P"))
    project.commit()
    return project


def test_a_drop_from_the_first_accept_to_its_own(suite):
    assert suite.nofluke("run", "--repeats", 40, "--label", "before").code == 0
    assert "Commit nofluke.baseline.json" in suite.nofluke("accept").text
    suite.write("agent.py", AGENT.format(script="PPFF"))
    broke = suite.commit()

    red = suite.nofluke("run", "--label", "after")
    assert red.code == 1
    assert "refund fell from 100% (40 of 40)" in red.text
    assert "30 days" in red.text
    assert suite.nofluke("gate", "after").code == 1

    suite.git("switch", "-c", "innocent")
    innocent = suite.nofluke("run", "--json")
    assert innocent.code == 0
    assert "already fell on the default branch" in innocent.json["warnings"][0]
    suite.git("switch", "main")

    assert broke[:7] in suite.nofluke("history").out
    (series,) = suite.nofluke("history", "refund", "--json").json["cases"]
    assert (series["status"], series["change"]["first_after"]["commit"]) == ("changed", broke)
    assert suite.nofluke("compare", "before", "after").code == 2
    compared = suite.nofluke("compare", "before", "after", "--vary", "code", "--json").json
    assert (compared["delta"], compared["conclusion"]) == (pytest.approx(-0.05), "worse")
    assert "min_pass_rate =" in suite.nofluke("advise", "--min-pass-rate", 0.99).text

    assert suite.nofluke("accept", "after").code == 2
    assert suite.nofluke("accept", "after", "--case", "refund", "--reason", "policy").code == 0
    suite.commit()
    assert suite.nofluke("run").code == 0


def test_a_cap_leaves_a_suspect_unsettled_and_a_re_run_does_not_forget_it(suite):
    suite.nofluke("run", "--repeats", 40)
    suite.write("agent.py", AGENT.format(script="PPPF"))
    suite.git("switch", "-c", "change")
    suite.commit()

    def attempt(number, *options):
        job = {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "7", "GITHUB_RUN_ATTEMPT": str(number)}
        return suite.nofluke("run", "--json", *options, env=job)

    first = attempt(1, "--max-trials", 42)
    assert (first.code, first.json["unsettled"]) == (3, ["refund"])
    second = attempt(2, "--repeats", 3)
    assert (second.code, second.json["cases"]["refund"]["failures"]) == (1, 0)
    assert [each["verdict"] for each in second.json["attempts"]] == ["untrusted"]


def test_against_needs_no_history(suite):
    suite.write("agent.py", AGENT.format(script="PPFF"))
    done = suite.nofluke("run", "--against", "HEAD", "--json")
    assert (done.code, done.rules) == (1, ["regression"])
    assert [found["case"] for found in done.json["regressions"]] == ["refund"]
