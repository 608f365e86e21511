"""Each request goes to its own trial, or else to none: never to another."""

import threading

import pytest
from support.model_server import Call
from support.plain_agent import ASK, figures
from support.suites import case, run, write_suite

ALL_AT_ONCE = "concurrency = 4\nrepeats = 1"
QUESTIONS = ["a", "b", "c", "d"]

HANDOVERS = """
import contextvars, threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

executor, pool = ThreadPoolExecutor(2), ThreadPool(2)
under_way = threading.Barrier(4)

def on_thread(work, *arguments):
    (thread := threading.Thread(target=work, args=arguments)).start()
    thread.join()

async def in_tasks(text):
    await asyncio.gather(ask_async(text), asyncio.wait_for(ask_async(text), 30))
    await asyncio.to_thread(ask, text)
    await asyncio.get_running_loop().run_in_executor(executor, ask, text)

def answer(text):
    under_way.wait()
    on_thread(ask, text)
    on_thread(on_thread, ask, text)
    on_thread(lambda: executor.submit(ask, text).result())
    list(executor.map(ask, [text] * 2))
    pool.map(ask, [text] * 2)
    pool.apply(ask, [text])
    asyncio.run(in_tasks(text))
    return "ok"
"""


def test_threads_pools_and_tasks_keep_their_trial(project, server):
    write_suite(project, [case(q, q) for q in QUESTIONS], ASK + HANDOVERS, top=ALL_AT_ONCE)

    ran = run(project)

    assert {t["case"]: figures(t) for t in ran.trials} == server.billed
    assert ran.summary["requests"] == 4 * 12


# The first trial starts the worker and ends last. The others ask once themselves, and once by it.
THREAD_WORKER = """
import queue, threading, time
from concurrent.futures import Future, ThreadPoolExecutor

jobs, started, others = queue.Queue(), threading.Event(), threading.Barrier(4)

def work():
    for text, future in iter(jobs.get, None):
        future.set_result(SEND)

def answer(text):
    if text == "a":
        START
        started.set()
    started.wait()
    ask(text)
    jobs.put(("delete " + text, future := Future()))
    future.result()
    others.wait()
    time.sleep(0.1 * (text == "a"))
    return "ok"
"""
TASK_WORKER = """
jobs, started, others = asyncio.Queue(), asyncio.Event(), asyncio.Barrier(4)

async def work():
    while True:
        text, future = await jobs.get()
        future.set_result(await SEND)

async def answer(text):
    global worker
    if text == "a":
        worker = asyncio.create_task(work())
        started.set()
    await started.wait()
    await ask_async(text)
    jobs.put_nowait(("delete " + text, future := asyncio.Future()))
    await future
    await others.wait()
    await asyncio.sleep(0.1 * (text == "a"))
    return "ok"
"""
A_THREAD = "threading.Thread(target=work, daemon=True).start()"
A_JOB = "ThreadPoolExecutor().submit(work); threading.Timer(1.5, jobs.put, [None]).start()"
WORKERS = {
    "thread": THREAD_WORKER.replace("START", A_THREAD).replace("SEND", "ask(text)"),
    "thread with a pool": THREAD_WORKER.replace("START", A_THREAD).replace(
        "SEND", "ThreadPoolExecutor().submit(ask, text).result()"
    ),
    "job of a pool": THREAD_WORKER.replace("START", A_JOB).replace("SEND", "ask(text)"),
    "task": TASK_WORKER.replace("SEND", "ask_async(text)"),
    "task with tasks": TASK_WORKER.replace("SEND", "asyncio.create_task(ask_async(text))"),
    "task with threads": TASK_WORKER.replace("SEND", "asyncio.to_thread(ask, text)"),
}


@pytest.mark.parametrize("worker", WORKERS)
def test_a_shared_workers_forbidden_call_passes_no_trial(project, server, worker):
    server.script = lambda asked: Call("delete", {}) if "delete" in asked.question else "ok"
    cases = [case(q, q, {"forbidden_tools": ["delete"]}) for q in QUESTIONS]
    write_suite(project, cases, ASK + WORKERS[worker], top=ALL_AT_ONCE)

    ran = run(project)

    assert [(t["outcome"], t.get("input_tokens")) for t in ran.trials] == [("error", None)] * 4
    assert figures(ran.summary) == server.total


