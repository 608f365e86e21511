"""What a sweep found: a winner and where it is weak, or the variants that are still level."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, get_args

from msgspec import Struct

from nofluke.gate.counts import every_trial, graded, summed
from nofluke.gate.measure import pass_rate
from nofluke.gate.spending import lacks_of
from nofluke.model.summary import WHOLE, CostLacks, Counts, Summary
from nofluke.model.words import listed, shortened
from nofluke.stats.exact import fisher
from nofluke.stats.race import ALPHA, Race
from nofluke.stats.rates import sum_of_known
from nofluke.stats.stratified import NORMAL, worsening

# From best to worst.
Standing = Literal["winner", "level", "behind", "ruled_out", "not_measured"]


class Variant(Struct, frozen=True, kw_only=True):
    """One variant's result. `metrics` are means per trial, and `cost_usd` is all that it spent.

    `behind` names the variant that knocked it out. `trouble` says why it could not be measured.
    Such a variant has not lost: it is not `dropped`, and has no `pass_rate`.
    """

    name: str
    settings: dict[str, Any]
    run_id: str
    standing: Standing
    dropped: bool
    pass_rate: float | None
    trials: int
    errors: int
    rounds: int
    cost_usd: float | None
    metrics: dict[str, float]
    behind: str | None = None
    failed_must_pass: tuple[str, ...] = ()
    trouble: str | None = None
    cost_lacks: CostLacks = WHOLE


class WeakSpot(Struct, frozen=True):
    """A case or group where the winner did worse than `rival`. None means all rivals together.

    If it is not `clear`, the winner always failed it and the rival always passed, in few trials.
    """

    kind: Literal["case", "group"]
    name: str
    rival: str | None
    winner_counts: Counts
    rival_counts: Counts
    clear: bool = True


class Sweep(Struct, frozen=True, kw_only=True):
    """A sweep's result, with `variants` in the grid's order. `rounds_to_settle` is the total number
    of rounds that would probably tell the two best apart. `stopped` says why it ended early."""

    sweep_id: str
    suite: str
    winner: dict[str, Any] | None
    variants: tuple[Variant, ...]
    weak_spots: tuple[WeakSpot, ...]
    rounds: int
    rounds_to_settle: int | None
    trials: int
    grid_trials: int
    cost_usd: float | None
    stopped: str | None
    notes: tuple[str, ...]
    message: str = ""
    page: str | None = None
    cost_lacks: CostLacks = WHOLE

    @property
    def ranked(self) -> list[Variant]:
        order = get_args(Standing)
        return sorted(self.variants, key=lambda v: (order.index(v.standing), -(v.pass_rate or 0)))

    def with_standing(self, standing: Standing) -> list[Variant]:
        return [variant for variant in self.ranked if variant.standing == standing]

    @property
    def has_answer(self) -> bool:
        return not self.stopped and len(self.with_standing("not_measured")) < len(self.variants) - 1


def conclude(
    sweep_id: str,
    runs: Sequence[Summary],
    keys: Mapping[str, str],
    race: Race,
    *,
    troubles: Sequence[str | None],
    stopped: str | None = None,
    notes: Sequence[str] = (),
) -> Sweep:
    settings = [tried(run, keys) for run in runs]
    names = variant_names(settings)
    rivals = [index for index, trouble in enumerate(troubles) if not trouble]
    has_winner = race.is_over and not stopped and len(race.running) == 1 and len(rivals) > 1
    variants = []
    for index, run in enumerate(runs):
        trouble, is_behind = troubles[index], index in race.dropped
        standing: Standing = "not_measured" if trouble else "behind" if is_behind else "ruled_out"
        if index in race.running and not trouble:
            standing = "winner" if has_winner else "level"
        cases = run.active
        failed = tuple(
            name for name, case in cases.items() if case.must_pass and every_trial(case).failures
        )
        variants.append(
            Variant(
                name=names[index],
                settings=settings[index],
                run_id=run.run_id,
                standing=standing,
                dropped=standing in ("behind", "ruled_out"),
                pass_rate=None if trouble else pass_rate(cases.values()).mean,
                trials=run.trials,
                errors=sum(case.errors for case in cases.values()),
                rounds=max(case.counts.total for case in cases.values()),
                cost_usd=run.cost_usd,
                cost_lacks=run.cost_lacks,
                metrics={n: m.now for n, m in run.metrics.items() if m.now is not None},
                behind=names[race.dropped[index]] if is_behind else None,
                failed_must_pass=() if trouble else failed,
                trouble=trouble,
            )
        )
    best = race.running[0] if has_winner else None
    others = {names[index]: runs[index] for index in rivals if index != best}
    return Sweep(
        sweep_id=sweep_id,
        suite=runs[0].suite,
        winner=None if best is None else settings[best],
        variants=tuple(variants),
        weak_spots=() if best is None else weak_spots(runs[best], others),
        rounds=race.rounds,
        rounds_to_settle=race.rounds_to_settle(*race.running[:2]) if race.running[1:] else None,
        trials=sum(run.trials for run in runs),
        grid_trials=len(runs) * len(runs[0].cases) * race.most_rounds,
        cost_usd=sum_of_known(run.cost_usd for run in runs),
        cost_lacks=lacks_of(run.cost_lacks for run in runs),
        stopped=stopped,
        notes=(*notes, *([] if best is None else _ungraded_must_pass(runs[best]))),
    )


def tried(run: Summary, keys: Mapping[str, str]) -> dict[str, Any]:
    """A variant's settings, read from its summary since secrets are masked there."""
    return {key: run.asked.set.get(meant) for key, meant in keys.items()}


