import click

from nofluke.cli.history_sync import SUBCOMMANDS
from nofluke.cli.options import echo_json, json_option


@click.command("history")
@click.argument("case", required=False)
@click.option("--cases", is_flag=True, help="Each case's rate, and whether it changed.")
@click.option("--suite", help="By default, the suite of the latest run.")
@click.option("--branch", help="Only the runs of this branch.")
@click.option(
    "--last", type=click.IntRange(1, 10**6), default=30, show_default=True, help="How many runs."
)
@json_option
def _show(
    case: str | None, cases: bool, suite: str | None, branch: str | None, last: int, as_json: bool
) -> None:
    """Show rates over the last runs: for each commit, each case, or one CASE."""
    from nofluke.commands.history.reading import read_history
    from nofluke.report.history import history_lines

    history = read_history(suite=suite, last=last, branch=branch, case=case, cases=cases)
    if as_json:
        echo_json(history)
    else:
        click.echo("\n".join(history_lines(history, one_case=case is not None)))


class _History(click.Group):
    """Runs `_show` unless the first word names a subcommand. `history -- add` is the case "add"."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: object,
    ) -> click.Context:
        is_subcommand = bool(args) and args[0] in self.commands
        if is_subcommand:
            return super().make_context(info_name, args, parent, **extra)
        if self.commands:
            _show.epilog = f"Subcommands, each with its own --help: {', '.join(self.commands)}."
        return _show.make_context(info_name, args, parent, **extra)


command = _History("history", SUBCOMMANDS, help=_show.help)
