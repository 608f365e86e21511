import click

from nofluke.cli.options import echo_json, json_option

_MOST_TELLING_FIRST = ("created", "updated", "skipped")


@click.command("comment")
@click.argument("names", nargs=-1, metavar="[RUN]...")
@click.option("--always", is_flag=True, help="Also comment on a request that was never red.")
@click.option("--job", metavar="NAME", help="Keep this job's comment apart from other jobs'.")
@click.option("--author", metavar="LOGIN", help="Who the token writes as, if it is a GitHub App's.")
@click.option(
    "--pr", "number", type=click.IntRange(1), metavar="N", help="By default, the job's own request."
)
@click.option("--print", "only_print", is_flag=True, help="Print the comment, and post nothing.")
@json_option
def command(
    names: tuple[str, ...],
    always: bool,
    job: str | None,
    author: str | None,
    number: int | None,
    only_print: bool,
    as_json: bool,
) -> None:
    """Keep a suite's verdict up to date in a pull or merge request.

    By default RUN is this job's latest run of each suite. The token is GH_TOKEN or GITHUB_TOKEN,
    and on GitLab NOFLUKE_GITLAB_TOKEN or GITLAB_TOKEN. It exits 0 even where it cannot post.
    """
    from nofluke.commands.comment.commenting import CommentOptions, comment, runs_to_tell
    from nofluke.formats.escape import plain
    from nofluke.report.comment import comment_text

    if only_print and as_json:
        raise click.UsageError("Give --print or --json, not both.")
    runs = runs_to_tell(names)
    if only_print:
        click.echo("\n".join(comment_text(run, job=job) for run in runs), nl=False)
        return
    options = CommentOptions(always, job or None, author or None, number)
    posted = comment(runs, options, lambda text: click.echo(plain(text), err=True))
    if as_json:
        first = min(posted, key=lambda one: _MOST_TELLING_FIRST.index(one.action))
        echo_json({"action": first.action, "url": first.url, "comments": posted})
    for one in posted:
        said = (
            f"{one.action.capitalize()} the comment for {one.suite}. {one.reason or one.url or ''}"
        )
        click.echo(plain(said.rstrip()), err=as_json)
