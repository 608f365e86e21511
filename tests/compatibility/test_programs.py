"""Programs that users wrote against release 57b9411 print what they printed with it."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.suites import case, write_suite

PROGRAMS = Path(__file__).parent / "programs-57b9411"

AGENT = """
import sqlite3
import time

import nofluke

def search(question, faults):
    if faults:
        raise faults.pop()
    return nofluke.ToolCall("search", {{"query": question}})

def answer(question, context):
    if context.settings["hang"] == "in native code":
        first, second = (sqlite3.connect("locked", timeout=600) for _ in range(2))
        first.execute("begin exclusive")
        second.execute("begin exclusive")
    while context.settings["hang"]:
        try:
            time.sleep(600)
        except:
            pass
    faults = [nofluke.TransportError("busy", retry_after=0)] * (context.settings["tone"] == "warm")
    return nofluke.Reply(
        "no" if question == {broken!r} else f"ok, {{context.settings['tone']}}",
        tool_calls=[context.retry(search, question, faults)],
        input_tokens=10,
        cost_usd=0.5,
    )
"""
SETTINGS = '[settings]\ntone = "plain"\nhang = ""'

PRINTED = {
    "against_table": """\
hours base failures: 0 now: False
refund base failures: 0 now: True
1 ['refund']
""",
    "api_report": """\
True pass 0 1.0
hours 1 pass ok, warm 2
[{'name': 'search', 'arguments': {'query': 'hours'}}] 10 0.5 True
hours 2 pass ok, warm 2
[{'name': 'search', 'arguments': {'query': 'hours'}}] 10 0.5 True
refused
""",
    "api_timeout": """\
under a bare except F
in native code F
""",
}


@pytest.mark.parametrize("name", PRINTED)
def test_a_program_prints_what_it_did(project, name):
    cases = [case("hours", "hours"), case("refund", "refund")]
    write_suite(project, cases, AGENT.format(broken=None), tables=SETTINGS)
    project.nofluke("run", "--repeats", 60)
    project.nofluke("accept")
    project.commit()
    project.write("agent.py", AGENT.format(broken="refund"))

    program = [sys.executable, PROGRAMS / f"{name}.py"]
    done = subprocess.run(program, cwd=project.path, capture_output=True, text=True, timeout=30)

    assert (done.stdout, done.returncode) == (PRINTED[name], 0), done.stderr
