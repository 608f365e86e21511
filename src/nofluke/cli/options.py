"""The options and arguments that commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from nofluke.lifecycle.options import RunOptions

path_argument = click.argument("path", type=click.Path(path_type=Path), default=".")
baseline_option = click.option("--baseline", metavar="RUN", help="Judge against this run.")
pool_option = click.option(
    "--pool/--no-pool",
    default=None,
    help="Count earlier attempts at the same code too. On in CI, off elsewhere.",
)
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a setting; target.NAME overrides a chat target's parameter.",
)


def run_options(assignments: tuple[str, ...], **asked: Any) -> "RunOptions":
    from nofluke.lifecycle.options import RunOptions
    from nofluke.report.progress import progress_on_stderr
    from nofluke.suite.loader import parse_overrides

    return RunOptions(overrides=parse_overrides(assignments), progress=progress_on_stderr, **asked)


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
