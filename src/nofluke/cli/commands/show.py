import click

from nofluke.cli.options import echo_json, json_option, not_blank


@click.command("show")
@click.argument("case", callback=not_blank)
@click.argument("run", required=False, callback=not_blank)
@click.option("--trial", metavar="N", help="One trial in full. b1 is the base commit's first.")
@click.option("--all", "every", is_flag=True, help="Every trial in full.")
@click.option("--baseline", metavar="RUN", help="Set this run's answer beside it.")
@json_option
def command(
    case: str, run: str | None, trial: str | None, every: bool, baseline: str | None, as_json: bool
) -> None:
    """Show why a case failed: its input, answers and steps.

    RUN is a run folder, an id or a label; by default, the latest run that has the case.
    """
    from nofluke.commands.history.showing import chosen_trial, study_case
    from nofluke.report.show import case_json, case_lines, trial_lines

    study = study_case(case, run, baseline)
    trials = study.trials if trial is None else [chosen_trial(study, trial)]
    if as_json:
        echo_json(case_json(study, trials))
    else:
        lines = trial_lines(study, trials) if trial or every else case_lines(study, run)
        click.echo("\n".join(lines).rstrip())
