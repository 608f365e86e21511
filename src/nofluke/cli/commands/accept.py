import click

from nofluke.cli.options import echo_json, json_option


@click.command("accept")
@click.argument("run", required=False)
@click.option("--case", "cases", multiple=True, metavar="ID", help="Only this case. Repeatable.")
@click.option("--reason", help="Why the new rates are right. Needed to lower one.")
@json_option
def command(run: str | None, cases: tuple[str, ...], reason: str | None, as_json: bool) -> None:
    """Record a run's counts as expected, in nofluke.baseline.json.

    RUN is a run folder, an id or a label; by default, the latest run of this commit or branch.
    """
    from nofluke.commands.history.accept import accept_run
    from nofluke.report.accept import accepted_lines

    accepted = accept_run(run, cases=cases, reason=reason)
    if as_json:
        echo_json(accepted)
    else:
        click.echo("\n".join(accepted_lines(accepted)))
