"""Hands a starting `nofluke` or `pytest` over to a fork of the warm server.

The process that was started stays as a stand-in: it passes signals on, and ends as the fork ends.
Every Python process of the tests runs this, so it imports only what is built in and quick.
"""

# ruff: noqa: PTH109, PTH110, PTH123, PTH208

import _signal as signal
import marshal
import os
import sys
from itertools import takewhile

ADDRESS = "TESTS_WARM_SERVER"
# The tests' dependencies bring these, and they would slow down every pytest that a test starts.
UNUSED_PLUGINS = ("langsmith_plugin", "hypothesispytest", "time_machine")
# Replay starts its workers with this seed, and it serves as well for a process that asks for none.
HASH_SEED = {"PYTHONHASHSEED": "0"}
_PROGRAMS = ("nofluke", "pytest")
_XDIST_WORKER = "import sys;exec(eval(sys.stdin.readline()))"
_FLAGS = ("-B", "-P", "-u")
_SET_BY_FORK = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def fixed_at_start(environment=os.environ, streams=None):
    """What a fork cannot change. A process that differs from the server in any of it stays cold."""
    with open("/proc/self/status") as status:
        kernel = [line for line in status if line.startswith(("Umask", "Uid", "SigIgn", "SigBlk"))]
    prefixes = ("PYTHON", "LANG=", "LC_", "TZ=", "SSL_")
    environment = HASH_SEED | environment | dict.fromkeys(_SET_BY_FORK, "")
    if base_hook(environment):
        environment["PYTHONPATH"] = environment["PYTHONPATH"].partition(os.pathsep)[2]
    variables = sorted(f"{name}={value}" for name, value in environment.items())
    variables = [each for each in variables if each.startswith(prefixes)]
    streams = streams or (sys.stdin, sys.stdout, sys.stderr)
    return [sys.prefix, kernel, variables, [stream and stream.isatty() for stream in streams]]


def base_hook(environment=os.environ):
    """The folder of the import hook that nofluke gives a base's programs, if this is one."""
    folder = environment.get("PYTHONPATH", "").partition(os.pathsep)[0]
    return folder if os.path.exists(f"{folder}/layout.marshal") else None


def program_of(command):
    """The flags of a Python command line, and what it runs. None unless the server has that."""
    flags = list(takewhile(_FLAGS.__contains__, command[1:]))
    match command[1 + len(flags) :]:
        case ["-m", module, *_] if module.split(".")[0] in _PROGRAMS:
            return flags, module
        case ["-c", code] if code == _XDIST_WORKER:
            return flags, code
        case [script, *_] if script in [f"{sys.prefix}/bin/{name}" for name in _PROGRAMS]:
            return flags, script
    return None


def ask_for_fork(command, arguments, folder, environment, parent, files, streams=None):
    """The fork's process id, or 0 if it is refused, and the socket that will give its exit code.

    `files` says which of our open files the fork gets under each number.
    """
    import _socket as socket

    given = (command, arguments, folder, environment, parent, os.getpid(), list(files))
    message = marshal.dumps((*given, fixed_at_start(environment, streams)))
    rights = b"".join(number.to_bytes(4, sys.byteorder) for number in files.values())
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    if server.connect_ex(environment[ADDRESS]):
        sys.exit("The tests' warm server is gone.")  # Python would go on after another exception.
    server.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)])
    if not (fork := int(server.recv(32) or 0)):
        server.close()
    return fork, server


def hand_over():
    """Returns only if this process must run its program by itself."""
    if ADDRESS not in os.environ or not program_of(sys.orig_argv):
        return
    numbers = map(int, os.listdir("/proc/self/fd"))
    files = {number: number for number in numbers if os.path.exists(f"/proc/self/fd/{number}")}
    command = (sys.orig_argv, sys.argv, os.getcwd(), dict(os.environ), os.getppid())
    fork, server = ask_for_fork(*command, files)
    if not fork:
        return
    for number in _PASSED_ON:
        signal.signal(number, lambda number, _: os.kill(fork, number))
    for number in files:
        os.close(number)
    if (code := int(server.recv(32))) < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
