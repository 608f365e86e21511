"""`nofluke advise`: choose the runs to advise from."""

from typing import Any

from msgspec.structs import replace

from nofluke.analysis.advice import Advice, advise, case_samples
from nofluke.analysis.history import with_same_settings
from nofluke.analysis.samples import has_replays, replay_notes
from nofluke.commands.history import choose_runs
from nofluke.gate.baseline.eligible import is_unfinished
from nofluke.model.errors import UsageError
from nofluke.store.index import find_run

_LAST = 30


def advise_on(run_name: str | None, *, suite: str | None = None, **asked: Any) -> Advice:
    """Advise from one run, or else from recent runs. `asked` are the arguments of `advise`."""
    if run_name is None:
        _, runs, warnings, notes = choose_runs(suite, _LAST, branch=None, for_rates=True)
        finished = [run for run in runs if not is_unfinished(run)]
        runs = with_same_settings([run for run in finished if not run.partial] or finished)
    else:
        runs, warnings = [find_run(run_name).summary], []
        notes = list(replay_notes(runs))
    if not runs or not case_samples(runs):
        live = "live, " if any(map(has_replays, runs)) else ""
        raise UsageError(
            f"there is no finished run with a {live}graded, active case to advise from",
            place=run_name,
            fix="Make one with `nofluke run --repeats 5`, or `nofluke import`.",
        )
    advice = advise(runs, **asked)
    return replace(advice, notes=(*advice.notes, *warnings, *notes))
