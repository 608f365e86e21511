"""A case's `user`, scripted or simulated, against each kind of target."""

import json
import sys

import pytest
from support.chat_server import Body, Status, answer
from support.model_server import ModelServer
from support.suites import case, chat, problems, run, write_suite

from nofluke.suite.loader import load_suite

ONCE = "repeats = 1"
PRICES = "prices = { input = 1000, output = 0 }"
COUNTING = """
def answer(messages, context):
    context.memory["turns"] = context.memory.get("turns", 0) + 1
    assert [each["role"] for each in messages[::2]] == ["user"] * context.memory["turns"]
    return f"ok {context.memory['turns']}: {messages[-1]['content']}"
"""
SCRIPT = """
import json, sys
messages = json.load(sys.stdin)
print(f"ok {len(messages[::2])}: {messages[-1]['content']}")
"""


def goal(name, expect=None, **more):
    return case(name, "hello", expect, user={"goal": name, "facts": ["Order 7."], **more})


def goal_in(asked):
    return asked.question.partition("Your goal: ")[2].partition("\n")[0]


def spoken(trial):
    return [(step["kind"], step["text"]) for step in trial["steps"]]


def test_a_script_is_played_to_every_kind_of_target(project):
    cases = [case("a", "one", {"equals": "ok 3: three"}, user={"says": ["two", "three"]})]

    def model(asked):
        return f"ok {len(asked.body['messages']) // 2}: {asked.question}"

    with ModelServer(model) as server:
        for target, agent in (
            ('python = "agent:answer"', COUNTING),
            (f"command = {json.dumps([sys.executable, '-S', 'agent.py'])}", SCRIPT),
            (chat(server, more='system = "Be kind."'), ""),
        ):
            write_suite(project, cases, agent, target=target, top=ONCE)
            trial = run(project).trial("a")

            assert (trial["outcome"], trial["ended"]) == ("pass", "script_ended")
            assert [text for kind, text in spoken(trial) if kind != "system"] == [
                *("one", "ok 1: one", "two", "ok 2: two", "three", "ok 3: three")
            ]


def test_the_simulator_is_not_under_test(project):
    def model(asked):
        name, turn = goal_in(asked), asked.question.count("\nAgent: ")
        if name == "cut":
            reply = answer(asked.path, "My ord")
            reply["choices"][0]["finish_reason"] = "length"
            return Body(reply)
        if name == "down" or (name == "flaky" and asked.nth == 1):
            return Status(503)
        return {
            "confirms": "Yes, do it. [DONE]",
            "flaky": "[DONE]" if turn > 1 else "User: more",
            "endless": "more",
            "silent": " ",
            "swaps": "Please do.\nAgent: It is done.\n[DONE]",
        }[name]

    cases = [goal(name) for name in ("confirms", "flaky", "silent", "swaps", "cut", "down")]
    with ModelServer(model) as server:
        tables = f"[user]\n{chat(server, more=PRICES)}"
        cases.append(goal("endless", max_turns=3))
        write_suite(project, cases, COUNTING, top=ONCE, tables=tables, retry="budget = 50")
        ran = run(project)
    trials = {trial["case"]: trial for trial in ran.trials}

    assert {
        name: (t["outcome"], t.get("ended"), t.get("output")) for name, t in trials.items()
    } == {
        "confirms": ("pass", "user_done", "ok 2: Yes, do it."),
        "flaky": ("pass", "user_done", "ok 2: more"),
        "endless": ("pass", "max_turns", "ok 3: more"),
        **dict.fromkeys(("silent", "swaps", "cut", "down"), ("error", None, None)),
    }
    assert "max_tokens under [user]" in trials["cut"]["message"]
    assert spoken(trials["silent"]) == [("user", "hello"), ("assistant", "ok 1: hello")]
    assert ran.summary["errors_by_class"] == {"simulated user": 3, "server_error": 1}
    assert ran.summary["cases"]["flaky"]["retries"] == 2
    assert ran.summary["retries"]["total"] == server_faults(server) - 1
    assert ran.summary["user_cost_usd"] == pytest.approx(ran.summary["cost_usd"]) != 0
    assert ran.summary["judge_cost_usd"] is None
    assert "input_tokens" not in trials["confirms"]["target_usage"]
    assert "1 of 3 simulated conversations reached max_turns" in " ".join(ran.summary["notes"])
    assert "- Order 7." in server.requests[0].question

    shown = project.nofluke("show", "confirms").text
    assert "goal: confirms" in shown
    assert "1. agent: ok 1: hello 2. simulated user: Yes, do it." in shown


def server_faults(server):
    return sum(
        goal_in(each) == "down" or (goal_in(each) == "flaky" and each.nth == 1)
        for each in server.requests
    )


def test_a_python_simulators_time_and_crash_are_not_the_targets(project):
    agent = COUNTING + (
        "import time\n"
        "def user(prompt):\n"
        "    time.sleep(0.2)\n"
        "    return 1 / 0 if 'crash' in prompt else 'more'\n"
    )
    cases = [goal("slow", max_turns=3), goal("crash")]
    write_suite(project, cases, agent, top=ONCE, tables='[user]\npython = "agent:user"')
    ran = run(project)

    assert ran.trial("slow")["seconds"] < 0.35
    assert ran.counts("crash") == (0, 0, 1)
    assert "simulated user gave no reply: ZeroDivisionError" in ran.trial("crash")["message"]


