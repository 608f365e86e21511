"""The command line: find the command, and turn what it raises into an exit code."""

import gc
import os
import sys
from typing import NoReturn

import click

from nofluke import __version__
from nofluke.cli.commands import judges, project, stored_runs, trials
from nofluke.formats.lost_output import forgiving_lost_output
from nofluke.model.errors import UsageError

BAD_USAGE, OUR_BUG, INTERRUPTED = 2, 4, 130
_SECONDS_TO_LEAVE = 5
# Most objects live to the end, so collecting after every 700, as Python does, only wastes time.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@click.group(
    cls=click.CommandCollection,
    sources=[trials.commands, stored_runs.commands, judges.commands, project.commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="nofluke")
def nofluke() -> None:
    """Run non-deterministic evals, and tell a real failure from a fluke.

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 untrusted, 4 a bug of ours.
    """


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _open_closed_streams()
    with forgiving_lost_output():
        code = _exit_code()
    if "threading" in sys.modules:
        _leave_despite_threads(code)
    gc.freeze()  # spares a last search for cycles
    sys.exit(code)


def _open_closed_streams() -> None:
    """Point closed standard streams at the null device, so that no file takes their descriptors."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
        name = ("stdin", "stdout", "stderr")[descriptor]
        setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r"))
    os.close(descriptor)


def _leave_despite_threads(code: int) -> None:
    """Force the exit after a few seconds, since Python would wait for a hung thread for ever."""
    import threading

    if threading.active_count() > 1:
        timer = threading.Timer(_SECONDS_TO_LEAVE, os._exit, (code,))
        timer.daemon = True
        timer.start()


def _exit_code() -> int:
    """Run the command, and print any error that it raises."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        return _run_command()
    except click.ClickException as error:
        error.show()
        return BAD_USAGE
    except UsageError as error:
        from nofluke.formats.escape import plain
        from nofluke.formats.mask import masked

        for cause, place, fix in (masked(list(problem)) for problem in error.problems):
            click.echo(plain(f"error: {place}: {cause}" if place else f"error: {cause}"), err=True)
            for line in (fix or "").splitlines():
                click.echo(f"  {plain(line)}", err=True)
        return BAD_USAGE
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except Exception:
        import traceback

        from nofluke.formats.mask import masked

        click.echo(masked(traceback.format_exc()), err=True, nl=False)
        click.echo("This is a bug in nofluke. Please report it with the lines above.", err=True)
        return OUR_BUG


def _run_command() -> int:
    try:
        return int(nofluke.main(prog_name="nofluke", standalone_mode=False) or 0)
    except Exception:
        from nofluke.formats.writes import needing_space  # not before, so that --help stays quick

        with needing_space():
            raise
