"""A run's figures and facts as text, for every kind of report. The caller escapes the text."""

from collections.abc import Mapping

from nofluke.analysis.samples import has_replays
from nofluke.gate.counts import base_trials, every_trial, summed
from nofluke.gate.errors import by_class, scores_errors, was_stopped
from nofluke.gate.metrics.change import amount, has_moved, signed, size_text
from nofluke.model.case import QuarantineKind
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import WHOLE, CaseResult, Counts, Origin, Rate, Summary
from nofluke.model.words import counted, listed, percent, shortened
from nofluke.report.cost import cost_cell, dollars, lacks_text
from nofluke.report.replay import replayed_mark

_MOST_K_SHOWN = 5

METRIC_HEADER = ("Per trial", "Baseline", "Now", "Change", "95% interval", "Finding", "Moved most")
_MOST_METRICS_IN_A_LINE = 10
BARS = "▁▂▃▄▅▆▇█"
_GREEN_ATTEMPTS_SHOWN = 5


def figures(run: Summary) -> dict[str, str]:
    """Label and text of each figure that the run has."""
    lines = {
        "Recovered": _recovered(run),
        "Improved": _improved(run),
        "Pass rate": _marked(run, _pass_rate(run, with_interval=True)),
        "Trials": _marked(run, _planned_trials(run)) + _other_trials(run),
        "Retries": _retries(run),
        "Quarantine": quarantine_text(run),
        "pass^k": _marked(run, _by_k(run.pass_hat_k, "^")),
        "pass@k": _marked(run, _by_k(run.pass_at_k, "@")),
        "Score": _marked(run, _score(run)),
        "Per trial": _marked(run, _per_trial(run)),
        "Spent": _spent(run),
    }
    return {label: text for label, text in lines.items() if text}


def main_figures(run: Summary) -> dict[str, str]:
    """The figures for a short report: the pass rate, the cost, and whatever a pass could hide."""
    has_gaps = any(case.errors or case.missing for case in run.active.values())
    has_retries = run.retries.total or any(run.retries.by_class.values())
    cost = _cost(run) if run.cost_usd or run.unpriced else ""
    lines = {
        "Recovered": _recovered(run),
        "Improved": _improved(run),
        "Pass rate": _marked(run, _pass_rate(run, with_interval=False)),
        "Trials": _planned_trials(run) if has_gaps else "",
        "Retries": _retries(run) if has_retries else "",
        "Quarantine": quarantine_text(run) if run.quarantine.count else "",
        "Score": _marked(run, _score(run)) if has_gaps else "",
        "Spent": "; ".join(filter(None, (_live_trials(run), cost))),
    }
    return {label: text for label, text in lines.items() if text}


def replay_mark(run: Summary) -> str:
    """Words for any figure of the run's planned trials, if some of those were replayed."""
    if not (replayed := sum(len(case.replayed) for case in run.active.values())):
        return ""
    taken = sum(case.counts.total for case in run.active.values())
    return "all replayed" if replayed == taken else f"{replayed:,} of {taken:,} trials replayed"


def _marked(run: Summary, figure: str) -> str:
    return f"{figure}; {mark}" if figure and (mark := replay_mark(run)) else figure


def _live_trials(run: Summary) -> str:
    return counted(run.trials, "live trial") if has_replays(run) else ""


def _improved(run: Summary) -> str:
    names = [name for name in run.improved if name not in run.recovered]
    return listed([f"{n} (passed {out_of(every_trial(run.cases[n]))} now)" for n in names])


def _recovered(run: Summary) -> str:
    passed = {name: out_of(every_trial(run.cases[name])) for name in run.recovered}
    return listed([f"{name} (was red; passed {text} now)" for name, text in passed.items()])


def _scores_errors(run: Summary) -> bool:
    return scores_errors(run.cases, run.policies.gate) and not was_stopped(run)


def _pass_rate(run: Summary, *, with_interval: bool) -> str:
    active, mean, least = run.active.values(), run.pass_rate.mean, run.policies.bar
    counts = summed(case.counts for case in active)
    trials = counts.total if _scores_errors(run) else counts.graded
    if mean is None or not trials:
        return "unknown: no trial was graded"
    cases, tally = counted(len(active), "case"), f"{counts.passes:,} of {counted(trials, 'trial')}"
    if with_interval and sum(bool(case.counts.graded) for case in active) > 1:
        text = f"{_with_interval(run.pass_rate)} over {counted(len(active), 'active case')}"
    elif percent(mean) == percent(counts.passes / trials):
        text = f"{percent(mean)} ({tally}, {cases})"
    else:
        text = f"{percent(mean)}, the mean of {cases} ({tally})"
    return text + (f"; minimum {percent(least)}" if least else "")


def _with_interval(rate: Rate) -> str:
    if rate.mean is None or rate.low is None or rate.high is None:
        return known_percent(rate.mean)
    interval = f"{rate.level:.0%} interval {percent(rate.low)} to {percent(rate.high)}"
    return f"{percent(rate.mean)}{spread_text(rate)} ({interval})"