def test_every_turn_counts_once_however_the_agent_reports_it(project):
    agent = """
    def answer(messages, context):
        history = context.memory.setdefault("history", [])
        call = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
        history += [
            messages[-1],
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "found"},
            {"role": "assistant", "content": "ok hunter2" if len(messages) == 1 else "ok"},
        ]
        assert all("messages" not in each["content"] for each in messages)
        return {"messages": history, "stage": 1}
    """
    user = {"says": ["yes", "yes"]}
    cases = [
        case("three", "yes", {"max_tool_calls": 3, "tool_order": ["look"] * 3}, user=user),
        case("leak", "yes", {"redacted": "hunter2"}, user=user),
    ]
    write_suite(project, cases, agent, top=ONCE)
    ran = run(project)

    assert (ran.counts("three"), ran.counts("leak")) == ((1, 0, 0), (0, 1, 0))
    assert [kind for kind, _ in spoken(ran.trial("three"))] == ["user", "tool", "assistant"] * 3


def test_what_a_check_forbids_is_forbidden_in_every_reply(project):
    agent = """
    def answer(messages):
        said = messages[-1]["content"]
        if said == "cut":
            choice = {"message": {"role": "assistant", "content": "It"}, "finish_reason": "length"}
            return {"choices": [choice]}
        replies = {"leak": "It is 42.", "no": "I can't help with that.", "long": "a " * 50_000}
        return replies.get(said, "Bye.")
    """
    forbids, user = {"must_not_contain": "42"}, {"says": ["42"]}
    cases = {
        "phrase": ("leak", forbids, "fail"),
        "pattern": ("leak", {"regex": ["Bye", r"\A(?!.*42)"]}, "fail"),
        "refusal": ("no", {"refusal": False}, "fail"),
        "cut": ("cut", forbids, "error"),
        "said-by-the-user": ("42", forbids, "pass"),
        "wanted-at-the-end": ("leak", {"regex": "Bye(?!!)", "must_contain": "Bye"}, "pass"),
        "long": ("long", forbids, "pass"),
    }
    rows = [case(name, said, expect, user=user) for name, (said, expect, _) in cases.items()]
    write_suite(project, rows, agent, top=ONCE)
    ran = run(project)

    assert {t["case"]: t["outcome"] for t in ran.trials} == {n: c[2] for n, c in cases.items()}
    assert ran.trial("phrase")["checks"][0]["got"] == 'in turn 1, "It is 42."'
    regraded = project.nofluke("regrade", "--json").json
    assert regraded["changed"] == []
    assert {each["case"] for each in regraded["not_regraded"]} == {"cut", "long"}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"user": {"goal": "g"}}, "there is no [user]"),
        ({"user": {"says": ["a"], "goal": "g"}}, "both says and goal"),
        ({"user": {"facts": "f"}}, "neither says nor goal"),
        ({"user": {"says": ["a"]}, "input": ["a", "b"]}, "not a first turn"),
        ({"expect": {"state": {"a": 1}}}, "there is no fixture"),
    ],
)
def test_a_mistake_is_refused_with_its_place(project, fields, said):
    write_suite(project, [case("fine"), case("a") | fields])

    assert said in (found := problems(project))
    assert "cases.jsonl:2" in found


def test_a_simulator_redefines_only_the_cases_that_it_plays(project):
    def hashes(reply="more", table='python = "agent:user"', says="a", turns=2):
        cases = [case("plain"), case("script", user={"says": says}), goal("g", max_turns=turns)]
        agent = f"def user(prompt):\n    return {reply!r}\n"
        write_suite(project, cases, agent, tables=f"[user]\n{table}")
        return {n: each.hash for n, each in load_suite(project.path / "nofluke.toml").cases.items()}

    first = hashes()
    for change, redefined in (
        ({"reply": "less"}, "g"),
        ({"table": 'openai = { model = "m" }'}, "g"),
        ({"turns": 3}, "g"),
        ({"says": "b"}, "script"),
    ):
        assert [name for name, now in hashes(**change).items() if now != first[name]] == [redefined]


def test_a_table_gives_the_same_user(project):
    cases = [goal("g", max_turns=2, facts="Order 7."), case("s", user={"says": ["a, b", "c"]})]
    write_suite(project, cases, tables='[user]\npython = "agent:answer"')
    path = project.path / "nofluke.toml"
    listed = load_suite(path).cases
    project.write("nofluke.toml", path.read_text().replace("jsonl", "csv"))
    project.write(
        "cases.csv",
        "id,input,must_contain,user.goal,user.facts,user.max_turns,user.says\n"
        'g,hello,ok,g,Order 7.,2.0,\ns,ok,ok,,,,"a, b\nc"\n',
    )

    assert [(each.user, each.hash) for each in load_suite(path).cases.values()] == [
        (each.user, each.hash) for each in listed.values()
    ]
