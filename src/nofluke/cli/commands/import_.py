"""`nofluke import`"""

from pathlib import Path

import click

from nofluke.cli.options import json_option, verbose_option


@click.command("import")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=Path)
@click.option("--out", type=Path, metavar="DIR", help="Write the run to this folder.")
@click.option("--label", metavar="NAME", help="A name for the run, which other commands accept.")
@click.option("--suite", metavar="NAME", help="The suite whose history the run belongs to.")
@click.option("--format", metavar="NAME", help="Read only this format: junit, table, inspect, ...")
@verbose_option
@json_option
def command(
    files: tuple[Path, ...],
    out: Path | None,
    label: str | None,
    suite: str | None,
    format: str | None,
    as_json: bool,
) -> None:
    """Make one run from other tools' results.

    Reads tables (CSV, TSV or JSONL with the columns case, trial and passed), JUnit XML, CTRF,
    Vitest, Inspect, promptfoo, pydantic-evals, Harbor, terminal-bench and lm-eval. Several files,
    or a folder, are repeats or shards of one run.

    Exits 0 once the run is stored. `nofluke gate` gives the verdict.
    """
    from nofluke.cli.output import show_run
    from nofluke.commands.external.importing import import_results

    run = import_results(files, out=out, label=label, suite=suite, format=format)
    show_run(run, as_json=as_json)
