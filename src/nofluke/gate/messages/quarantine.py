"""Quarantine's caps, tags left without a case, and single entries."""

from nofluke.gate import causes
from nofluke.gate.messages.wording import Words, aside, sentence, words
from nofluke.model.words import counted, listed, percent


@words.register
def _over_cap(cause: causes.QuarantineOverCap) -> Words:
    crossed = [] if cause.max_count is None else [f"max_count is {cause.max_count}"]
    if cause.max_share is not None:
        crossed.append(f"max_share is {percent(cause.max_share)}")
    return Words(
        f"{counted(len(cause.cases), 'case')} of {cause.of:,} in quarantine "
        f"({percent(cause.share)}), and {' and '.join(crossed)}.",
        "Repair and release some of them.",
    )


@words.register
def _tag_uncovered(cause: causes.TagUncovered) -> Words:
    how = "Deleted" if cause.origin == "run" else "Deleted or skipped"
    gone = f" {how} since the baseline: {listed(cause.gone)}." if cause.gone else ""
    return Words(
        f'The tag "{cause.tag}" has {counted(cause.active, "active case")}; its floor is '
        f"{cause.floor}.{gone}",
        "Add a case with this tag, or set its floor under [gate] coverage.",
    )


@sentence.register
def _ended(caution: causes.QuarantineEnded) -> str:
    entry = caution.entry
    return (
        f'The quarantine of "{caution.case}" ended on {entry.until}, so the case counts again. '
        f"It belonged to {entry.owner} ({entry.reason})."
    )


@aside.register
def _after_the_end(caution: causes.QuarantineEnded) -> str:
    return "Repair such a case and release it, or renew it with `nofluke quarantine add`."


@sentence.register
def _releasable(caution: causes.Releasable) -> str:
    return (
        f'"{caution.case}" has passed {counted(caution.passes, "trial")} in a row in quarantine, '
        f"so {caution.entry.owner} can end it with `nofluke quarantine release`."
    )


@sentence.register
def _fell(caution: causes.FellInQuarantine) -> str:
    before, now = caution.before, caution.now
    return (
        f'"{caution.case}" passed {before.passes:,} of {before.graded:,} before its quarantine '
        f"and {now.passes:,} of {now.graded:,} now, with the same definition. "
        f"{caution.entry.owner} should check that the product has not regressed."
    )
