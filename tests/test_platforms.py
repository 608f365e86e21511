"""What macOS and Windows do differently, simulated on Linux."""

import json
import locale
import os
import resource
import socket
import ssl
import subprocess
import sys

import pytest
from support.suites import case, run, write_suite

from nofluke.formats.certificates import tls_context
from nofluke.formats.references import split_command

OWN_LOOP = """
import asyncio, socket

def answer(text):
    asyncio.run(asyncio.sleep(0))
    if text == "connect":
        socket.socket().connect(("127.0.0.1", 9))
    return "ok"
"""
# The base's pytest must have connected before this is loaded.
NO_SOCKETS_ON_THE_BASE = "import socket\nsocket.create_connection = socket.socket.connect = None"

NO_PASS_FDS = """
import subprocess

def start(self, *arguments, real=subprocess.Popen.__init__, **options):
    assert not options.get("pass_fds"), "pass_fds not supported on Windows."
    real(self, *arguments, **options)

subprocess.Popen.__init__ = start
"""


def pair_over_loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.socket()
        client.connect(server.getsockname())
        return server.accept()[0], client


def test_an_event_loops_own_connection_is_no_breach_but_any_other_is(project, monkeypatch):
    monkeypatch.setattr(socket, "socketpair", pair_over_loopback)
    cases = [case("loop"), case("connect", "connect")]
    write_suite(project, cases, OWN_LOOP, top="deterministic = true\nconcurrency = 1")
    ran = run(project)
    assert [ran.trial(name)["outcome"] == "pass" for name in ("loop", "connect")] == [True, False]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["sh", "-c", r"printf 'caf\351 \200'"], "café €"),
        ([sys.executable, "-S", "-c", "print(input()[::-1])"], "京東 é"),
    ],
    ids=["prints cp1252", "python"],
)
def test_a_command_is_understood_where_the_system_has_a_code_page(
    project, monkeypatch, command, expected
):
    monkeypatch.setattr(locale, "getencoding", lambda: "cp1252")
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    target = f"command = {json.dumps(command)}"
    cases = [case("a", "é 東京", {"equals": expected})]
    write_suite(project, cases, target=target, top="repeats = 1")
    assert run(project).counts("a") == (1, 0, 0)


def test_a_backslash_is_part_of_a_path_only_on_windows(monkeypatch):
    line = r"""tools\agent.exe "C:\My Files\\" 'a b' #1"""
    assert split_command(line) == ["toolsagent.exe", "C:\\My Files\\", "a b", "#1"]
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        words = split_command(line)
    assert words == [r"tools\agent.exe", "C:\\My Files\\\\", "a b", "#1"]


def test_pytest_runs_its_base_with_no_file_handed_down(project):
    project.write("nofluke.toml", '[gate]\nagainst = "auto"')
    project.write("conftest.py", NO_SOCKETS_ON_THE_BASE)
    project.write("test_it.py", "from agent import OK\ndef test_it(): assert OK")
    project.write("agent.py", "OK = True")
    base = project.commit()
    project.write("agent.py", "OK = False")
    project.write("conftest.py", NO_PASS_FDS)

    done = project.run(sys.executable, "-m", "pytest", "--nofluke")

    assert done.code == 1 and "regression" in done.text and base[:7] in done.text


def test_more_trials_at_once_than_the_first_limit_of_open_files(project):
    cases = [case(f"c{number}") for number in range(24)]
    target = 'command = ["sh", "-c", "sleep 0.3; echo ok"]'
    write_suite(project, cases, target=target, top="concurrency = 24\nrepeats = 1")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    done = subprocess.run(
        [sys.executable, "-m", "nofluke", "run"],
        cwd=project.path,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, hard)),
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_python_with_no_authorities_gets_mozillas_and_any_other_keeps_its_own(
    monkeypatch, tmp_path
):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    assert tls_context.__wrapped__().get_ca_certs() == []

    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "missing"))
    context = tls_context.__wrapped__()
    assert context.get_ca_certs() and context.verify_mode == ssl.CERT_REQUIRED
