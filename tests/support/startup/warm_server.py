"""An interpreter that has imported nofluke and pytest, and forks for each start of either.

Importing them is most of what a short command costs. A fork gets the command line, folder,
environment, limits and open files of the process that it replaces (see warm_start.py). At its end
it waits for threads and runs exit hooks, but runs no destructors. It also differs in its process id
and group, and in what is imported already, and all forks share one hash seed. A test about any of
those uses the `cold` marker.
"""

import atexit
import ctypes
import fcntl
import gc
import inspect
import io
import marshal
import os
import pkgutil
import resource
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import PathDistribution, distributions, entry_points

import warm_start
from warm_start import UNUSED_PLUGINS, base_hook, fixed_at_start, program_of

# These read their settings or start threads as they are imported, so the server must not have them.
_TOO_EAGER = ("dask", "distributed", "langsmith", "numpy")
# pytest, or many a test's agent, imports these in mid-run.
_IMPORTED_LATER = ("encodings.idna", "pdb", "readline", "urllib3", "xdist.dsession")
_KINDS_OF_LIMIT = 16
_PIDFD_OPEN = 434  # conda-forge's builds of Python have no `os.pidfd_open`.


def main():
    listener, own_start = socket.socket(fileno=int(sys.argv[1])), fixed_at_start()
    if sys.stdin in select.select([listener, sys.stdin], [], [])[0]:
        return  # No test started anything.
    exit_codes = []
    atexit.register(leave_quickly, exit_codes)
    import_programs()
    try:
        run(*serve(listener, own_start))
    except SystemExit as end:
        exit_codes.append(end.code)
        raise


def leave_quickly(exit_codes):
    """The last exit hook. Freeing every object after it would be a third of a command's cost."""
    if exit_codes and isinstance(exit_codes[0], int):
        with suppress(OSError, ValueError):  # Python's own shutdown then reports the lost output.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_codes[0])


def import_programs():
    import pytest  # noqa: F401
    from _pytest.assertion.rewrite import AssertionRewritingHook
    from _pytest.config import default_plugins
    from pydantic import BaseModel

    import nofluke
    from nofluke.formats.prices import has_list_price
    from nofluke.report.pages import TEMPLATES

    sys.modules.update(dict.fromkeys(_TOO_EAGER))
    names = [module.name for module in pkgutil.walk_packages(nofluke.__path__, "nofluke.", id)]
    names += [f"_pytest.{plugin}" for plugin in default_plugins]
    plugins = [each for each in entry_points(group="pytest11") if each.name not in UNUSED_PLUGINS]
    names += [*_IMPORTED_LATER, *(plugin.module for plugin in plugins)]
    for name in names:
        if not name.endswith("__main__"):
            with suppress(Exception):  # A command that needs a broken module will report it.
                import_module(name)
    for name in _TOO_EAGER:
        del sys.modules[name]
    build_validators(BaseModel)
    remember_packages()
    # A worker loads the price list if it finds an HTTP library, as here it does.
    has_list_price("gpt-4o-mini")
    for page in ("report", "sweep", "head", "parts", "cases"):
        TEMPLATES.get_template(f"{page}.html")
    inspect.getsource(main.__code__)  # The first call indexes the files of all modules.
    # pytest would warn that it is too late to rewrite the assertions of these plugins.
    AssertionRewritingHook._warn_already_imported = lambda *_: None
    gc.freeze()  # A collection in a fork would copy every page that it looked at.


def remember_packages():
    """Each pytest reads every package's entry points, and the details of those with a plugin."""
    known = {}
    for package in distributions():
        has_plugin = package.entry_points.select(group="pytest11")
        for name in ("entry_points", "files", "metadata") if has_plugin else ("entry_points",):
            known[package._path, name] = getattr(package, name)

    def remembered(name):
        read = getattr(PathDistribution, name).fget
        return property(lambda it: known[key] if (key := (it._path, name)) in known else read(it))

    for name in ("entry_points", "files", "metadata"):
        setattr(PathDistribution, name, remembered(name))


def build_validators(model):
    """nofluke's models put this off until they are first used."""
    for subclass in model.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        build_validators(subclass)


def serve(listener, own_start):
    """Exits when the tests close our input. Returns only in a fork, with what it must run."""
    running = {}
    while (ready := select.select([sys.stdin, listener, *running], [], [])[0][0]) is not sys.stdin:
        if ready in running:
            fork, stand_in = running.pop(ready)
            os.close(ready)
            with stand_in, suppress(ConnectionError):
                stand_in.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
            continue
        stand_in, _ = listener.accept()
        message, files, *_ = socket.recv_fds(stand_in, 1 << 20, 64)
        *command, process_id, numbers, start = marshal.loads(message) if message else [None] * 3
        if start != own_start:
            stand_in.close()
        elif fork := os.fork():
            running[ctypes.CDLL(None).syscall(_PIDFD_OPEN, fork, 0)] = (fork, stand_in)
        else:
            for other in (listener, *(other for _, other in running.values())):
                other.detach()
            take_over(stand_in, dict(zip(numbers, files, strict=True)))
            for limit in range(_KINDS_OF_LIMIT):
                resource.setrlimit(limit, resource.prlimit(process_id, limit))
            return command
        for file in files:
            os.close(file)
    sys.exit()


def take_over(stand_in, files):
    """Hold the stand-in's files under their own numbers, and no others, and die when it dies."""
    os.setsid()
    lifeline = fcntl.fcntl(stand_in, fcntl.F_DUPFD_CLOEXEC, 512)
    stand_in.close()
    moved = {number: fcntl.fcntl(file, fcntl.F_DUPFD, lifeline) for number, file in files.items()}
    os.closerange(0, lifeline)
    for number, file in moved.items():
        os.dup2(file, number)
        os.close(file)
    # The kernel sends this signal as soon as the socket's other end closes.
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    os.write(lifeline, b"%d" % os.getpid())


def run(command, arguments, folder, environment, parent):
    # A target that kills its parent must reach the process that started it, and not this server.
    fork, real_parent = os.getpid(), os.getppid
    os.getppid = lambda: parent if os.getpid() == fork else real_parent()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.orig_argv, sys.argv[:] = command, arguments
    flags, program = program_of(command)
    open_streams(unbuffered="-u" in flags or bool(os.environ.get("PYTHONUNBUFFERED")))
    sys.dont_write_bytecode = "-B" in flags or bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    first_folder = {"-m": folder, "-c": ""}.get(arguments[0], program.rpartition("/")[0])
    del sys.path[0]
    if hook := base_hook():
        warm_start.hand_over = lambda: None  # The hook goes on to run our own sitecustomize.
        runpy.run_path(f"{hook}/sitecustomize.py", run_name="sitecustomize")
    sys.path[:0] = [] if "-P" in flags else [first_folder]
    if arguments[0] == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        exec(program, {"__name__": "__main__"})
    else:
        runpy.run_path(program, run_name="__main__")


def open_streams(unbuffered):
    """The server's stream objects remember what kind of file they were opened on."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        binary = open(number, f"{old.mode}b", 0 if number and unbuffered else -1, closefd=False)  # noqa: SIM115
        getattr(binary, "raw", binary).name = old.name
        by_line = name == "stderr" and not unbuffered
        new = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", by_line, unbuffered)
        new.mode = old.mode
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


if __name__ == "__main__":
    main()
