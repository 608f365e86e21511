import platform
import subprocess
import sys

import pytest
from support.suites import case, write_suite

AGENT = """
    import ctypes, threading
    leave, together = ctypes.CDLL(None).exit, threading.Barrier(8)
    def answer(text):
        together.wait()
        leave(0)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_native_exit_is_no_pass_for_a_program_that_runs_a_suite(project):
    write_suite(project, [case("a")], AGENT, top="repeats = 8\nconcurrency = 8")
    program = [sys.executable, "-c", "import nofluke; nofluke.run('.')"]

    done = subprocess.run(program, cwd=project.path, capture_output=True, text=True, timeout=120)

    assert (done.returncode, "ended the process" in done.stderr) == (3, True)
