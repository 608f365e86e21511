import json
import os
import subprocess
import sys

import pytest
from support.chat_server import Body, ChatServer, Status
from support.suites import case, chat, problems, run, write_suite


@pytest.mark.parametrize(
    "agent",
    [
        """
        import threading
        everyone = threading.Barrier(24)
        def answer(text):
            everyone.wait(30)
            return text
        """,
        """
        import asyncio
        everyone = asyncio.Barrier(24)
        async def answer(text):
            await asyncio.wait_for(everyone.wait(), 30)
            return text
        """,
    ],
)
def test_python_targets_run_at_once(project, agent):
    write_suite(project, [case("a")], agent, top="concurrency = 24")

    assert run(project, repeats=24).counts("a") == (24, 0, 0)


def test_a_trial_cannot_change_the_next_ones_input_or_settings(project):
    agent = """
        def answer(messages, context):
            messages.append("more")
            context.settings["steps"] += 1
            return [len(messages), context.settings["steps"]]
    """
    write_suite(
        project, [case("a", ["hi"], {"equals": [2, 6]})], agent, tables="[settings]\nsteps = 1"
    )

    assert project.nofluke("run", "--set", "steps=5").code == 0


UNRULY = """
    import asyncio, sys, threading, time
    def answer(how):
        print("chatter")
        if how == "hangs":
            threading.Thread(target=time.sleep, args=(600,), daemon=False).start()
            time.sleep(600)
        if how == "exits":
            sys.exit(0)
        if how == "interrupts":
            raise KeyboardInterrupt
        plain = {"floods": "ok" * 9_000_000, "nothing": None, "half-a-character": "ok \\ud83d"}
        return plain[how] if how in plain else later(how)
    async def later(how):
        while how == "ignores-cancellation":
            try:
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                pass
        if how == "blocks-the-loop":
            time.sleep(600)
        if how == "exits-later":
            sys.exit(0)
        return "ok"
"""


def test_an_unruly_target_costs_one_trial_and_not_the_run(project):
    slow = ["hangs", "ignores-cancellation", "blocks-the-loop"]
    quick = ["exits", "exits-later", "interrupts", "floods", "nothing"]
    cases = [case(how, how, timeout=0.3) for how in slow]
    cases += [case(how, how) for how in (*quick, "half-a-character", "behaves")]
    write_suite(project, cases, UNRULY, top="concurrency = 1\nrepeats = 1")

    done = project.nofluke("run", "--json")

    outcomes = {name: found["outcomes"] for name, found in done.json["cases"].items()}
    assert outcomes == dict.fromkeys(slow + quick, "F") | {"half-a-character": "P", "behaves": "P"}
    assert (done.code, "chatter" in done.err) == (3, True)


COMMAND = """
input=$(cat)
case $input in
  hang) sleep 600 & echo $! > child.pid; wait ;;
  flood) yes ;;
  crash) echo "out of cheese" >&2; exit 1 ;;
  fault) test -e once || { touch once; exit 75; }; echo ok ;;
  tools) echo '{"nofluke": {"output": "ok", "tool_calls": ["search"], "cost_usd": 0.5}}' ;;
  *) echo "$input $NOFLUKE_CASE_ID $NOFLUKE_REPEAT" ;;
esac
"""


def test_a_command_target(project):
    cases = [case(name, name) for name in ("flood", "crash", "fault")]
    cases += [case("hang", "hang", timeout=2), case("tools", "tools", {"tool_called": "search"})]
    cases += [case("data", {"a": 1}, {"equals": '{"a": 1} data 1'})]
    write_suite(project, cases, target='command = "sh agent.sh"')
    project.write("agent.sh", COMMAND)

    ran = run(project, repeats=1)

    assert [ran.trial(row["id"])["outcome"][0] for row in cases] == list("ffpfpp")
    assert "out of cheese" in ran.trial("crash")["message"]
    assert (ran.summary["retries"]["total"], ran.summary["cost_usd"]) == (1, 0.5)
    child = (project.path / "child.pid").read_text().strip()
    state = subprocess.run(["ps", "-o", "stat=", "-p", child], capture_output=True, text=True)
    assert state.stdout.strip()[:1] in ("", "Z")


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_a_chat_target_sends_only_what_was_set_and_prices_its_tokens(project, kind):
    project.write("prompt.md", "Answer for {{ settings.shop }}.\n")
    more = 'system = "prompt.md", prompt = "Q: {{ question }}", prices = { input = 3, output = 15 }'
    with ChatServer(lambda request: "ok") as server:
        cases, settings = [case("a", {"question": "why?"})], '[settings]\nshop = "Acme"'
        write_suite(project, cases, target=chat(server, kind, more), tables=settings)
        summary = run(project, repeats=2).summary

    system, user = "Answer for Acme.", {"role": "user", "content": "Q: why?"}
    assert (
        server.requests[0].body
        == {
            "openai": {"model": "m", "messages": [{"role": "system", "content": system}, user]},
            "anthropic": {"model": "m", "max_tokens": 64, "system": system, "messages": [user]},
        }[kind]
    )
    assert (summary["input_tokens"], summary["output_tokens"]) == (200, 20)
    assert summary["cost_usd"] == pytest.approx(0.0009)


def test_multi_turn_input_is_sent_whole_or_played_turn_by_turn(project):
    history = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    with ChatServer(lambda request: f"ok {request.prompt}") as server:
        cases = [case("whole", history), case("played", ["one", "two"], {"equals": "ok two"})]
        write_suite(project, cases, target=chat(server), top="concurrency = 1")
        ran = run(project, repeats=1)

    assert (ran.code, server.requests[0].body["messages"]) == (0, history)
    assert [turn["content"] for turn in server.requests[2].body["messages"]] == [
        "one",
        "ok one",
        "two",
    ]


