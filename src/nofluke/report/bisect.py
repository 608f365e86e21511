"""What `nofluke bisect` prints: its progress, and its answer."""

from collections.abc import Callable, Iterator

from nofluke.analysis.bisect import Bisection
from nofluke.formats.escape import plain
from nofluke.model.trial import Probe
from nofluke.model.words import counted, percent
from nofluke.report.cost import (
    cost_cell,
    cost_text,
)
from nofluke.report.figures import out_of
from nofluke.report.lines import Line, labelled

_MOST_LISTED = 8
_HEADLINES = {"culprit": ("FOUND", "green"), "no_commit": ("NO COMMIT", "yellow")}


def bisect_lines(found: Bisection) -> Iterator[Line]:
    word, colour = _HEADLINES.get(found.finding, ("UNDECIDED", "yellow"))
    yield from labelled(word, found.message, colour)
    yield from labelled("Next:", _next_step(found), margin="  ")
    yield Line()
    listed = found.candidates if found.finding in ("among", "undecided") else ()
    for each in listed[:_MOST_LISTED]:
        yield from labelled(percent(each.probability), f"{each.commit[:7]} {each.subject}")
    for commit, why in list(found.skipped.items())[:_MOST_LISTED]:
        yield from labelled("Skipped", f"{commit[:7]}: {why}")
    if more := len(listed[_MOST_LISTED:]) + max(0, len(found.skipped) - _MOST_LISTED):
        yield from labelled("", f"and {more:,} more; --json has them all")
    cost = "" if found.cost_usd is None else f", for {cost_text(found.cost_usd, found.cost_lacks)}"
    yield from labelled("Took", f"{counted(found.trials, 'trial')} over {_range(found)}{cost}")
    for what in found.unvouched[:_MOST_LISTED]:
        yield from labelled("Doubt", f"{what}.")
    for note in found.notes:
        yield from labelled("Note", note)


def answer_text(found: Bisection) -> str:
    if found.finding == "culprit":
        first = found.candidates[0]
        return (
            f'{found.case} fell at commit {first.commit[:7]}, "{first.subject}" '
            f"({percent(found.probability)} sure). It passed {out_of(found.before)} trials "
            f"before that commit, and {out_of(found.after)} from there on."
        )
    if found.finding == "among":
        return (
            f"{found.case} fell at one of {len(found.candidates):,} commits in a row. They cannot "
            "be told apart, since all but the last do not run."
        )
    passed = out_of(found.before + found.after)
    if found.finding == "no_commit":
        lowered = "was seen to lower" if found.unvouched else "lowered"
        return (
            f"No commit in this range {lowered} {found.case}: today it does as well at the bad "
            f"end as at the good one, and passed {passed} trials in all."
        )
    if found.finding == "unseen":
        seen = f" Those that do passed {passed} trials, with no fall." if found.trials else ""
        return f"There is no answer, since commits at an end of the range do not run.{seen}"
    return f"{found.stopped} There is no answer yet."


def _next_step(found: Bisection) -> str:
    if found.finding == "culprit":
        return f"See what it changed with `git show {found.candidates[0].commit[:7]}`."
    if found.finding == "no_commit" and found.unvouched:
        return (
            "The commits did not run as they once did, so one of them may still be the cause. Have "
            "base_setup under [gate] build what is named below, and ask again."
        )
    if found.finding == "no_commit":
        return (
            "If it still fails, the cause is older (give an earlier --good) or outside git, such "
            "as the provider's model. If not, the red was chance or has passed."
        )
    if found.finding == "undecided":
        higher = ", with a higher limit," if "--max-" in (found.stopped or "") else ""
        return f"Run the same command again{higher} and it goes on from here."
    return "Read those commits, or make them run (see base_setup under [gate]) and ask again."


def progress_lines(write: Callable[[str], object]) -> Callable[[Bisection, Probe | None], None]:
    """A watcher that writes a line for each trial, since trials are few and may be slow."""
    told: set[str | None] = set()

    def watch(found: Bisection, probe: Probe | None) -> None:
        if not told:
            told.add(None)
            write(f"{plain(found.case)}: searching {_range(found)}\n")
        if probe:
            spent = cost_cell(found.cost_usd, found.cost_lacks)
            cost = spent and f", {spent} so far"
            trial = f"{found.trials:>4}  {probe.commit[:7]} {probe.outcome:<5}"
            write(f"{trial}  {_lead(found)}{cost}\n")
        for commit in found.skipped.keys() - told:
            told.add(commit)
            write(f"      {commit[:7]} skipped: {plain(found.skipped[commit])}\n")

    return watch


def _range(found: Bisection) -> str:
    return f"{counted(found.commits, 'commit')}, {found.good[:7]}..{found.bad[:7]}"


def _lead(found: Bisection) -> str:
    none = f"no commit {found.probability_of_no_commit:.0%}"
    if not found.candidates:
        return none
    return f"likeliest {found.candidates[0].commit[:7]} {found.probability:.0%}, {none}"
