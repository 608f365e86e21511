import click

from nofluke.cli.options import FiniteRange, echo_json, json_option


@click.command("advise")
@click.argument("run", required=False)
@click.option("--suite", help="By default, the suite of the latest run.")
@click.option("--min-pass-rate", type=FiniteRange(0, 1), help="Try this minimum pass rate.")
@click.option("--repeats", type=click.IntRange(1, 10_000), help="Try this many repeats.")
@click.option(
    "--false-alarm-rate",
    type=FiniteRange(1e-9, 0.5),
    help="How often the suggested minimum may go red by chance.",
)
@click.option(
    "--drop",
    type=FiniteRange(0, 1, min_open=True),
    default=0.03,
    show_default=True,
    help="The fall in pass rate to catch.",
)
@json_option
def command(
    run: str | None,
    suite: str | None,
    min_pass_rate: float | None,
    repeats: int | None,
    false_alarm_rate: float | None,
    drop: float,
    as_json: bool,
) -> None:
    """Say what each sensitivity costs, and what min_pass_rate fits, from recent runs or one RUN."""
    from nofluke.commands.history.advise import advise_on
    from nofluke.report.advise import advice_lines

    advice = advise_on(
        run,
        suite=suite,
        bar=min_pass_rate,
        false_alarm_rate=false_alarm_rate,
        repeats=repeats,
        drop=drop,
    )
    if as_json:
        echo_json(advice)
    else:
        click.echo("\n".join(advice_lines(advice)))