def _planned_trials(run: Summary) -> str:
    active = run.active.values()
    counts = summed(case.counts for case in active)
    text = f"{counts.passes:,} passed, {counts.failures:,} failed, {counts.errors:,} errored"
    if counts.errors:
        about = [by_class(run.errors_by_class)] if run.errors_by_class else []
        if _scores_errors(run):
            about.append("scored as failures")
        text += f" ({'; '.join(about)})" if about else ""
    if missing := sum(case.missing for case in active):
        text += f", {missing:,} not run"
    return text


def _other_trials(run: Summary) -> str:
    active = run.active.values()
    extra = "retried by the tool" if run.origin == "import" else "to check cases"
    others = {
        "in quarantine": sum(run.cases[name].counts.total for name in run.quarantine.ids),
        extra: sum(case.confirmation.total for case in active),
        "on the base commit": sum(base_trials(case).total for case in active),
    }
    return "".join(f"; {n:,} more {why}" for why, n in others.items() if n)


def _retries(run: Summary) -> str:
    retries = run.retries
    classes = ", ".join(f"{kind} {number:,}" for kind, number in retries.by_class.items())
    if retries.total is None:
        return "unknown" + (f" (seen: {classes})" if classes else "")
    budget = "" if retries.budget is None else f" of a budget of {retries.budget:,}"
    return f"{retries.total:,}{budget}" + (f" ({classes})" if classes else "")


def quarantine_text(run: Summary) -> str:
    used = run.quarantine
    return f"{counted(used.count, 'case')} ({percent(used.share)})" if used.count else "none"


def _by_k(chances: dict[str, float], sign: str) -> str:
    shown = [k for k in chances if int(k) <= _MOST_K_SHOWN or k == list(chances)[-1]]
    return "  ".join(f"{sign}{k} {chances[k]:.3f}" for k in shown) if len(shown) > 1 else ""


def _score(run: Summary) -> str:
    if (score := run.score) is None:
        return ""
    mean = "unknown" if score.mean is None else f"{score.mean:.2f}"
    text = f"{mean} ({score.scored:,} of {score.of:,} scored)"
    if score.disagreement is not None:
        text += f"; the judge disagreed with itself on {percent(score.disagreement)} of outputs"
    return text


def _spent(run: Summary) -> str:
    parts = [] if run.seconds is None else [f"{run.seconds:,.2f} s"]
    parts.append(_live_trials(run))
    parts += [] if run.requests is None else [counted(run.requests, "model request")]
    sides = {"in": run.input_tokens, "out": run.output_tokens}
    if tokens := [f"{count:,} {side}" for side, count in sides.items() if count is not None]:
        parts.append(", ".join(tokens).replace(" ", " tokens ", 1))
    return "; ".join(filter(None, [*parts, _cost(run)]))


def _cost(run: Summary) -> str:
    lacks = run.cost_lacks
    fix = " (report `cost_usd`, or set a chat model's `prices`)" if run.unpriced else ""
    if run.cost_usd is None:
        return f"cost unknown: {lacks_text(lacks)}{fix}" if run.unpriced else ""
    text = cost_cell(run.cost_usd, lacks, is_list_price=bool(run.list_priced))
    helpers = {"the judge": run.judge_cost_usd, "the simulated user": run.user_cost_usd}
    if parts := [f"{dollars(cost)} for {who}" for who, cost in helpers.items() if cost]:
        text += f", of which {' and '.join(parts)}"
    return f"{text}: {lacks_text(lacks)}{fix}" if lacks != WHOLE else text


def _per_trial(run: Summary) -> str:
    if (kept := run.case_metrics) is None:
        return "no metrics, as an older nofluke stored this run" if run.trials else ""
    parts = [
        f"{metric_name(run, metric)} {amount(metric, change.now)}{_in_brief(metric, change)}"
        for metric, change in run.metrics.items()
        if change.now is not None
    ]
    text = listed(parts, _MOST_METRICS_IN_A_LINE)
    return f"{text}; from one case in {kept.one_case_in}" if text and kept.one_case_in > 1 else text


def metric_name(run: Summary, metric: str) -> str:
    """A metric is measured on what can be compared with its baseline. So its score may not be the
    run's own, and must then not go by the same name."""
    own, compared = run.score.mean if run.score else None, run.metrics[metric].now
    is_other = metric == "score" and own is not None and abs(own - (compared or 0)) >= 0.005
    return "score of the compared trials" if is_other else metric


def _in_brief(metric: str, change: MetricChange) -> str:
    """A metric's change and limit in brackets, if it moved or has a limit."""
    size = size_text(metric, change) if change.limit or has_moved(metric, change) else ""
    text = "; ".join(filter(None, (size, change.limit and f"limit {change.limit}")))
    return f" ({text})" if text else ""


def _change_cells(metric: str, change: MetricChange) -> tuple[str, str]:
    if change.baseline is None or change.now is None:
        return "", ""
    difference = signed(metric, change, change.now - change.baseline)
    if change.low is None or change.high is None or change.low == change.high:
        return difference, ""
    return difference, " to ".join(signed(metric, change, end) for end in (change.low, change.high))


