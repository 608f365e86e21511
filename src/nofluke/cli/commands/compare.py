import click

from nofluke.cli.options import echo_json, json_option


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.option("--vary", type=click.Choice(["code"]), help="The code is the thing under test.")
@json_option
def command(a: str, b: str, vary: str | None, as_json: bool) -> None:
    """Show B minus A, and whether that is more than noise.

    A and B are each a run folder, an id or a label.
    """
    from nofluke.commands.history.compare import compare_runs
    from nofluke.report.compare import comparison_lines

    comparison = compare_runs(a, b, vary_code=vary == "code")
    if as_json:
        echo_json(comparison)
    else:
        click.echo("\n".join(comparison_lines(comparison)))