REPLIES = {
    "openai": {
        "tool": {
            "choices": [
                {"message": {"tool_calls": [{"function": {"name": "f", "arguments": '{"n": 1}'}}]}}
            ]
        },
        "refuse": {"choices": [{"message": {"content": None, "refusal": "No."}}]},
    },
    "anthropic": {
        "tool": {"content": [{"type": "tool_use", "id": "t", "name": "f", "input": {"n": 1}}]},
        "refuse": {"content": [], "stop_reason": "refusal"},
    },
}


@pytest.mark.parametrize("kind", REPLIES)
def test_tool_calls_and_refusals_are_read(project, kind):
    schema = {"type": "object"}
    project.write("tools.json", json.dumps([{"name": "f", "parameters": schema}]))
    cases = [
        case(
            "tool", "tool", {"tool_called": {"name": "f", "arguments": {"n": 1}}, "refusal": False}
        ),
        case("refuse", "refuse", {"refusal": True}),
    ]
    with ChatServer(lambda request: Body(REPLIES[kind][request.prompt])) as server:
        write_suite(project, cases, target=chat(server, kind, 'tools = "tools.json"'))
        ran = run(project)

    assert (ran.code, ran.summary["cost_usd"], ran.summary["input_tokens"]) == (0, None, None)
    assert (
        server.requests[0].body["tools"]
        == {
            "openai": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
            "anthropic": [{"name": "f", "input_schema": schema}],
        }[kind]
    )


def test_a_key_is_sent_but_never_stored_or_printed(project):
    key, password = "plain-looking-key-123", "url-password-456"

    def script(request):
        return Status(400, {"error": {"message": key}}) if request.prompt == "bad" else f"is {key}"

    with ChatServer(script) as server:
        settings = f'[settings]\ndb = "postgres://me:{password}@db/x"\napi_token = "{key}x"'
        target = chat(server, more='api_key_env = "MY_PROVIDER"')
        write_suite(project, [case("a"), case("b", "bad")], target=target, tables=settings)
        done = project.nofluke("run", "--set", f"password={password}", env={"MY_PROVIDER": key})

    assert server.requests[0].headers["authorization"] == f"Bearer {key}"
    files = [path for path in (project.path / ".nofluke").rglob("*") if path.is_file()]
    everything = done.text + "".join(path.read_text(errors="replace") for path in files)
    assert "is ***" in everything
    assert key not in everything and password not in everything


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ('python = "agent:answr"', 'Did you mean "answer"?'),
        ('python = "nowhere:answer"', 'there is no module "nowhere"'),
        ('python = "broken:answer"', "broken.py:1: importing broken raised ZeroDivisionError"),
        ('command = ["./missing"]', '"./missing" cannot be run'),
        ('openai = { model = "m", api_key_env = "UNSET_ONE" }', "UNSET_ONE is not set"),
        ('openai = { model = "m", system = "gone.md" }', "gone.md: cannot be read"),
        ('openai = { model = "m", prompt = "{{ nope }}" }', "cases.jsonl:1: the template"),
        ('anthropic = { model = "m" }', "requires max_tokens"),
        ('python = "agent:answer"\ncommand = "cat"', "exactly one of"),
    ],
)
def test_a_target_that_cannot_work_is_refused_before_any_trial(project, target, said):
    write_suite(project, [case("a")], target=target)
    project.write("broken.py", "1 / 0")

    assert said in problems(project)
    assert not list(project.path.glob(".nofluke/runs/*"))


@pytest.mark.skipif("REAL_MODEL_URL" not in os.environ, reason="set REAL_MODEL_URL to opt in")
def test_a_real_model_is_graded(project, request):
    example = request.config.rootpath / "examples" / "chat-model"

    done = project.nofluke(
        "run", example, "--json", "--set", f"target.base_url={os.environ['REAL_MODEL_URL']}"
    )

    assert (done.code, done.json["trials"]) == (0, 30)
    assert done.json["pass_rate"]["mean"] > 0 and done.json["output_tokens"] > 0


def test_a_target_that_ends_its_callers_process_does_not_exit_0(project):
    write_suite(project, [case("a")], "import os\ndef answer(text):\n    os._exit(0)\n")
    program = [sys.executable, "-c", "import nofluke; nofluke.run()"]

    done = subprocess.run(program, cwd=project.path, capture_output=True, text=True)

    assert (done.returncode, "ended the process" in done.stderr) == (3, True)


def test_a_target_may_change_the_working_folder(project):
    agent = """
        import os
        os.chdir("data")
        def answer(text, context):
            reply = text if context.repeat > 1 or os.path.exists("here") else "lost"
            os.chdir(context.workdir)
            return reply
    """
    write_suite(project, [case("a")], agent, top="concurrency = 1")
    project.write("data/here", "")

    ran = run(project)

    assert (ran.code, ran.folder.parent) == (0, project.path / ".nofluke/runs")


def test_a_setting_that_was_meant_for_the_model_or_the_gate_is_pointed_out(project):
    with ChatServer(lambda request: "ok") as server:
        write_suite(project, [case("a")], target=chat(server))
        notes = run(project, settings={"model": "big", "gate.min_pass_rate": 1}).summary["notes"]

    assert "--set target.model?" in notes[0] and "Edit nofluke.toml" in notes[1]
