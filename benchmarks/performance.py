"""Measure what nofluke itself costs. docs/performance.md has the figures and the commands."""

import argparse
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

HARNESS = Path(__file__).parent / "harness"
NOFLUKE = str(Path(sys.executable).with_name("nofluke"))
PYTEST = str(Path(sys.executable).with_name("pytest"))
CLOSED_PORT = "http://127.0.0.1:9"
ENVIRONMENT = {
    **{name: os.environ[name] for name in ("PATH", "HOME")},
    **dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), CLOSED_PORT),
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


def _kilobytes_with_children(pid: int) -> int:
    """On Linux. A page that several share is counted once."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    own = sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return own + sum(_kilobytes_with_children(int(child)) for child in " ".join(lists).split())


@contextmanager
def _memory_samples(pid: int) -> Iterator[list[int]]:
    samples, done = [0], threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            samples.append(_kilobytes_with_children(pid))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def measure(command: Sequence[object], folder: Path, times: int = 1) -> Cost:
    """The whole process, start-up included; the median of `times` runs.

    `wait4` adds up the CPU of the children that the process waited for, as nofluke does for its
    own. Of their memory it gives only the largest, so the sum is sampled.
    """
    costs = []
    for _ in range(times):
        with tempfile.TemporaryFile() as log:
            started = time.monotonic()
            words = list(map(str, command))
            process = subprocess.Popen(words, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)
            with _memory_samples(process.pid) as samples:
                _, status, used = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                log.seek(0)
                sys.exit(
                    f"{words} exited with {process.returncode}:\n{log.read().decode()[-3000:]}"
                )
        megabytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        megabytes = max(megabytes, max(samples) * 1024 / 1e6)
        costs.append(Cost(used.ru_utime + used.ru_stime, time.monotonic() - started, megabytes))
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def chat_server(latency: float) -> Iterator[str]:
    command = [sys.executable, HARNESS / "server.py", str(latency)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@contextmanager
def suite(cases: int, repeats: int, concurrency: int, url: str | None = None) -> Iterator[Path]:
    target = f'openai = {{ base_url = "{url}", model = "m" }}' if url else 'python = "agent:answer"'
    with scratch() as folder:
        (folder / "nofluke.toml").write_text(
            f'name = "benchmark"\ncases = "cases.jsonl"\nrepeats = {repeats}\n'
            f"concurrency = {concurrency}\n[target]\n{target}\n"
        )
        (folder / "agent.py").write_text('async def answer(question):\n    return "ok"\n')
        with (folder / "cases.jsonl").open("w") as file:
            for n in range(cases):
                row = {
                    "id": f"case-{n}",
                    "input": f"question {n}",
                    "expect": {"must_contain": "ok"},
                }
                print(json.dumps(row), file=file)
        yield folder


def peers(options: argparse.Namespace) -> None:
    shape = (1000, 3, 32)
    with chat_server(0) as url:
        for name, address in (("no-op", None), ("loopback", url)):
            with suite(*shape, address) as folder:
                ours = measure([NOFLUKE, "run"], folder, 3).cpu
            print(f"{name}: nofluke {ours:.2f} CPU s")
            for tool in (*options.tools, *(["aiohttp"] if address else [])):
                command = [
                    options.peers,
                    HARNESS / "peers.py",
                    tool,
                    *shape,
                    *filter(None, [address]),
                ]
                with scratch() as folder:
                    theirs = measure(command, folder, 1 if tool == "inspect-ai" else 3).cpu
                print(f"{name}: {tool} {theirs:.2f} CPU s; nofluke takes {ours / theirs:.2f} of it")


def _cpu_with_sdk(trials: int, *, is_seen: bool, **settings: object) -> float:
    with suite(trials, 1, 8) as folder:
        shutil.copy(HARNESS / "sdk_agent.py", folder / "agent.py")
        config = folder / "nofluke.toml"
        table = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        config.write_text(f"wire = {json.dumps(is_seen)}\n{config.read_text()}[settings]\n{table}")
        cpu = measure([NOFLUKE, "run", "--out", "run"], folder).cpu
        run = json.loads((folder / "run/summary.json").read_text())
    if is_seen and not (run["requests"] == trials and run["cost_usd"] and not run["cost_gaps"]):
        sys.exit("Not every request was seen and priced, so the measurement is void.")
    return cpu


def wire(options: argparse.Namespace) -> None:
    """Each figure is a run less a run of one trial, which leaves out start-up. Runs alternate, and
    the least of each kind counts, since other work on the machine only ever adds to one."""
    trials = options.requests
    with chat_server(0) as url:
        for messages, stream in itertools.product((1, 20), (False, True)):
            kinds = [(True, messages), (False, messages), (False, 0)]
            least: dict[tuple[bool, int, int], float] = {}
            for _, size, (is_seen, turns) in itertools.product(
                range(options.rounds), (1, trials + 1), kinds
            ):
                cpu = _cpu_with_sdk(size, is_seen=is_seen, url=url, messages=turns, stream=stream)
                least[is_seen, turns, size] = min(cpu, least.get((is_seen, turns, size), cpu))
            seen, unseen, idle = (least[*kind, trials + 1] - least[*kind, 1] for kind in kinds)
            added, sdk = (seen - unseen) / trials, (unseen - idle) / trials
            print(
                f"wire, {messages} messages, {'streamed' if stream else 'not streamed'}: adds "
                f"{added * 1e6:.0f} µs to the SDK's {sdk * 1e6:.0f} µs, {added / sdk:.3f} of it; "
                f"start-up {least[*kinds[0], 1] - least[*kinds[1], 1]:+.2f} s"
            )


def _commit(folder: Path, *first: list[str]) -> None:
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for step in (*first, ["add", "."], [*identity, "commit", "-m", "change"]):
        measure(["git", *step], folder)


def replay(options: argparse.Namespace) -> None:
    """A change to the README of an agent that makes three requests of a second each."""
    replayed = []
    for cases, concurrency in ((30, 8), (300, 80)):
        with chat_server(1) as url, suite(cases, 3, concurrency) as folder:
            shutil.copy(HARNESS / "sdk_agent.py", folder / "agent.py")
            with (folder / "nofluke.toml").open("a") as config:
                config.write('[gate]\nagainst = "auto"\n[replay]\nenabled = true\n[settings]\n')
                config.write(f'url = "{url}"\nmessages = 5\nstream = false\nrequests = 3\n')
            (folder / ".gitignore").write_text("__pycache__\n")
            _commit(folder, ["init", "-b", "main"])
            measure([NOFLUKE, "run"], folder)
            (folder / "README.md").write_text("A typo.")
            _commit(folder, ["switch", "-c", "change"])
            replayed.append(cost := measure([NOFLUKE, "run"], folder))
            live = measure([NOFLUKE, "run", "--no-replay"], folder)
        print(
            f"replay, {cases} cases: {cost.wall:.1f} s against {live.wall:.1f} s live, "
            f"{cost.wall / live.wall:.2f} of it; {cost.megabytes:.0f} MB against "
            f"{live.megabytes:.0f} MB, {cost.megabytes / live.megabytes:.2f}x"
        )
    print(f"replay: ten times the cases take {replayed[1].wall / replayed[0].wall:.1f}x the time")


def latency(options: argparse.Namespace) -> None:
    trials, concurrency, seconds = 20_000, 256, 0.2
    with chat_server(seconds) as url, suite(trials // 10, 10, concurrency, url) as folder:
        wall = measure([NOFLUKE, "run"], folder, 3).wall
    ideal = trials * seconds / concurrency
    print(f"latency: {wall:.1f} s against an ideal of {ideal:.1f} s, {wall / ideal:.2f}x")


def startup(options: argparse.Namespace) -> None:
    with scratch() as folder:
        ours = measure([NOFLUKE, "--help"], folder, 21).wall
        # Without plugins, so that what else is installed does not flatter the comparison.
        theirs = measure([PYTEST, "--disable-plugin-autoload", "--help"], folder, 21).wall
    print(f"--help: nofluke {ours:.3f} s, pytest {theirs:.3f} s, {ours / theirs:.2f} of it")


def _scaling(name: str, small: Cost, large: Cost) -> None:
    print(
        f"{name}: 100,000 in {small.wall:.1f} s and {small.megabytes:.0f} MB; 1,000,000 in "
        f"{large.wall:.1f} s and {large.megabytes:.0f} MB; {large.wall / small.wall:.1f}x the time"
    )


def scale(options: argparse.Namespace) -> None:
    for repeats in options.repeats:
        costs = []
        for trials in (100_000, 1_000_000):
            with suite(trials // repeats, repeats, 32) as folder:
                costs.append(measure([NOFLUKE, "run"], folder))
        _scaling(f"run, {repeats} trials a case", *costs)


def importing(options: argparse.Namespace) -> None:
    for repeats in options.repeats:
        costs, draw = [], random.Random(0)
        for rows in (100_000, 1_000_000):
            with scratch() as folder:
                with (folder / "results.csv").open("w") as file:
                    print("case,trial,passed", file=file)
                    for row in range(rows):
                        passed = int(draw.random() < 0.9)
                        print(f"case-{row // repeats},{row % repeats + 1},{passed}", file=file)
                costs.append(measure([NOFLUKE, "import", "results.csv"], folder))
        _scaling(f"import, {repeats} trials a case", *costs)


def history(options: argparse.Namespace) -> None:
    """The past runs are copies of one real run of an agent that passes nine times in ten."""
    with suite(500, 3, 8) as folder:
        with (folder / "nofluke.toml").open("a") as config:
            config.write("[gate]\nmin_pass_rate = 0\nconfirm_budget = 0\n")
        (folder / "agent.py").write_text(
            "import random\ndef answer(question, context):\n"
            "    draw = random.Random(f'{question}{context.repeat}').random()\n"
            "    return 'ok' if draw < 0.9 else 'no'\n"
        )
        _commit(folder, ["init", "-b", "main"])
        measure([NOFLUKE, "run", "--out", "latest"], folder)
        alone = measure([NOFLUKE, "gate", "latest"], folder, 5).wall
        latest = json.loads((folder / "latest/summary.json").read_text())
        for age in range(1, 2001):
            started = datetime.fromisoformat(latest["started_at"]) - timedelta(hours=age)
            past = {"run_id": f"past-{age}", "started_at": started.isoformat()}
            past |= dict.fromkeys(("commit", "tree"), f"{age:040x}")
            (run := folder / ".nofluke/runs" / past["run_id"]).mkdir()
            (run / "summary.json").write_text(json.dumps(latest | past))
        first = measure([NOFLUKE, "gate", "latest"], folder).wall
        indexed = measure([NOFLUKE, "gate", "latest"], folder, 5).wall
        command = [NOFLUKE, "gate", "latest", "--json"]
        judged = json.loads(subprocess.check_output(command, cwd=folder, env=ENVIRONMENT))
    print(
        f"gate: {alone:.2f} s with no history; with 2,000 runs {first:.2f} s while indexing, then "
        f"{indexed:.2f} s ({indexed - alone:+.2f} s; baseline of {judged['baseline']['runs']})"
    )


PARTS = {
    each.__name__: each
    for each in (peers, wire, replay, latency, startup, scale, importing, history)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the peers")
    parser.add_argument(
        "--tools", nargs="+", default=["pydantic-evals", "inspect-ai"], help="peers"
    )
    parser.add_argument("--repeats", type=int, nargs="+", default=[10], help="trials a case")
    parser.add_argument("--requests", type=int, default=3000, help="in one run of `wire`")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each kind in `wire`")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for part in arguments.parts or PARTS:
        PARTS[part](arguments)
