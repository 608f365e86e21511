"""Advise on the bar and the repeats, from history or from one run."""

from msgspec.structs import replace

from nofluke.analysis.advice import Advice, advise, case_samples
from nofluke.commands.history.reading import Chosen, choose_runs
from nofluke.gate.baseline.eligible import is_unfinished
from nofluke.model.errors import UsageError
from nofluke.store.find import find_run

_LAST = 30


def advise_on(
    run_name: str | None,
    *,
    suite: str | None = None,
    bar: float | None = None,
    false_alarm_rate: float | None = None,
    repeats: int | None = None,
    drop: float = 0.03,
) -> Advice:
    if run_name is None:
        _, runs, warnings, notes = _from_history(suite)
    else:
        runs, warnings, notes = [find_run(run_name).summary], [], []
    if not runs or not case_samples(runs):
        raise UsageError(
            "there is no finished run with a graded, active case to advise from",
            place=run_name,
            fix="Make one with `nofluke run --repeats 5`, or `nofluke import`.",
        )
    advice = advise(runs, bar=bar, false_alarm_rate=false_alarm_rate, repeats=repeats, drop=drop)
    return replace(advice, notes=(*advice.notes, *warnings, *notes))


def _from_history(suite: str | None) -> Chosen:
    chosen = choose_runs(suite, _LAST, branch=None, for_rates=True)
    finished = [run for run in chosen.runs if not is_unfinished(run)]
    runs = [run for run in finished if not run.partial] or finished
    alike = [run for run in runs if run.fingerprint.settings == runs[0].fingerprint.settings]
    return chosen._replace(runs=alike)
