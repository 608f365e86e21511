"""Print a command's result on stdout, as text or as JSON.

`--json`, `--verbose` and the reserved stdout are kept in click's context, so that no command has to
hand them on.
"""

import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from nofluke.formats.lost_output import forgiving_copy

if TYPE_CHECKING:
    from nofluke.report.lines import Line


def _output_flag(*names: str, help: str) -> Callable[[Any], Any]:
    def keep(ctx: click.Context, param: click.Parameter, is_given: bool) -> None:
        ctx.meta[f"nofluke.{param.name}"] = is_given

    return click.option(*names, is_flag=True, expose_value=False, callback=keep, help=help)


json_option = _output_flag("--json", help="Print JSON alone on stdout.")
verbose_option = _output_flag(
    "--verbose",
    "-v",
    help="Print every reason and figure: intervals, pass^k, groups, what could have been caught.",
)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("nofluke.json"))


def is_verbose() -> bool:
    return bool(click.get_current_context().meta.get("nofluke.verbose"))


def reserve_stdout() -> None:
    """Send what a target prints to stderr, and keep the real stdout for this module.

    This is never undone, since a target that hung may print at any later time.
    """
    click.get_current_context().meta["nofluke.stdout"] = forgiving_copy(sys.stdout)
    os.dup2(2, 1)


def echo_result(result: object, lines: Iterable["str | Line"]) -> None:
    """Print `result` as JSON, or else the `lines` that describe it."""
    if wants_json():
        echo_json(result)
    else:
        echo_lines(lines)


def echo_json(value: object) -> None:
    """Print plain data, dataclasses or structs as JSON."""
    import msgspec

    from nofluke.formats.escape import inert_json

    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    _echo(inert_json(text).encode())


def echo_lines(lines: Iterable["str | Line"]) -> None:
    _echo("\n".join(map(_styled, lines)))


def _styled(line: "str | Line") -> str:
    if isinstance(line, str):
        return line
    return click.style(line.lead, fg=line.colour, bold=True) + line.text


def _echo(text: str | bytes) -> None:
    click.echo(text, click.get_current_context().meta.get("nofluke.stdout"))