def test_a_worker_that_is_given_each_callers_context_is_placed(project, server):
    agent = TASK_WORKER.replace("SEND", "text[1].run(asyncio.create_task, ask_async(text[0]))")
    agent = "import contextvars" + agent.replace(
        '"delete " + text', "(text, contextvars.copy_context())"
    )
    write_suite(project, [case(q, q) for q in QUESTIONS], ASK + agent, top=ALL_AT_ONCE)

    assert {t["case"]: figures(t) for t in run(project).trials} == server.billed


def test_one_trial_at_a_time_gets_the_requests_of_a_shared_worker(project, server):
    agent = WORKERS["thread"].replace("Barrier(4)", "Barrier(1)").replace('"delete " + ', "")
    agent = agent.replace('if text == "a"', "if not started.is_set()")
    cases = [case(q, q) for q in QUESTIONS]
    write_suite(project, cases, ASK + agent, top="concurrency = 1\nrepeats = 1")

    assert {t["case"]: figures(t) for t in run(project).trials} == server.billed


STRAGGLER = """
import contextvars, threading

next_began, sent = threading.Event(), threading.Event()

def late():
    next_began.wait()
    ask("late")
    sent.set()

def answer(text, context):
    if context.repeat == 1:
        threading.Thread(target=contextvars.copy_context().run, args=[late]).start()
        return "ok"
    next_began.set()
    sent.wait()
    return ask("own")
"""


def test_what_a_trial_sends_after_its_end_counts_only_in_the_total(project, server):
    write_suite(project, [case("a")], ASK + STRAGGLER, top="concurrency = 1\nrepeats = 2")

    ran = run(project)

    assert figures(ran.trials[1]) == server.billed["own"]
    assert figures(ran.summary) == server.total


def test_a_request_that_nobody_waited_for_leaves_the_cost_unknown(project, server):
    agent = """
async def answer(text):
    slow = asyncio.create_task(ask_async("slow"))
    await ask_async(text)
    slow.cancel()
    await asyncio.wait([slow])
    return "ok"
"""
    arrived, over = threading.Event(), threading.Event()

    def script(asked):
        (arrived.set() or over if asked.question == "slow" else arrived).wait(30)
        return "ok"

    server.script = script
    write_suite(project, [case("a")], ASK + agent, top="repeats = 1")

    (trial,) = run(project).trials
    over.set()

    assert (trial["requests"], trial.get("cost_usd"), trial["gaps"]) == (2, None, ["no_tokens"])


JUDGED = """
import queue, threading
from concurrent.futures import Future

jobs, under_way = queue.Queue(), threading.Barrier(4)

def work():
    for text, future in iter(jobs.get, None):
        future.set_result(ask(text))

threading.Thread(target=work, daemon=True).start()

def answer(text):
    return ask(text)

def check(output):
    return "ok" in ask("check " + output)

def check_by_worker(output):
    under_way.wait()
    jobs.put(("check " + output, future := Future()))
    return "ok" in future.result()

def judge(prompt):
    ask("judge")
    return '{"score": 1, "reason": "fine"}'
"""


def test_a_judges_and_a_checks_requests_count_apart_from_the_targets(project, server):
    cases = [case(q, q, {"python": "agent:check", "judge": "It is fine."}) for q in QUESTIONS]
    judge = '[judge]\npython = "agent:judge"'
    write_suite(project, cases, ASK + JUDGED, top=ALL_AT_ONCE, tables=judge)

    ran = run(project)

    for trial in ran.trials:
        assert figures(trial["target_usage"]) == server.billed[trial["case"]]
        assert (trial["requests"], trial.get("gaps")) == (3, None)
        assert [step["kind"] for step in trial["steps"]] == ["user", "assistant"]
    assert figures(ran.summary) == server.total


def test_the_requests_of_a_worker_that_checks_share_count_in_the_total(project, server):
    cases = [case(q, q, {"python": "agent:check_by_worker"}) for q in QUESTIONS]
    write_suite(project, cases, ASK + JUDGED, top=ALL_AT_ONCE)

    assert figures(run(project).summary) == server.total
