"""Compare two runs: B minus A, on the cases that both share.

It answers two questions. "Did these cases change?" allows for the noise of sampling, and is
`conclusion`. "Would it hold on other cases like them?" also allows for the choice of cases.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from nofluke.analysis.history import mean_score
from nofluke.gate.baseline.eligible import is_unfinished
from nofluke.gate.baseline.settings import setting_differences
from nofluke.gate.counts import graded, same_definition
from nofluke.gate.errors import hit_outage
from nofluke.gate.metrics.change import (
    amount,
    change_between,
    has_moved,
    is_reported,
    planned_figures,
)
from nofluke.gate.metrics.tally import in_order
from nofluke.gate.replay.live import live_only
from nofluke.model.metrics import MetricChange
from nofluke.model.prompt_files import holds_prompt
from nofluke.model.summary import WHOLE, CaseResult, CostLacks, Counts, Regression, Summary
from nofluke.model.words import counted
from nofluke.stats.exact import fisher
from nofluke.stats.rates import Z_95, mean, mean_of_known, sample_sd
from nofluke.stats.special import stdtrit
from nofluke.stats.stratified import NORMAL, Stratum, moved_both_ways, shift, worsening

Conclusion = Literal["better", "worse", "within_noise"]
_Pair = tuple[CaseResult, CaseResult]

_ONE_SIDE = 0.025
_MOST_REPEATS = 1000

_ADJECTIVES = {
    "cost_usd": ("more expensive", "cheaper"),
    "seconds": ("slower", "faster"),
}
_ACCURACY = {"better": "more accurate", "worse": "less accurate", "within_noise": "as accurate"}


class CodeChanges(NamedTuple):
    """The files that differ between two runs, with prompts apart from code. `known` is False if the
    code fingerprints differ but the runs do not say in which files."""

    prompts: tuple[str, ...] = ()
    code: tuple[str, ...] = ()
    known: bool = True

    @property
    def beyond_prompts(self) -> bool:
        return bool(self.code) or not self.known


class ComparedRun(Struct, frozen=True):
    """One run: its pass rate and score on the paired cases, and its whole cost."""

    run_id: str
    label: str | None
    commit: str | None
    pass_rate: float | None
    score: float | None
    trials: int
    cost_usd: float | None
    at_list_price: bool = False
    cost_lacks: CostLacks = WHOLE


class GroupChange(Struct, frozen=True):
    cases: int
    a: float
    b: float
    delta: float
    paired_se: float | None


class CaseChange(Struct, frozen=True):
    a: Counts
    b: Counts
    delta: float
    score_delta: float | None


class Comparison(Struct, frozen=True, kw_only=True):
    """What `compare` found. `z` is positive where B is better.

    `left_out` are the cases that either run quarantined, only replayed or did not grade.
    `prompts` and `code` are the files that differ.
    """

    a: ComparedRun
    b: ComparedRun
    delta: float | None
    paired_se: float | None
    z: float
    conclusion: Conclusion
    conclusion_for_similar_cases: Conclusion
    moved_both_ways: bool
    repeats_to_settle: int | None
    message: str
    regressions: tuple[Regression, ...]
    improvements: tuple[Regression, ...]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    redefined: tuple[str, ...]
    left_out: tuple[str, ...]
    settings: tuple[str, ...]
    prompts: tuple[str, ...]
    code: tuple[str, ...]
    notes: tuple[str, ...]
    metrics: dict[str, MetricChange]
    groups: dict[str, GroupChange]
    cases: dict[str, CaseChange]


def compare(a: Summary, b: Summary, files: CodeChanges | None = None) -> Comparison:
    """Compare the planned trials that were live. The caller decides whether the two runs may be
    compared."""
    files = files or code_changes(a, b)
    notes, a, b = tuple(_notes(a, b, files)), live_only(a), live_only(b)
    shared = {name: (a.cases[name], case) for name, case in b.cases.items() if name in a.cases}
    # Between two gradings of the same outputs, the change of definition is the thing compared.
    is_regrade = _have_same_outputs(a, b)
    alike = {n: p for n, p in shared.items() if is_regrade or same_definition(p[0].hash, p[1].hash)}
    pairs = {
        name: pair
        for name, pair in alike.items()
        if all(case.counts.graded and not case.quarantined for case in pair)
    }
    whole = _group_change(list(pairs.values())) if pairs else None
    strata = [(graded(in_a.counts), graded(in_b.counts)) for in_a, in_b in pairs.values()]
    z = worsening((in_b, in_a) for in_a, in_b in strata) - worsening(strata)
    conclusion = _conclusion(z, whole)
    similar = conclusion if whole and _holds_elsewhere(whole) else "within_noise"
    repeats = _repeats_to_settle(strata) if conclusion == "within_noise" else None
    regressions = _changed_cases(pairs, worse=True)
    cases = {name: _case_change(*pair) for name, pair in pairs.items()}
    message = _message(whole, conclusion, similar, repeats, len(regressions))
    if both_ways := moved_both_ways(strata):
        level = "The overall rates are level, but B does not behave like A."
        message = f"{_both_ways(cases)} {level if conclusion == 'within_noise' else message}"
    metrics = compare_metrics(a, b)
    return Comparison(
        a=_side(a, [in_a for in_a, _ in pairs.values()]),
        b=_side(b, [in_b for _, in_b in pairs.values()]),
        delta=whole.delta if whole else None,
        paired_se=whole.paired_se if whole else None,
        z=z,
        conclusion=conclusion,
        conclusion_for_similar_cases=similar,
        moved_both_ways=both_ways,
        repeats_to_settle=repeats,
        message=_with_metrics(message, conclusion, metrics),
        regressions=regressions,
        improvements=_changed_cases(pairs, worse=False),
        added=tuple(name for name in b.cases if name not in a.cases),
        removed=tuple(name for name in a.cases if name not in b.cases),
        redefined=tuple(name for name in shared if name not in alike),
        left_out=tuple(name for name in alike if name not in pairs),
        settings=tuple(setting_differences(a, b)),
        prompts=files.prompts,
        code=files.code,
        notes=notes,
        metrics=metrics,
        groups=_groups(list(pairs.values())),
        cases=cases,
    )


def _have_same_outputs(a: Summary, b: Summary) -> bool:
    return (a.asked.regraded or a.run_id) == (b.asked.regraded or b.run_id)


def _rate(case: CaseResult) -> float:
    return case.passes / (case.passes + case.failures)


def _side(run: Summary, cases: list[CaseResult]) -> ComparedRun:
    rate, score = mean_of_known(map(_rate, cases)), mean_of_known(map(mean_score, cases))
    at_list_price = bool(run.list_priced)
    return ComparedRun(
        run.run_id,
        run.label,
        run.commit,
        rate,
        score,
        run.trials,
        run.cost_usd,
        at_list_price,
        run.cost_lacks,
    )


def _case_change(a: CaseResult, b: CaseResult) -> CaseChange:
    before, after = mean_score(a), mean_score(b)
    score_delta = None if before is None or after is None else after - before
    return CaseChange(a.counts, b.counts, _rate(b) - _rate(a), score_delta)


def _group_change(pairs: Sequence[_Pair]) -> GroupChange:
    before, after = ([_rate(pair[side]) for pair in pairs] for side in (0, 1))
    deltas = [b - a for a, b in zip(before, after, strict=True)]
    sd = sample_sd(deltas)
    error = None if sd is None else sd / math.sqrt(len(pairs))
    return GroupChange(len(pairs), mean(before), mean(after), mean(deltas), error)


def _groups(pairs: Sequence[_Pair]) -> dict[str, GroupChange]:
    groups = defaultdict(list)
    for a, b in pairs:
        if (group := b.group or a.group) is not None:
            groups[group].append((a, b))
    return {name: _group_change(groups[name]) for name in sorted(groups)}


def _conclusion(z: float, whole: GroupChange | None) -> Conclusion:
    # With uneven repeats the test weighs cases otherwise than `delta`, so their signs may differ.
    if whole is None or abs(z) < Z_95 or z * whole.delta <= 0:
        return "within_noise"
    return "better" if z > 0 else "worse"


def _holds_elsewhere(whole: GroupChange) -> bool:
    if whole.paired_se is None or abs(whole.delta) < Z_95 * whole.paired_se:
        return False
    return abs(whole.delta) >= stdtrit(whole.cases - 1, 1 - _ONE_SIDE) * whole.paired_se


def _repeats_to_settle(strata: list[Stratum]) -> int | None:
    """The repeats of each run that would show a true difference of this size four times in five."""
    excess, variance, _ = shift(strata)
    if abs(excess) < 1e-9:
        return None
    repeats = mean([2 * a.trials * b.trials / (a.trials + b.trials) for a, b in strata])
    needed = repeats * variance * ((Z_95 + NORMAL.inv_cdf(0.8)) / excess) ** 2
    return max(math.ceil(needed), math.floor(repeats) + 1)


def _changed_cases(pairs: dict[str, _Pair], *, worse: bool) -> tuple[Regression, ...]:
    found = []
    for name, (a, b) in pairs.items():
        before, after = graded(a.counts), graded(b.counts)
        if (fisher(before, after) if worse else fisher(after, before)) <= _ONE_SIDE / len(pairs):
            counts = (a.passes, before.trials, b.passes, after.trials)
            found.append(Regression(name, _rate(a), _rate(b), *counts))
    return tuple(sorted(found, key=lambda case: -abs(case.rate - case.baseline_rate)))


def _message(
    whole: GroupChange | None,
    conclusion: Conclusion,
    similar: Conclusion,
    repeats: int | None,
    regressed: int,
) -> str:
    if whole is None:
        return "The runs have no graded case in common."
    size = f"{abs(whole.delta) * 100:.2f} points"
    but = f", though {counted(regressed, 'case')} regressed" if regressed else ""
    if conclusion != "within_noise":
        elsewhere = (
            "and that should hold on other cases like them"
            if similar == conclusion
            else "but for other cases like them that is within noise"
        )
        but = but if conclusion == "better" else ""
        return f"B is {conclusion} than A on these cases, by {size}{but}, {elsewhere}."
    if repeats is None:
        return f"B is within noise of A{but}: there is no difference for more repeats to settle."
    many = f"about {repeats:,}" if repeats <= _MOST_REPEATS else f"over {_MOST_REPEATS:,}"
    return (
        f"B is within noise of A{but}: it would take {many} repeats of each to settle a "
        f"difference of {size}."
    )


def _both_ways(cases: dict[str, CaseChange]) -> str:
    deltas = [case.delta for case in cases.values()]
    least, far = (0.5, " by over 50 points") if min(deltas) < -0.5 < 0.5 < max(deltas) else (0, "")
    fell, rose = (sum(sign * delta > least for delta in deltas) for sign in (-1, 1))
    return f"Cases moved both ways, more than chance allows: {fell:,} fell and {rose:,} rose{far}."


def _notes(a: Summary, b: Summary, files: CodeChanges) -> Iterator[str]:
    if a.run_id == b.run_id:
        yield "A and B are the same run."
    elif _have_same_outputs(a, b):
        yield "A and B grade the same outputs, so any difference comes from the grading."
    if a.suite != b.suite:
        yield f"The runs are of different suites, {a.suite} and {b.suite}; cases are paired by id."
    if a.fingerprint.code is None or b.fingerprint.code is None:
        yield "An imported run has no code fingerprint, so what else differs cannot be checked."
    elif files.beyond_prompts:
        yield "The code differs between the runs."
    for name, run in (("A", a), ("B", b)):
        if is_unfinished(run) or hit_outage(run):
            trouble = "did not finish" if is_unfinished(run) else "hit an outage"
            yield f"{name} {trouble}. Only its graded trials count, and the rest could differ."
        if replayed := sum(bool(case.replayed) for case in run.cases.values()):
            yield (
                f"{name} replayed trials of {counted(replayed, 'case')}. Those only repeat older "
                "ones, and are left out."
            )
    if bare := [name for name, run in (("A", a), ("B", b)) if run.case_metrics is None]:
        yield (
            f"{' and '.join(bare)} {'have' if bare[1:] else 'has'} no metrics, being from an older "
            "nofluke, so cost, time and scores are not tested."
        )


def compare_metrics(a: Summary, b: Summary) -> dict[str, MetricChange]:
    before, after = planned_figures(a, b.active), planned_figures(b, a.active)
    sides = {m: (before.get(m, {}), after.get(m, {})) for m in in_order({*before, *after})}
    return {m: change_between(*both) for m, both in sides.items() if is_reported(m, *both)}


def _with_metrics(message: str, conclusion: str, metrics: Mapping[str, MetricChange]) -> str:
    """Add to `message`, which is about the pass rate, a summary of every metric that moved."""
    moved = {metric: change for metric, change in metrics.items() if has_moved(metric, change)}
    if not moved:
        return message
    if "cost_usd" in moved:
        moved = {m: c for m, c in moved.items() if m not in ("input_tokens", "output_tokens")}
    parts = [
        _ACCURACY[conclusion],
        *(_metric_phrase(metric, change) for metric, change in moved.items()),
    ]
    return f"{message.replace('B is', 'In pass rate, B is', 1)} In all, B is {', '.join(parts)}."


def _metric_phrase(metric: str, change: MetricChange) -> str:
    before, now = change.baseline or 0.0, change.now or 0.0
    is_higher, share, where = change.conclusion == "higher", (now / before - 1) if before else 0, ""
    alone = [move.case for move in change.ran_away]
    if (now > before) != is_higher:
        share, where = change.typical or 0, " in the typical case"
        if alone or (share > 0) != is_higher:
            return f"far {change.conclusion} in {metric} on {', '.join(alone) or 'some cases'}"
    elif alone:
        where = f" (see {', '.join(alone)})"
    size = f"{abs(share):,.0%}" if abs(share) >= 0.01 else f"{abs(share):.2%}"
    if metric == "score" or before <= 0:
        size = amount(metric, abs(now - before))
    if metric in _ADJECTIVES:
        return f"{size} {_ADJECTIVES[metric][not is_higher]}{where}"
    return f"{size} {change.conclusion} in {metric}{where}"


def code_changes(a: Summary, b: Summary, in_git: Sequence[str] = ()) -> CodeChanges:
    """Which files differ. `in_git` is git's diff of the commits, for runs that list no files."""
    # An imported run has no fingerprint, so nothing is known to differ.
    if len({a.fingerprint.code, b.fingerprint.code} - {None}) < 2:
        return CodeChanges()
    sent = {name for run in (a, b) for name in _sent_files(run)}
    if a.code_files is not None and b.code_files is not None:
        names = sorted({name for name, _ in a.code_files.items() ^ b.code_files.items()})
    elif _reads_only_prompts(a) and _reads_only_prompts(b):
        return CodeChanges(prompts=tuple(sorted(sent)))
    else:
        names = list(in_git)
    prompts = tuple(name for name in names if name in sent or holds_prompt(name))
    return CodeChanges(prompts, tuple(n for n in names if n not in prompts), known=bool(names))


def _chat_table(run: Summary) -> dict[str, object] | None:
    target = run.config.get("target") or {}
    return next((table for table in target.values() if isinstance(table, dict)), None)


def _sent_files(run: Summary) -> list[str]:
    table = _chat_table(run) or {}
    named = {key: table.get(key) for key in ("system", "prompt", "tools")}
    return [
        name.removeprefix("./")
        for key, name in named.items()
        if isinstance(name, str) and (key == "tools" or holds_prompt(name))
    ]


def _reads_only_prompts(run: Summary) -> bool:
    return _chat_table(run) is not None and not run.config.get("code")
