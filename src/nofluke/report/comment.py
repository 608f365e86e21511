"""A run as a short comment on a pull request, for a reader who has never heard of nofluke.

It is made from the summary alone, so it holds no input or output. Ids and messages are users' text,
so each is escaped. None starts a line, where GitLab would take a slash for a quick action.
"""

import re
from collections.abc import Iterator, Sequence

from nofluke.analysis.samples import has_replays
from nofluke.formats.escape import markdown
from nofluke.gate.against.roles import base_named
from nofluke.gate.counts import every_trial
from nofluke.gate.metrics.change import has_moved, move_text
from nofluke.model.summary import CaseReplay, CaseResult, Regression, Summary
from nofluke.model.words import counted, listed, percent, shortened
from nofluke.report.cost import (
    cost_cell,
    lacks_text,
)
from nofluke.report.figures import out_of, replay_mark
from nofluke.report.reasons import main_reasons, mentions, next_steps, plain_moves, reason_text
from nofluke.report.replay import what_changed

# GitHub refuses more than 65,536 characters.
_MOST_BYTES = 60_000
_MOST_ROWS, _WARNINGS_IN_THE_OPEN = 10, 3
_MOVES_BESIDE_THE_COST = 3
_MOST_NAME, _MOST_SENTENCE = 150, 800
_TITLES = {
    "pass": "✅ Evals passed",
    "fail": "❌ Evals failed",
    "untrusted": "⚠️ Evals could not be judged",
}
# GitHub and GitLab turn these into links to issues, milestones and epics even when escaped.
_AUTOLINK = re.compile(r"(?:#|%|&amp;|\bGH-)(?=[\w\"])", re.IGNORECASE)
_COMMAND = re.compile(r"`((?:nofluke|pytest|git) [\w ./=:,'\[\]-]+)`", re.ASCII)


def comment_text(run: Summary, *, job: str | None = None, log_url: str | None = None) -> str:
    """The comment, cut to fit. `job` tells it from the comments of a matrix's other jobs."""
    for most in (_MOST_ROWS, 3, 1):
        text = "\n\n".join(filter(None, [*_paragraphs(run, most), _footer(run, job, log_url)]))
        if len(text.encode()) <= _MOST_BYTES:
            break
    return text + "\n"


def is_worth_a_comment(run: Summary) -> bool:
    """A green run gets a comment only if it let a failure through or mended a case."""
    is_lenient = run.excuses or run.outside_changes or run.fails_on_both
    return bool(run.verdict != "pass" or is_lenient or run.improved)


def _text(text: str, most: int = _MOST_NAME) -> str:
    return _AUTOLINK.sub(r"\g<0><!---->", markdown(shortened(text, most)))


def _sentence(text: str) -> str:
    parts = _COMMAND.split(shortened(text, _MOST_SENTENCE))
    escaped = "".join(
        f"`{part}`" if n % 2 else _text(part, _MOST_SENTENCE) for n, part in enumerate(parts)
    )
    return escaped.replace("`\\.", "`.")  # that full stop was escaped as if it began a line


def _bullets(title: str, rows: Sequence[str], most: int) -> str:
    more = [f"and {len(rows) - most:,} more"] if rows[most:] else []
    lines = [f"- {row}" for row in (*rows[:most], *more)]
    return "\n".join([f"**{title}**\n", *lines] if title else lines) if rows else ""


def _paragraphs(run: Summary, most: int) -> Iterator[str]:
    variant = [run.label, *(f"{key}={value}" for key, value in run.asked.set.items())]
    which = f" ({named})" if (named := ", ".join(filter(None, variant))) else ""
    yield f"### {_TITLES[run.verdict]}: {_text(run.suite)}{_text(which)}"
    yield _what_changed(run, most)
    yield _lead(run)
    yield _bullets("", [_fall(each, run.cases.get(each.case)) for each in run.regressions], most)
    yield _bullets("Also" if run.regressions else "", _other_reasons(run), most)
    yield _bullets("Recovered", [_recovery(run, name) for name in run.recovered], most)
    improved = [name for name in run.improved if name not in run.recovered]
    yield _bullets("Improved", [_recovery(run, name) for name in improved], most)
    yield from _remarks(run, most)
    yield _cost(run, most)
    if run.verdict != "pass":
        step = next(iter(next_steps(run)), "Open the job's log, which shows each failure.")
        yield f"**Next:** {_sentence(step)}"


def _what_changed(run: Summary, most: int) -> str:
    names = run.replay.changed if run.replay else ()
    which = f" Changed: {listed([_text(name) for name in names], most)}." if names else ""
    return what_changed(run) + which


