from pathlib import Path

import click


@click.command("init")
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
@click.option("--vitest", is_flag=True, help="Write a Vitest reporter instead.")
@click.option("--github", is_flag=True, help="Write GitHub workflows for the evals in FOLDER.")
@click.option(
    "--source",
    metavar="URL[@REF]",
    help="With --github: where CI gets nofluke. By default, where this copy came from.",
)
def command(folder: Path, vitest: bool, github: bool, source: str | None) -> None:
    """Write a starter suite that runs."""
    from nofluke.formats.escape import plain
    from nofluke.formats.text import shown

    if github and vitest:
        raise click.UsageError("Run --vitest and --github one after the other.")
    if source and not github:
        raise click.UsageError("--source goes only with --github.")
    if github:
        from nofluke.api.init.github import write_workflows

        written, next_steps = write_workflows(folder, source)
    elif vitest:
        from nofluke.api.init.vitest import write_vitest_reporter

        written, next_steps = write_vitest_reporter(folder)
    else:
        from nofluke.api.init.starter import write_starter

        written, next_steps = write_starter(folder)
    for path in written:
        click.echo(plain(f"Wrote {shown(path)}"))
    click.echo(next_steps)
