import click

from nofluke.cli.options import (
    FiniteRange,
    baseline_option,
    json_option,
    pool_option,
    verbose_option,
)


@click.command("gate")
@click.argument("run", required=False)
@baseline_option
@click.option(
    "--min-pass-rate", type=FiniteRange(0, 1), help="Fail under this pass rate; 0 only measures."
)
@click.option(
    "--max-error-share", type=FiniteRange(0, 1), help="The share of trials that may error."
)
@click.option(
    "--errors",
    type=click.Choice(["ungraded", "fail"]),
    help="fail scores errors as failures, as leaderboards do.",
)
@pool_option
@verbose_option
@json_option
def command(
    run: str | None,
    baseline: str | None,
    min_pass_rate: float | None,
    max_error_share: float | None,
    errors: str | None,
    pool: bool | None,
    as_json: bool,
) -> int:
    """Give the verdict and exit code for a stored run.

    RUN is a run folder, an id or a label; by default, the latest run.
    """
    from nofluke.cli.output import show_verdict
    from nofluke.commands.history.gating import gate_run

    judged = gate_run(
        run,
        baseline=baseline,
        min_pass_rate=min_pass_rate,
        max_error_share=max_error_share,
        errors=errors,
        pool=pool,
    )
    return show_verdict(judged, as_json=as_json)