def _finding(change: MetricChange) -> str:
    if change.crossed:
        return f"past its limit of {change.limit}"
    if change.baseline is None or change.now is None:
        return "on one side only"
    if change.conclusion is None:
        return "too few trials to tell"
    return change.conclusion.replace("_", " ")


def metric_rows(metrics: Mapping[str, MetricChange], *, moved_only: bool) -> list[tuple[str, ...]]:
    """A row for each metric, with the columns of `METRIC_HEADER`."""
    rows = []
    for metric, change in metrics.items():
        if (moved := has_moved(metric, change)) or not moved_only:
            sides = ("" if x is None else amount(metric, x) for x in (change.baseline, change.now))
            cells = (*sides, *_change_cells(metric, change), _finding(change))
            rows.append((metric, *cells, ", ".join(move.case for move in change.moved if moved)))
    return rows


def quarantine_lines(run: Summary) -> dict[str, str]:
    """Each quarantined case's id, with its owner, age, end, how it did and why it is there."""
    lines = {}
    for name in run.quarantine.ids:
        case = run.cases[name]
        if entry := case.quarantine:
            age = counted(max((run.started_at.date() - entry.since).days, 0), "day")
            lines[name] = (
                f"{entry.owner}, {age} old, until {entry.until}; {case_text(case)}; "
                f"{kind_text(entry.kind)}: {shortened(entry.reason, 120)}"
            )
    return lines


def kind_text(kind: QuarantineKind) -> str:
    return kind.replace("_", " ")


def run_facts(run: Summary) -> list[str]:
    """Where the run came from, and anything that makes it less than a whole run of a commit."""
    facts = list(filter(None, (run.label, part_text(run))))
    if run.ci and run.ci.pull_request is not None:
        facts.append(f"pull request {run.ci.pull_request}")
    facts += [f"branch {run.branch}"] if run.branch else []
    if run.commit:
        facts.append(f"commit {run.commit[:7]}{' with uncommitted changes' if run.dirty else ''}")
    if run.ci and (run.ci.attempt or 0) > 1:
        facts.append(f"attempt {run.ci.attempt}")
    return [*facts, f"run {run.run_id}"]


def part_text(run: Summary) -> str:
    """Which part of its suite a run took, or nothing if it took the whole."""
    if run.shard:
        return f"shard {run.shard.index} of {run.shard.count}"
    return "some cases only" if run.partial else ""


def commit_name(run: Summary) -> str:
    """The short commit id, marked if the run had uncommitted changes."""
    return f"{run.commit[:7]}{' dirty' if run.dirty else ''}" if run.commit else ""


def run_name(run: Summary) -> str:
    return ", ".join(filter(None, (run.label, commit_name(run), run_date(run))))


def run_date(run: Summary) -> str:
    return f"{run.started_at:%Y-%m-%d %H:%M %Z}".strip()


def attempt_rows(run: Summary) -> list[tuple[str, str, str, str]]:
    """Each attempt's number, run id, verdict and pass rate, oldest first and ending with this run.

    A nightly job has many passing attempts, so the older ones share a row.
    """
    if not run.attempts:
        return []
    older = [past for past in run.attempts if past.verdict == "pass"][:-_GREEN_ATTEMPTS_SHOWN]
    rows = [("", counted(len(older), "older run"), "pass", "")] if older else []
    rows += [
        (str(past.attempt or ""), past.run_id, past.verdict, known_percent(past.pass_rate))
        for past in run.attempts
        if past not in older
    ]
    own = f"{(run.ci and run.ci.attempt) or ''} (this one)".strip()
    return [*rows, (own, run.run_id, run.verdict, known_percent(run.pass_rate.mean))]


def source_line(source: str | None) -> tuple[str | None, int | None]:
    path, _, line = (source or "").rpartition(":")
    return (path, int(line)) if path and line.isdecimal() and len(line) < 10 else (source, None)


def case_text(case: CaseResult, origin: Origin = "run") -> str:
    trials = every_trial(case)
    parts = [f"passed {out_of(trials)}"] if trials.graded else []
    if extra := case.confirmation.graded:
        why = "retried by the tool" if origin == "import" else "extra to check it"
        parts[0] += f" ({case.counts.graded:,} planned, {extra:,} {why})"
    parts += [counted(trials.errors, "error")] if trials.errors else []
    parts += [f"{case.missing} not run"] if case.missing else []
    if case.replay and case.replay.kept_from:
        parts.append("from an earlier push")
    else:
        parts.append(replayed_mark(len(case.replayed) + case.replayed_extra.total, trials.total))
    return ", ".join(filter(None, parts)) or "no trial"


def spread_text(rate: Rate) -> str:
    """The rate's standard deviation after a space, or nothing if it rounds to zero."""
    points = f"{(rate.sd or 0) * 100:.2f}"
    return "" if points == "0.00" else f" ± {points}"


def known_percent(rate: float | None) -> str:
    return "unknown" if rate is None else percent(rate)


def counted_rate(counts: Counts) -> str:
    return "no trial" if counts.rate is None else f"{percent(counts.rate)} ({out_of(counts)})"


def out_of(counts: Counts) -> str:
    return f"{counts.passes:,} of {counts.graded:,}"
