import compileall
import gc
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import certifi
import pytest
from hypothesis import settings
from support.clock import start_at_noon
from support.processes import run_to_end
from support.startup import sitecustomize, warm_start

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
start_at_noon()
gc.set_threshold(sitecustomize.ALLOCATIONS_BETWEEN_COLLECTIONS)

REPOSITORY = Path(__file__).parent.parent
MEMORY = "/dev/shm"
CLOSED_PORT = "http://127.0.0.1:9"
FOLDERS_WITH_SDKS = ("conversations", "retry", "targets", "trial", "wire")
FOLDERS_WITHOUT_PROCESSES = ("gate", "stats", "analysis", "shapes", "formats")
OUTSIDE_VARIABLES = ("GITHUB_", "GH_", "GITLAB_", "CI_", "NOFLUKE_", "OPENAI_", "ANTHROPIC_")


def pytest_configure(config):
    config.addinivalue_line("markers", "cold: start real interpreters, not forks of a warm one")
    # A shell ignores Ctrl-C for a job in the background, and our commands would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # An editable install has no bytecode, and under PYTHONDONTWRITEBYTECODE never gets any, so
    # each cold start would compile the whole package again.
    if not hasattr(config, "workerinput"):
        for folder in ("src", "tests/support"):
            compileall.compile_dir(REPOSITORY / folder, quiet=2, rx=re.compile("nofluke.templates"))
        trust_one_authority(config)
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The others would spin as numpy is imported.
        if sys.platform == "linux":
            keep_temporary_files_in_memory(config)
            start_warm_server(config)


def trust_one_authority(config):
    """Each SDK's client reads every authority's certificate, which costs more than its requests."""
    if "REAL_MODEL_URL" not in os.environ:
        first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----")
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["SSL_CERT_FILE"] = f"{folder.name}/authority.pem"
        Path(os.environ["SSL_CERT_FILE"]).write_text(first + end)


def keep_temporary_files_in_memory(config):
    """git and the journal make many small files. To look at them after the run, set TMPDIR."""
    if "TMPDIR" in os.environ or not os.access(MEMORY, os.W_OK):
        return
    room = os.statvfs(MEMORY)  # A container's is often tiny, and refuses to run programs.
    if room.f_bavail * room.f_frsize > 2**30 and not room.f_flag & os.ST_NOEXEC:
        folder = tempfile.TemporaryDirectory(dir=MEMORY, ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["TMPDIR"] = tempfile.tempdir = folder.name


def start_warm_server(config):
    """From now on, `nofluke` and `pytest` start as forks of this server, whoever starts them."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    address = f"{stack.enter_context(tempfile.TemporaryDirectory())}/warm"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-m", "warm_server", str(listener.fileno())],
            env=warm_start.HASH_SEED | os.environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    stack.enter_context(server)
    os.environ[warm_start.ADDRESS] = address


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """One worker rewrites a file's assertions, and the others wait and then read its bytecode."""
    if sys.platform != "linux" or not isinstance(collector, pytest.Module):
        return (yield)
    import fcntl

    with collector.path.open() as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", False)
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that no worker is left alone with it at the end.

    Its worker then takes the tests of browsers and SDKs, so that no other starts or imports them.
    That makes it large and slow to fork, so it goes on with tests that start no process.
    """
    order = ("test_fortnight.py", "test_browser.py", *FOLDERS_WITH_SDKS, *FOLDERS_WITHOUT_PROCESSES)

    def place(item):
        names = item.nodeid.partition("::")[0].split("/")
        return next((number for number, name in enumerate(order) if name in names), len(order))

    items.sort(key=place)


def pytest_collection_finish():
    """What is imported by now lives to the end, so no search for cycles need visit it."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def imports_frozen():
    """The same holds for what outlives a file's tests, which is mostly an SDK or scipy."""
    yield
    gc.collect()
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a timeout or another process."""
    return (os.cpu_count() or 1) + 1


@pytest.fixture(autouse=True, scope="session")
def sealed_environment():
    """No test sees the machine's CI, keys or git settings, or can reach a real API."""
    sealing = mock.patch.dict(os.environ)
    sealing.start()
    for name in list(os.environ):
        if name == "CI" or name.startswith(OUTSIDE_VARIABLES):
            del os.environ[name]
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GITHUB_API_URL"):
        os.environ[name] = CLOSED_PORT
    for name in ("PIP_NO_INDEX", "UV_OFFLINE", "npm_config_offline"):
        os.environ[name] = "true"
    os.environ["GIT_CONFIG_GLOBAL"] = os.devnull
    os.environ["GIT_CONFIG_SYSTEM"] = str(REPOSITORY / "tests/support/gitconfig")
    for role in ("AUTHOR", "COMMITTER"):
        os.environ[f"GIT_{role}_NAME"] = "test"
        os.environ[f"GIT_{role}_EMAIL"] = "test@example.invalid"
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["COLUMNS"] = "200"
    os.environ["PYTEST_ADDOPTS"] = " ".join(f"-p no:{name}" for name in warm_start.UNUSED_PLUGINS)
    yield dict(os.environ)
    sealing.stop()


@pytest.fixture(autouse=True)
def own_environment(sealed_environment, request):
    """Undoes what a test sets. After Dask's hash seed, for one, every start would be cold."""
    if request.node.get_closest_marker("cold"):
        os.environ.pop(warm_start.ADDRESS, None)
    yield
    now = dict(os.environ)
    for name in now.keys() - sealed_environment.keys():
        del os.environ[name]
    os.environ.update(sealed_environment.items() - now.items())


@pytest.fixture
def shared_data():
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def rules(self):
        return [reason["rule"] for reason in self.json["reasons"]]

    @property
    def text(self):
        """Both streams, with line wrapping undone."""
        return " ".join((self.out + self.err).split())


@dataclass
class Project:
    """A user's folder, and the real command line run in it."""

    path: Path

    def write(self, name, content):
        """Bytes and text are written as they are, and a list as JSON Lines."""
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run(self, *command, env=None, input=""):
        done = run_to_end(command, self.path, env, input)
        return Finished(done.returncode, done.stdout, done.stderr)

    def nofluke(self, *arguments, env=None, input=""):
        done = self.run(sys.executable, "-m", "nofluke", *arguments, env=env, input=input)
        assert done.code != 4, done.err
        return done

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message="change"):
        if not (self.path / ".git").exists():
            self.git("init", "-b", "main")
        self.git("add", "-A")
        said = self.git("-c", "core.abbrev=no", "commit", "--allow-empty", "-m", message)
        return re.search(r"(\w+)\] ", said)[1]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return Project(folder)


@pytest.fixture
def here(project, monkeypatch):
    """The project, also as this process's working folder."""
    monkeypatch.chdir(project.path)
    return project
