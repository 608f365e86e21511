"""Record a run's counts as what is expected."""

from collections.abc import Sequence
from statistics import median_low

from nofluke.commands.history.own_run import own_latest_run
from nofluke.formats import clock
from nofluke.formats.text import shown
from nofluke.formats.writes import alone_with
from nofluke.gate.baseline.accept import Accepted, Move, Source, accept
from nofluke.model.errors import UsageError
from nofluke.store.accepted import accepted_path, read_accepted, write_accepted
from nofluke.store.find import find_run


def accept_run(
    run_name: str | None, *, cases: Sequence[str] = (), reason: str | None = None
) -> Accepted:
    if reason is not None and not reason.strip():
        raise UsageError("is empty", place="--reason", fix="Say why the new rates are right.")
    run = own_latest_run(cases) if run_name is None else find_run(run_name).summary
    path = accepted_path(run)
    if not path.parent.is_dir():
        cause = "the folder of this run's suite is not here"
        raise UsageError(cause, place=shown(path.parent), fix="Run this in the suite's project.")
    with alone_with(path):
        suites = read_accepted(path)
        before = suites.get(run.suite, {})
        after, changes = accept(run, before, only=cases, reason=reason, today=clock.now().date())
        if after != before:
            write_accepted(path, suites | {run.suite: after})
    names = (*changes.added, *changes.updated, *changes.unchanged, *changes.kept)
    return Accepted(
        shown(path),
        run.suite,
        run.run_id,
        reason,
        run.policies.deterministic,
        median_low(after[name].counts.graded for name in names),
        changes,
        Source(run.commit, run.branch, bool(run.dirty), run.ci is not None),
        {name: Move(before[name].counts, after[name].counts) for name in changes.updated},
        written=after != before,
    )
