"""A target behaves as it does with no nofluke."""

import sys

import pytest
from support.suites import case, run, trials_in, write_suite

MAIN_THREAD_ONLY = """
    import signal, sqlite3, time
    db = sqlite3.connect(":memory:")
    def answer(text):
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))
        while text == "deaf":
            try:
                time.sleep(60)
            except BaseException:
                pass
        time.sleep(60 if text == "slow" else 0)
        return db.execute("select 'ok'").fetchone()[0]
    def check(output):
        return db.execute("select ?", [output]).fetchone() == ("ok",)
"""
SERIAL = "concurrency = 1\nrepeats = 1"


def test_at_concurrency_1_functions_run_on_the_importing_thread_also_after_an_overrun(project):
    cases = [case("slow", "slow", timeout=0.05), case("next", expect={"python": "agent:check"})]
    write_suite(project, cases, MAIN_THREAD_ONLY, top=SERIAL, tables="[gate]\nmin_pass_rate = 0")

    ran = run(project)

    assert "overran" in ran.trial("slow")["message"]
    assert ran.counts("next") == (1, 0, 0)


def test_a_main_thread_that_cannot_be_had_back_gets_a_new_process(project):
    cases = [case("deaf", "deaf", timeout=0.05), case("next")]
    write_suite(project, cases, MAIN_THREAD_ONLY, top=SERIAL, tables="[gate]\nmin_pass_rate = 0")

    project.nofluke("run", "--out", "out")

    assert [trial["outcome"] for trial in trials_in(project.path / "out")] == ["fail", "pass"]


def test_runs_share_one_event_loop(project, monkeypatch):
    loops = []
    monkeypatch.setattr(sys, "seen_loops", loops, raising=False)
    agent = """
        import asyncio, sys
        async def answer(text):
            sys.seen_loops.append(asyncio.get_running_loop())
            return text
    """
    for name in "ab":
        write_suite(project, [case("a")], agent, at=f"{name}/")

    assert (run(project).code, run(project, "a").code) == (0, 0)
    assert (len(loops), len(set(loops))) == (9, 1)


@pytest.mark.parametrize("call", ["block()", "asyncio.gather(block())"])
def test_a_blocking_call_is_named_and_takes_no_time_from_its_neighbours(project, call):
    agent = f"""
        import asyncio, time
        async def block():
            time.sleep(1.2)
        async def answer(text):
            await ({call} if text == "blocks" else asyncio.sleep(0))
            for _ in range(9):
                await asyncio.sleep(0)
            return "ok"
    """
    cases = [case("blocks", "blocks"), case("neighbour", timeout=0.8)]
    write_suite(project, cases, agent, top="repeats = 1")

    ran = run(project)

    assert (ran.code, ran.counts("neighbour")) == (0, (1, 0, 0))
    assert "blocking call in async code, at agent.py:4" in " ".join(ran.summary["notes"])


def test_a_forked_child_dies_of_terminate_and_holds_no_lock(project):
    agent = """
        import multiprocessing, os, pathlib, time
        def child(pipe):
            pipe.send([os.path.realpath(path) for path in pathlib.Path("/dev/fd").iterdir()])
            time.sleep(60)
        def answer(text):
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("fork").Process(target=child, args=(theirs,))
            process.start()
            holds_journal = "trials.jsonl" in str(ours.recv())
            process.terminate()
            process.join()
            return f"{process.exitcode} {holds_journal}"
    """
    write_suite(project, [case("a")], agent, top="repeats = 1")

    assert run(project).trial("a")["output"] == "-15 False"


@pytest.mark.parametrize(
    ("file", "packages", "statement"),
    [
        ("app/bot.py", ["app"], "from .words import OK"),
        ("app/bot.py", [], "from .words import OK"),
        ("app/sub/bot.py", ["app"], "from ..words import OK"),
        ("app/sub/bot.py", [], "from app.words import OK"),
        ("app/bot.py", ["app"], "from words import OK"),
        ("deep/app/bot.py", ["deep/app"], "from app.words import OK"),
        ("app/__init__.py", [], "from . import words; OK = words.OK"),
    ],
)
def test_a_file_imports_its_package_with_or_without_init(project, file, packages, statement):
    write_suite(project, [case("a")], target=f'python = "{file}:answer"', top="repeats = 1")
    for package in packages:
        project.write(f"{package}/__init__.py", "")
    project.write(file[: file.index("app/")] + "app/words.py", "OK = 'ok'")
    project.write(file, f"{statement}\ndef answer(text):\n    return OK\n")

    assert run(project).code == 0
    assert "app" not in sys.modules


@pytest.mark.parametrize(
    "body",
    [
        "import helper\ndef right(output):\n    return output == helper.CITY",
        "def right(output):\n    from helper import CITY\n    return output == CITY",
        "import keys.city\ndef right(output):\n    return output == keys.city.CITY",
    ],
)
@pytest.mark.parametrize("as_folders", [True, False])
def test_two_folders_may_each_have_a_helper(project, body, as_folders):
    cities = ("Oslo", "Rome")
    rows = [case(city, "Oslo", {"python": f"cases/{city}/check.py:right"}) for city in cities]
    write_suite(project, rows, top="repeats = 1")
    for city in cities:
        project.write(f"cases/{city}/check.py", body)
        project.write(f"cases/{city}/helper.py", f"CITY = {city!r}")
        project.write(f"cases/{city}/keys/city.py", "from helper import CITY")
        project.write(f"cases/{city}/case.yaml", "input: Oslo\nexpect:\n  python: check:right\n")
    if as_folders:
        config = project.path / "nofluke.toml"
        config.write_text(config.read_text().replace("cases.jsonl", "cases"))

    ran = run(project)

    assert [ran.trial(city)["outcome"] for city in cities] == ["pass", "fail"]


def test_no_advice_is_given_for_an_sdks_own_code_or_its_imports(project):
    project.write("site-packages/sdk.py", "import time\nasync def ask():\n    time.sleep(0.4)\n")
    project.write("site-packages/lazy_part.py", "import time\ntime.sleep(0.4)\n")
    agent = """
        import asyncio, os, sys
        sys.path.append(os.path.join(os.path.dirname(__file__), "site-packages"))
        import sdk
        async def answer(text):
            await asyncio.sleep(0.05 if text == "slow" else 0.9)
            if text == "slow":
                await sdk.ask()
                import lazy_part
            return "ok"
    """
    write_suite(project, [case("slow", "slow"), case("neighbour")], agent, top="repeats = 1")

    ran = run(project)

    assert ran.code == 0
    assert "blocking call" not in " ".join(ran.summary["notes"])
