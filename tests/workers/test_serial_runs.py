"""`nofluke.run` at concurrency 1 ends a call that overruns, and code keeps its thread."""

import subprocess
import sys
from textwrap import dedent

import pytest
from support.suites import case, write_suite

SERIAL = "concurrency = 1\nrepeats = 1\ntimeout = 0.2"
CALLER = "import nofluke\nfor case in nofluke.run().summary['cases'].values():\n"
CALLER += "    print(case['outcomes'])\n"

WAYS_TO_HANG = """
import ctypes, sqlite3, threading, time
lock = threading.Lock()

def mutex():
    mutex, library = ctypes.create_string_buffer(128), ctypes.CDLL(None)
    library.pthread_mutex_lock(mutex)
    library.pthread_mutex_lock(mutex)

def sqlite_lock():
    first, second = (sqlite3.connect("db", timeout=100) for _ in "12")
    first.execute("begin exclusive")
    second.execute("begin exclusive")

def busy():
    while True:
        pass

def bare_except():
    while True:
        try:
            time.sleep(60)
        except:
            pass

def nested_excepts():
    while True:
        try:
            while True:
                try: bare_except()
                except: time.sleep(0.01)
        except:
            continue

def holds_a_lock():
    with lock:
        nested_excepts()

def retries_itself():
    try:
        time.sleep(60)
    except:
        retries_itself()

def answer(way):
    if way != "ok":
        globals()[way]()
    return "ok"

async def answer_later(way):
    return answer(way)

def check(way):
    return answer(way) == "ok"

def judge(prompt):
    mutex()
"""


def outcomes(project, before=""):
    project.write("caller.py", "import gc; gc.set_threshold(100_000)\n" + dedent(before) + CALLER)
    # -E leaves out the tests' own start-up code, whose use of `signal` asks for the main thread.
    program = [sys.executable, "-E", "caller.py"]
    return "".join(
        subprocess.check_output(program, cwd=project.path, text=True, timeout=45).split()
    )


@pytest.mark.parametrize("function", ["answer", "answer_later"])
def test_a_target_is_ended_however_it_hangs(project, function):
    cases = [case("native", "mutex"), case("swallows", "bare_except"), case("z")]
    write_suite(project, cases, WAYS_TO_HANG, target=f'python = "agent:{function}"', top=SERIAL)

    assert outcomes(project) == "FFP"


def test_so_are_a_check_and_a_judge(project):
    cases = [
        case("check", "mutex", {"python": "agent:check"}),
        case("judge", "", {"judge": "Good."}),
    ]
    judge = '[judge]\npython = "agent:judge"'
    write_suite(
        project, cases, WAYS_TO_HANG, target='python = "echo:answer"', top=SERIAL, tables=judge
    )
    project.write("echo.py", "def answer(text):\n    return text or 'ok'\n")

    assert outcomes(project) == "EE"


@pytest.mark.parametrize("way", ["sqlite_lock", "busy", "holds_a_lock", "retries_itself"])
def test_code_that_needs_the_main_thread_is_ended_and_keeps_that_thread(project, way):
    needs_it = """
db, hang = sqlite3.connect(":memory:"), answer
def answer(way):
    hang(way)
    with lock:
        return db.execute("select 'ok'").fetchone()[0]
"""
    write_suite(project, [case("a", way), case("z")], WAYS_TO_HANG + needs_it, top=SERIAL)
    keeps_its_tracer = """
        import atexit, os, sys
        sys.settrace(tracer := lambda *_: None)
        atexit.register(lambda: sys.gettrace() is tracer or os._exit(1))
    """

    assert outcomes(project, keeps_its_tracer) == "FP"


# Each has the target's body, and what the calling program does first.
TIED_TO_THEIR_THREAD = {
    "an alarm": ("import helper; helper.alarm()", "import helper"),
    "the caller's connection": (
        "sys.db.execute('select 1')",
        "import sqlite3, sys; sys.db = sqlite3.connect(':memory:')",
    ),
    "the caller's thread-local": (
        "sys.local.user",
        "import sys, threading; sys.local = threading.local(); sys.local.user = 1",
    ),
    "a connection that the caller uses later": (
        "import store; store.db()",
        "import atexit, os, store; atexit.register(lambda: print(*store.db().execute('select 1')))",
    ),
    "the event loop": ("asyncio.get_event_loop().run_until_complete(asyncio.sleep(0))", ""),
}


@pytest.mark.parametrize("name", TIED_TO_THEIR_THREAD)
def test_code_that_is_tied_to_its_thread_works(project, name):
    body, before = TIED_TO_THEIR_THREAD[name]
    agent = f"import asyncio, sys\ndef answer(text):\n    {body}\n    return text\n"
    write_suite(project, [case("a")], agent, top="concurrency = 1\nrepeats = 2")
    project.write("helper.py", "import signal\ndef alarm(): signal.signal(signal.SIGALRM, print)")
    store = "import functools, sqlite3\ndb = functools.cache(lambda: sqlite3.connect(':memory:'))"
    project.write("store.py", store)

    assert outcomes(project, f"{before}\n") == ("PP(1,)" if "store" in before else "PP")


def test_a_target_and_its_check_share_a_thread_and_the_callers_state(project):
    agent = """
        import __main__, threading
        def answer(text):
            __main__.threads.append(threading.get_ident())
            return text
        def check(output):
            return bool(answer(output))
    """
    cases = [case("a", expect={"python": "agent:check"})]
    write_suite(project, cases, agent, top="concurrency = 1\nrepeats = 2")
    caller = """
        import atexit
        threads = []
        atexit.register(lambda: print(len(threads), len(set(threads))))
    """

    assert outcomes(project, caller) == "PP41"
