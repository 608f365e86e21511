"""The options that commands share, and the output of `--json`."""

from collections.abc import Iterable
from typing import Any, TextIO

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on stdout.")
baseline_option = click.option("--baseline", metavar="RUN", help="Judge against this run.")
pool_option = click.option(
    "--pool/--no-pool",
    default=None,
    help="Count earlier attempts at the same code too. On in CI, off elsewhere.",
)

_VERBOSE = "nofluke.verbose"
verbose_option = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    expose_value=False,
    callback=lambda ctx, param, value: ctx.meta.update({_VERBOSE: value}),
    help="Print every reason and figure: intervals, pass^k, groups, what could have been caught.",
)


def is_verbose() -> bool:
    return bool(click.get_current_context().meta.get(_VERBOSE))


class FiniteRange(click.FloatRange):
    """A range that refuses `nan`, which click's lets through. No rate is under a minimum of nan."""

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number: float = super().convert(value, param, ctx)
        if number != number:
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def not_blank(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    """Refuse an empty value, so that an unset variable in CI cannot switch an option off."""
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty. Give a value, or leave the option out.")
    return text


def echo_json(value: object, file: TextIO | None = None) -> None:
    """Print plain data, dataclasses or structs as JSON."""
    import msgspec

    from nofluke.formats.escape import inert_json

    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    click.echo(inert_json(text).encode(), file)


def echo_result(result: object, lines: Iterable[str], as_json: bool) -> None:
    """Print `result` as JSON, or else the `lines` that describe it."""
    if as_json:
        echo_json(result)
    else:
        click.echo("\n".join(lines))
