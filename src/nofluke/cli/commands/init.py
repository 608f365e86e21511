from pathlib import Path
from typing import Any

import click

from nofluke.cli.options import not_blank

_TARGETS = ("function", "command", "model", "pytest")


@click.command("init")
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
@click.option(
    "--function",
    metavar="MODULE:NAME",
    callback=not_blank,
    help="Test this Python function, such as app.agent:answer.",
)
@click.option(
    "--command",
    metavar="TEXT",
    callback=not_blank,
    help="Test this command. It reads a case on stdin, and prints its answer.",
)
@click.option(
    "--model",
    metavar="[PROVIDER:]NAME",
    callback=not_blank,
    help="Test this model. PROVIDER is openai, for any server with that API, or anthropic.",
)
@click.option("--base-url", metavar="URL", callback=not_blank, help="With --model: its server.")
@click.option(
    "--system",
    type=click.Path(path_type=Path, exists=True, dir_okay=False),
    help="With --model: the system prompt's file.",
)
@click.option(
    "--cases", type=click.Path(path_type=Path, exists=True), help="Use this file of cases."
)
@click.option(
    "--pytest",
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    help="Use the pytest tests in this folder as the cases.",
)
@click.option("--vitest", is_flag=True, help="Write a Vitest reporter instead.")
@click.option("--github", is_flag=True, help="Write GitHub workflows for the evals in FOLDER.")
@click.option("--gitlab", is_flag=True, help="Write a GitLab job for the evals in FOLDER.")
@click.option(
    "--source",
    metavar="URL[@REF]",
    help="With --github or --gitlab: where CI gets nofluke. By default, where this copy came from.",
)
def command(
    folder: Path, vitest: bool, github: bool, gitlab: bool, source: str | None, **given: Any
) -> None:
    """Write a suite that runs: a starter, or one for code and cases that you have."""
    from nofluke.commands.init.starter import Existing, write_starter
    from nofluke.formats.escape import plain, visible_lines
    from nofluke.formats.text import shown

    if github + gitlab + vitest > 1:
        raise click.UsageError("Run --vitest, --github and --gitlab one after the other.")
    if source and not (github or gitlab):
        raise click.UsageError("--source goes only with --github or --gitlab.")
    _refuse_mixtures([name for name, value in given.items() if value], folder, vitest)
    if github:
        from nofluke.commands.init.github import write_workflows

        written, next_steps = write_workflows(folder, source, Existing(**given))
    elif gitlab:
        from nofluke.commands.init.gitlab import write_pipeline

        written, next_steps = write_pipeline(folder, source, Existing(**given))
    elif vitest:
        from nofluke.commands.init.vitest import write_vitest_reporter

        written, next_steps = write_vitest_reporter(folder)
    else:
        written, next_steps = write_starter(folder, Existing(**given))
    for path in written:
        click.echo(plain(f"Wrote {shown(path)}"))
    click.echo(visible_lines(next_steps))


def _refuse_mixtures(given: list[str], folder: Path, vitest: bool) -> None:
    if len(targets := [f"--{name}" for name in _TARGETS if name in given]) > 1:
        raise click.UsageError(f"A suite tests one thing. Choose between {' and '.join(targets)}.")
    if vitest and given:
        raise click.UsageError("--vitest writes no suite, so it takes no other option.")
    if "model" not in given and {"base_url", "system"}.intersection(given):
        raise click.UsageError("--base-url and --system go only with --model.")
    if "pytest" in given and ("cases" in given or folder != Path()):
        raise click.UsageError("--pytest names both the cases and their folder. Give it alone.")
