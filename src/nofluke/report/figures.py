"""A run's figures as sentences, for every kind of report. The caller escapes them."""

from nofluke.gate.messages.errors import by_class
from nofluke.gate.samples import every_trial
from nofluke.gate.scoring import scores_errors, was_stopped
from nofluke.model.summary import CaseResult, Counts, Origin, Rate, Summary
from nofluke.model.words import counted, listed, percent
from nofluke.report.metrics import per_trial_text

_MOST_K_SHOWN = 5


def spread_text(rate: Rate) -> str:
    """Starts with a space. Empty where every trial of each case went the same way."""
    points = f"{(rate.sd or 0) * 100:.2f}"
    return "" if points == "0.00" else f" ± {points}"


def rate_text(rate: Rate) -> str:
    if rate.mean is None:
        return "unknown"
    if rate.low is None or rate.high is None:
        return percent(rate.mean)
    interval = f"{rate.level:.0%} interval {percent(rate.low)} to {percent(rate.high)}"
    return f"{percent(rate.mean)}{spread_text(rate)} ({interval})"


def case_text(case: CaseResult, origin: Origin = "run") -> str:
    trials = case.counts + case.confirmation
    parts = [f"passed {trials.passes:,} of {trials.graded:,}"] if trials.graded else []
    if extra := case.confirmation.graded:
        why = "retried by the tool" if origin == "import" else "extra to check it"
        parts[0] += f" ({case.counts.graded:,} planned, {extra:,} {why})"
    parts += [counted(trials.errors, "error")] if trials.errors else []
    parts += [f"{case.missing} not run"] if case.missing else []
    return ", ".join(parts) or "no trial"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or amount == 0 else f"${amount:.2g}"


def figures(run: Summary) -> dict[str, str]:
    """Label and text of each figure that the run has."""
    lines = {
        "Recovered": _recovered(run),
        "Pass rate": _pass_rate(run, with_interval=True),
        "Trials": _trials(run),
        "Retries": _retries(run),
        "Quarantine": _quarantine(run),
        "pass^k": _by_k(run.pass_hat_k, "^"),
        "pass@k": _by_k(run.pass_at_k, "@"),
        "Score": _score(run),
        "Per trial": per_trial_text(run),
        "Spent": _spent(run),
    }
    return {label: text for label, text in lines.items() if text}


def main_figures(run: Summary) -> dict[str, str]:
    """Those that a short report needs: the rate, the bill, and all that a green could hide."""
    has_gaps = any(case.errors or case.missing for case in run.active.values())
    has_retries = run.retries.total or any(run.retries.by_class.values())
    lines = {
        "Recovered": _recovered(run),
        "Pass rate": _pass_rate(run, with_interval=False),
        "Trials": _planned_trials(run) if has_gaps else "",
        "Retries": _retries(run) if has_retries else "",
        "Quarantine": _quarantine(run) if run.quarantine.count else "",
        "Score": _score(run) if has_gaps else "",
        "Spent": "; ".join(_cost(run)) if run.cost_usd or run.unpriced else "",
    }
    return {label: text for label, text in lines.items() if text}


def _recovered(run: Summary) -> str:
    each = []
    for name in run.recovered:
        trials = every_trial(run.cases[name])
        each.append(f"{name} (was red; passed {trials.passes:,} of {trials.graded:,} now)")
    return listed(each)


def _scores_errors(run: Summary) -> bool:
    return scores_errors(run.cases, run.policies.gate) and not was_stopped(run)


def _pass_rate(run: Summary, *, with_interval: bool) -> str:
    active, mean, least = run.active.values(), run.pass_rate.mean, run.policies.bar
    counts = sum((case.counts for case in active), Counts())
    trials = counts.total if _scores_errors(run) else counts.graded
    if mean is None or not trials:
        return "unknown: no trial was graded"
    cases, tally = counted(len(active), "case"), f"{counts.passes:,} of {counted(trials, 'trial')}"
    if with_interval and sum(bool(case.counts.graded) for case in active) > 1:
        text = f"{rate_text(run.pass_rate)} over {counted(len(active), 'active case')}"
    elif percent(mean) == percent(counts.passes / trials):
        text = f"{percent(mean)} ({tally}, {cases})"
    else:
        text = f"{percent(mean)}, the mean of {cases} ({tally})"
    return text + (f"; minimum {percent(least)}" if least else "")


def _planned_trials(run: Summary) -> str:
    active = run.active.values()
    counts = sum((case.counts for case in active), Counts())
    text = f"{counts.passes:,} passed, {counts.failures:,} failed, {counts.errors:,} errored"
    if counts.errors:
        about = [by_class(run.errors_by_class)] if run.errors_by_class else []
        if _scores_errors(run):
            about.append("scored as failures")
        text += f" ({'; '.join(about)})" if about else ""
    if missing := sum(case.missing for case in active):
        text += f", {missing:,} not run"
    return text


def _trials(run: Summary) -> str:
    active = run.active.values()
    others = {
        "in quarantine": sum(run.cases[name].counts.total for name in run.quarantine.ids),
        "retried by the tool" if run.origin == "import" else "to check cases": sum(
            case.confirmation.total for case in active
        ),
        "on the base commit": sum(
            case.base.total + case.base_confirmation.total for case in active
        ),
    }
    return "; ".join(
        [_planned_trials(run), *(f"{n:,} more {why}" for why, n in others.items() if n)]
    )


def _retries(run: Summary) -> str:
    retries = run.retries
    classes = ", ".join(f"{kind} {number:,}" for kind, number in retries.by_class.items())
    if retries.total is None:
        return "unknown" + (f" (seen: {classes})" if classes else "")
    budget = "" if retries.budget is None else f" of a budget of {retries.budget:,}"
    return f"{retries.total:,}{budget}" + (f" ({classes})" if classes else "")


def _quarantine(run: Summary) -> str:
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
    sides = {"in": run.input_tokens, "out": run.output_tokens}
    if tokens := [f"{count:,} {side}" for side, count in sides.items() if count is not None]:
        parts.append(", ".join(tokens).replace(" ", " tokens ", 1))
    return "; ".join([*parts, *_cost(run)])


def _cost(run: Summary) -> list[str]:
    parts = []
    if run.cost_usd is not None:
        parts.append(cost_of(run.cost_usd, is_list_price=bool(run.list_priced)))
        if run.judge_cost_usd:
            parts[-1] += f", of which {dollars(run.judge_cost_usd)} for the judge"
    if run.unpriced:
        what = "cost unknown" if run.cost_usd is None else "more cost unknown"
        fix = "set `prices`, or report `cost_usd`"
        parts.append(f"{what}: no list price for {listed(run.unpriced, 3)} ({fix})")
    return parts


def cost_of(amount: float, *, is_list_price: bool) -> str:
    return f"{dollars(amount)} at list price" if is_list_price else dollars(amount)
