"""Metrics that moved, and their limits."""

from msgspec.structs import replace

from nofluke.gate.messages.wording import Words, sentence, words
from nofluke.gate.metrics import causes
from nofluke.model.errors import suggest
from nofluke.model.metrics import BUILT_IN, MetricChange
from nofluke.model.words import counted, listed

_HOW_TO_REPORT = {
    "cost_usd": "Have the target report its cost or its model's tokens, or set its `prices`",
    "input_tokens": "Have the target report its tokens",
    "output_tokens": "Have the target report its tokens",
    "tool_calls": "Have the target report its tool calls",
    "seconds": "Give the results a time for each trial",
    "score": "Add a `judge` check or report a score",
}


def amount(metric: str, value: float) -> str:
    """To three digits, in the metric's unit."""
    size = abs(value)
    number = f"{size:,.0f}" if 1000 <= size < 1e15 else f"{size:.3g}"
    if metric == "cost_usd":
        number = (
            f"${size:,.2f}" if size >= 0.1 else f"${float(number):.10f}".rstrip("0").rstrip(".")
        )
    return f"{'-' if value < 0 else ''}{number}{' s' if metric == 'seconds' else ''}"


def is_told_as_share(metric: str, change: MetricChange) -> bool:
    """A score, or a figure whose limit is in its own unit, moves by an amount."""
    has_base = change.baseline is not None and change.baseline > 0
    return has_base and (change.limit.endswith("%") if change.limit else metric != "score")


def signed(metric: str, change: MetricChange, difference: float) -> str:
    if change.baseline and is_told_as_share(metric, change):
        share = 100 * difference / change.baseline
        return f"{share:+,.0f}%" if abs(share) >= 9.95 or not share else f"{share:+.1f}%"
    return ("+" if difference >= 0 else "") + amount(metric, difference)


def size_text(metric: str, change: MetricChange) -> str:
    """Such as "+52%, 95% interval +41% to +63%". Empty where a side is missing."""
    if change.baseline is None or change.now is None:
        return ""
    text = signed(metric, change, change.now - change.baseline)
    if change.low is None or change.high is None or change.low == change.high:
        return text
    low, high = (signed(metric, change, end) for end in (change.low, change.high))
    return f"{text}, 95% interval {low} to {high}"


def move_text(metric: str, change: MetricChange) -> str:
    """A sentence without its full stop."""
    if change.baseline is None or change.now is None:
        return f"{metric} moved"
    verb = "rose" if change.now > change.baseline else "fell"
    text = (
        f"{metric} {verb} from {amount(metric, change.baseline)} to {amount(metric, change.now)} "
        f"a trial ({size_text(metric, change)})"
    )
    is_in_doubt = change.low is not None and change.low < 0 < (change.high or 0)
    if (
        is_in_doubt
        and change.typical
        and change.conclusion != "within_noise"
        and not change.ran_away
    ):
        text += f", and by {change.typical:+.0%} in the typical case"
    return text


def cases_text(metric: str, change: MetricChange) -> str:
    """A sentence that starts with a space, or nothing."""
    alone = change.ran_away
    moves = ", ".join(
        f"{move.case} ({amount(metric, move.baseline)} to {amount(metric, move.now)})"
        for move in alone or change.moved
    )
    return (
        f" {'Far out of line with the other cases' if alone else 'Moved most'}: {moves}."
        if moves
        else ""
    )


@words.register
def _limit_crossed(cause: causes.LimitCrossed) -> Words:
    metric, limit = cause.metric, cause.limit
    change = replace(cause.change, limit=str(limit))
    moved = move_text(metric, change)
    message = {
        "this_run": f"{moved}, which is past its limit of {limit}.",
        "pairs": f"Run side by side with the base commit, {moved}, which is past its limit of "
        f"{limit}.",
        "earlier_attempt": f"An earlier attempt at this code went past the limit of {limit} on "
        f"{metric}, and running again does not undo that. Over all attempts, {moved}.",
        "earlier_run": f"An earlier run on this branch went past the limit of {limit} on {metric}, "
        f"and this one is not clearly back inside it: {moved}.",
    }[cause.shown_by]
    step = (
        "give --baseline a later run"
        if cause.named_baseline
        else "run `nofluke accept --reason WHY` and commit the file"
    )
    advice = f"Look at the cases that moved most. If the change is intended, {step}."
    return Words(message + cases_text(metric, change), advice)


@words.register
def _limit_unmeasured(cause: causes.LimitUnmeasured) -> Words:
    message = f'[gate.limits] has a limit on "{cause.metric}", but no trial reported that metric.'
    if how := _HOW_TO_REPORT.get(cause.metric):
        return Words(message, f"{how}, or remove the limit.")
    hint = suggest(cause.metric, dict.fromkeys((*cause.known, *BUILT_IN)))
    return Words(
        f"{message} {hint}", "Correct its name, report it in `metrics`, or remove the limit."
    )


@words.register
def _limit_mostly_unmeasured(cause: causes.LimitMostlyUnmeasured) -> Words:
    return Words(
        f"Most cases no longer report {cause.metric}, so its limit cannot be checked.",
        "Report it again. If that is intended, run `nofluke accept --reason WHY`.",
    )


@words.register
def _limit_undecided(cause: causes.LimitUndecided) -> Words:
    return Words(
        f"The run stopped before trials beside the base commit could show whether "
        f"{cause.metric} is inside its limit of {cause.limit}.",
        "Fix any errors, or raise confirm_budget under [gate], --max-trials or --max-cost.",
    )


@sentence.register
def _metric_moved(caution: causes.MetricMoved) -> str:
    metric, change = caution.metric, caution.change
    remark = " Time also depends on the machine and the hour." if metric == "seconds" else ""
    if change.limit:
        remark += f" That does not cross its limit of {change.limit}."
    return f"{move_text(metric, change)}.{cases_text(metric, change)}{remark}"


@sentence.register
def _past_limit(caution: causes.PastLimit) -> str:
    change = replace(caution.change, limit=str(caution.limit))
    why = {
        "within_noise": "these trials cannot tell it from chance. More repeats would show",
        "time": "time depends on the machine and the hour, so it fails a run only beside the base "
        'commit. Set against = "auto" under [gate] to check it',
        "not_in_pairs": "runs side by side with the base commit did not show this change to be "
        "the cause",
    }[caution.why]
    return (
        f"{move_text(caution.metric, change)}. That is past its limit of {caution.limit}, but "
        f"{why}.{cases_text(caution.metric, change)}"
    )


@sentence.register
def _limit_without_baseline(caution: causes.LimitWithoutBaseline) -> str:
    return (
        f"The limit on {listed(caution.metrics, 20)} was not checked, since no baseline has that "
        "figure for these cases yet. Run `nofluke accept` and commit the file to start it."
    )


@sentence.register
def _rose_on_default_branch(caution: causes.RoseOnDefaultBranch) -> str:
    return (
        f"{caution.metric} is past its limit of {caution.limit} on the default branch already. "
        "That is not this change's doing, so it is compared with that branch's latest runs."
    )


@sentence.register
def _no_longer_reported(caution: causes.NoLongerReported) -> str:
    return (
        f"The baseline has {caution.metric} for {counted(len(caution.cases), 'case')} that no "
        f"longer reported it: {listed(caution.cases)}."
    )


@sentence.register
def _baseline_has_no_metrics(caution: causes.BaselineHasNoMetrics) -> str:
    return (
        f"The baseline, run {caution.run_id}, has no metrics: an older nofluke stored it. Cost, "
        "time and scores are not compared."
    )