def _lead(run: Summary) -> str:
    if run.regressions:
        verb = "pass" if run.regressions[1:] else "passes"
        cases = counted(len(run.regressions), "case")
        return f"{cases} {verb} less often than before, by more than chance explains:"
    if run.verdict == "untrusted":
        return "This run shows neither that the change is safe nor that it broke something:"
    if run.verdict == "fail":
        return ""
    cases, rate = counted(len(run.active), "case"), run.pass_rate.mean
    found = (
        "No regression was found. " if run.against or (run.baseline and run.baseline.runs) else ""
    )
    if rate is None:
        return found
    mark = f" ({replay_mark(run)})" if replay_mark(run) else ""
    return f"{found}The pass rate is {percent(rate)} over {cases}{mark}{_rate_before(run)}."


def _rate_before(run: Summary) -> str:
    if (before := run.rate_before) is None:
        return ""
    whose = "for the base commit" if run.against else "in the baseline"
    part = "" if before.cases == len(run.active) else f", which covers {before.cases:,} of them"
    return f", against {percent(before.rate)} {whose}{part}"


def _fall(found: Regression, case: CaseResult | None) -> str:
    replay = (case and case.replay) or CaseReplay()
    how = ", with some trials replayed" if case and case.has_replays else ""
    if replay.kept_from:
        how = ", in trials of an earlier push"
    elif replay.base_on_same_replies:
        how = ", on the same replayed replies of the model, so the cause is in this change's code"
    since = f", since commit {_text(found.since[:8])}" if found.since else ""
    return (
        f"**{_text(found.case.strip())}** fell from {percent(found.baseline_rate)} "
        f"({out_of(found.baseline_counts)} trials) to "
        f"{percent(found.rate)} ({out_of(found.counts)}){since}{how}"
    )


def _other_reasons(run: Summary) -> list[str]:
    told = {found.case for found in run.regressions}
    return [
        _sentence(reason_text(run, reason))
        for reason in main_reasons(run)
        if not (reason.rule == "regression" and reason.cases and told.issuperset(reason.cases))
    ]


def _recovery(run: Summary, name: str) -> str:
    return f"**{_text(name.strip())}** now passes {out_of(every_trial(run.cases[name]))} trials"


def _remarks(run: Summary, most: int) -> Iterator[str]:
    """Every excuse stands in the open, however many other warnings there are."""
    excuses = run.excuses
    for title, cases, verb in (
        ("Not this change's doing", run.outside_changes, "fell"),
        ("Failing on both versions", run.fails_on_both, "failed"),
    ):
        if untold := [name for name in cases if not any(mentions(text, name) for text in excuses)]:
            yield f"**{title}:** {_sentence(listed(untold, most))} {verb} on the base commit too."
    told = {*excuses, *list(plain_moves(run))[:_MOVES_BESIDE_THE_COST]}
    warnings = [_sentence(text) for text in [*excuses, *(w for w in run.warnings if w not in told)]]
    in_the_open = max(_WARNINGS_IN_THE_OPEN, len(excuses))
    yield _bullets("Worth knowing", warnings[:in_the_open], most)
    if rest := warnings[in_the_open:]:
        title = counted(len(rest), "more warning")
        yield f"<details><summary>{title}</summary>\n\n{_bullets('', rest, most)}\n\n</details>"


def _cost(run: Summary, most: int) -> str:
    spent = counted(run.trials, "live trial" if has_replays(run) else "trial")
    if run.cost_usd is not None:
        cost = cost_cell(run.cost_usd, run.cost_lacks, is_list_price=bool(run.list_priced))
        spent = f"{cost} for {spent}"
        if lacks := lacks_text(run.cost_lacks):
            spent += f" ({_text(lacks, 4 * _MOST_NAME)})"
    moved = [
        f" {_text(move_text(metric, change), 2 * _MOST_NAME)}."
        for metric, change in run.metrics.items()
        if has_moved(metric, change) and not change.crossed
    ]
    moved = moved[: min(most, _MOVES_BESIDE_THE_COST)]
    mark = " Figures for a trial include replayed ones." if moved and replay_mark(run) else ""
    return f"**Cost:** {spent}.{''.join(moved)}{mark}"


def _footer(run: Summary, job: str | None, log_url: str | None) -> str:
    facts = ["nofluke repeats each case to tell a real failure from a fluke."]
    if run.commit:
        base = f", compared with {base_named(run)}" if run.against else ""
        edits = " with uncommitted changes" if run.dirty else ""
        facts.append(_text(f"This is commit {run.commit[:8]}{edits}{base}."))
    facts += [f"Job: {_text(job)}."] if job else []
    facts += [f"[Log and full report]({log_url})"] if log_url else []
    return f"<sub>{' '.join(facts)}</sub>"
