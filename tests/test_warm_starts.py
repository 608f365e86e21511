"""The forks that stand in for nofluke and pytest must act like the real thing."""

import os
import signal
import subprocess
import sys

import pytest

from nofluke.lifecycle.checkout import base_checkout

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every start is cold")

PYTEST = [sys.executable, "-m", "pytest", "-qs", "--assert=plain", "-p", "probe"]
SURROUNDINGS = """
import atexit, os, sys

print("nofluke.cli" in sys.modules)
print(sys.argv, sys.orig_argv, sys.path, os.getcwd(), os.getppid(), os.environ["WORD"], input())
print(sorted(n for n in os.listdir("/proc/self/fd") if int(n) < 500), file=sys.stderr)
print(sys.stdout, sys.stdout.line_buffering, sys.stdout.write_through, sys.dont_write_bytecode)

from nofluke.formats import clock

print(clock.now().date())
atexit.register(print, "at exit")
raise SystemExit(7)
"""
IMPORTS = """
import os, sys

sys.path.append(os.environ["LIB"])
import agent

print("nofluke.cli" in sys.modules, agent.VERSION, sys.path, sys.dont_write_bytecode)
raise SystemExit
"""
WAITING = "import time\nprint(flush=True)\ntime.sleep(60)\n"


@pytest.mark.parametrize("flags", [(), ("-B", "-u")])
def test_a_fork_has_the_surroundings_of_a_real_start(project, monkeypatch, flags):
    project.write("probe.py", SURROUNDINGS)
    monkeypatch.setenv("WORD", "ours")
    command = [sys.executable, *flags, *PYTEST[1:]]

    warm = project.run(*command, input="typed\n")
    monkeypatch.delenv("TESTS_WARM_SERVER")
    cold = project.run(*command, input="typed\n")

    assert (warm.out.split()[0], cold.out.split()[0]) == ("True", "False")
    assert (warm.code, warm.out.replace("True", "False", 1), warm.err) == (7, cold.out, cold.err)


@pytest.mark.parametrize("variable", ["PYTHONHASHSEED", "TZ"])
def test_a_setting_that_python_reads_at_its_start_makes_the_start_cold(project, variable):
    project.write("probe.py", "import sys\nsys.exit('nofluke.cli' in sys.modules)\n")

    assert project.run(*PYTEST, env={variable: "12"}).code == 0


def test_a_fork_in_a_base_checkout_has_the_import_hook_of_a_real_start(here):
    here.write("probe.py", IMPORTS)
    here.write("lib/agent.py", "VERSION = 'base'")
    commit = here.commit()
    here.write("lib/agent.py", "VERSION = 'change'")

    with base_checkout(commit) as base:
        in_base, env = type(here)(base.folder), base.environment | {"LIB": str(here.path / "lib")}
        warm = in_base.run(*PYTEST, env=env)
        cold = in_base.run(*PYTEST, env=env | {"PYTHONHASHSEED": "12"})

    assert warm.out.startswith("True base ")
    assert warm.out.replace("True", "False", 1) == cold.out


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_fork(project, number):
    project.write("probe.py", WAITING)

    with subprocess.Popen(PYTEST, cwd=project.path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.kill(process.pid, number)
        process.communicate(timeout=30)

    assert process.returncode == -number
