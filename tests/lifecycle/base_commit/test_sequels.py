"""A run with a base commit, when it is merged from shards, judged again or narrowed."""

import shutil

import pytest
from support.base_projects import NAMES, Team
from support.suites import case

from nofluke.commands.accept import accept_run
from nofluke.commands.gate import gate_run
from nofluke.commands.merge import merge_runs
from nofluke.commands.run import resume_run, run_suite
from nofluke.lifecycle.options import RunOptions
from nofluke.model.summary import Shard
from nofluke.suite.loader import load_suite


@pytest.fixture
def team(here, monkeypatch):
    return Team(here, monkeypatch)


def test_a_job_with_no_history_still_knows_that_the_base_was_in_doubt(team):
    team.commit()
    team.run(repeats=1)
    team.branch()
    team.project.commit()
    team.provider_breaks("c")
    ran = team.run(settings={"model": "other"}, out="../artifact")
    shutil.rmtree(".nofluke")

    assert (ran.rules, gate_run("../artifact").summary.verdict) == (["no_baseline"], "untrusted")


def test_shards_merge_where_only_one_found_the_base_unusable(team):
    team.commit()
    team.run()
    team.project.write("agent.py", "raise RuntimeError('broken')")
    team.project.commit()
    team.branch()
    team.commit(cases=[case(name, name) for name in (*NAMES, "z")])
    suite = load_suite(team.project.path / "nofluke.toml")
    shards = [run_suite(suite, RunOptions(shard=Shard(index, 2))) for index in (1, 2)]
    assert sorted(bool(shard.summary.against) for shard in shards) == [False, True]

    merged = merge_runs([str(shard.folder) for shard in shards], RunOptions()).summary

    assert (merged.verdict, merged.against) == ("pass", None)
    assert "broken" in merged.base.absent


def test_a_case_that_is_accepted_as_failing_can_be_run_alone(team):
    team.commit()
    team.commit("b")
    team.run()
    accept_run(None, cases=["b"], reason="it is no longer asked")
    team.project.commit("accept")
    team.project.commit("notes")

    assert team.run(cases=["b"]).code == 0


CACHED_ON_THE_BASE = """
echo go >> "$CALLS"; [ $(wc -l < "$CALLS") -lt 20 ] || exit 1
cat > results.json <<END
{"results": {"version": 3, "results": [{"id": "$$", "success": true, "provider": {"id": "p"},
 "prompt": {"label": "l"}, "testCase": {"description": "a", "assert": [{"type": "contains"}]},
 "gradingResult": {"pass": true, "componentResults": [{"pass": true}]},
 "response": {"output": "ok", "cached": $(cat cached)}}]}}
END
"""


def test_exec_does_not_keep_asking_a_base_that_answers_from_its_cache(team):
    team.project.write(".gitignore", "results.json\n")
    team.project.write("tool.sh", CACHED_ON_THE_BASE)
    for cached in ("true", "false"):
        team.project.write("cached", cached)
        team.project.commit()

    said = team.project.nofluke(
        "exec", "--against=auto", "--report=results.json", "--format=promptfoo", "sh", "tool.sh"
    )

    assert (said.code, len(team.calls.read_text().split())) == (0, 3 + 1), said.text


def test_a_configured_branch_is_not_its_own_base(team):
    for broken in ("", "b"):
        team.write(broken)
        suite = team.project.path / "nofluke.toml"
        suite.write_text(suite.read_text().replace('"auto"', '"main"'))
        team.project.commit()

    assert team.run().blamed == ["b"]


def test_a_resumed_run_names_what_todays_gate_loosens(team):
    team.commit()
    team.commit(gate="confirm_budget = 1")
    stopped = team.run()
    team.write(gate="catch_drop = 0.9")

    resumed = resume_run(str(stopped.folder), RunOptions()).summary

    assert resumed.base.loosened == ("catch_drop from 0.4 to 0.9",)