def variant_names(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    def text(value: Any) -> str:
        return shortened(value if isinstance(value, str) and value else json.dumps(value), 60)

    names = [" ".join(f"{key}={text(value)}" for key, value in each.items()) for each in settings]
    is_unique = len(set(names)) == len(names)
    return names if is_unique else [f"{name} ({number})" for number, name in enumerate(names, 1)]


def _ungraded_must_pass(winner: Summary) -> Iterator[str]:
    required = (name for name, case in winner.active.items() if case.must_pass)
    if names := [name for name in required if not every_trial(winner.cases[name]).graded]:
        yield f"The winner has no graded trial of {listed(names)}, which must pass."


_ByCase = dict[str, Counts]


def weak_spots(winner: Summary, others: Mapping[str, Summary]) -> tuple[WeakSpot, ...]:
    """Where the winner did worse than a rival, or than all rivals together. They are also taken
    together since a variant that was dropped has few trials."""
    ours = {name: case.counts for name, case in winner.active.items() if case.counts.graded}
    rivals: dict[str | None, _ByCase] = {
        rival: {name: run.cases[name].counts for name in ours} for rival, run in others.items()
    }
    if len(rivals) > 1:
        rivals[None] = {name: summed(each[name] for each in rivals.values()) for name in ours}
    groups = defaultdict(list)
    for name in ours:
        groups[winner.cases[name].group].append(name)
    found = _weak_groups({g: n for g, n in groups.items() if g is not None}, ours, rivals)
    return (*found, *_weak_cases(ours, rivals))


def _weak_groups(
    groups: Mapping[str, list[str]], ours: _ByCase, rivals: Mapping[str | None, _ByCase]
) -> Iterator[WeakSpot]:
    for group, names in sorted(groups.items()):
        scores = {
            rival: worsening((graded(theirs[name]), graded(ours[name])) for name in names)
            for rival, theirs in rivals.items()
        }
        rival = max(scores, key=scores.__getitem__)
        if scores[rival] >= NORMAL.inv_cdf(1 - ALPHA / len(groups) / len(rivals)):
            own, other = (summed(side[name] for name in names) for side in (ours, rivals[rival]))
            yield WeakSpot("group", group, rival, own, other)


def _weak_cases(ours: _ByCase, rivals: Mapping[str | None, _ByCase]) -> list[WeakSpot]:
    failing = {name: counts for name, counts in ours.items() if counts.failures}
    found = []
    for name, counts in failing.items():
        chances = {r: fisher(graded(theirs[name]), graded(counts)) for r, theirs in rivals.items()}
        rival = min(chances, key=chances.__getitem__)
        theirs, is_clear = rivals[rival][name], chances[rival] <= ALPHA / len(ours)
        if is_clear or (theirs.passes and not theirs.failures and not counts.passes):
            found.append((chances[rival], WeakSpot("case", name, rival, counts, theirs, is_clear)))
    return [spot for _, spot in sorted(found, key=lambda pair: pair[0])]
