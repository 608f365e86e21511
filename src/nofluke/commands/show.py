"""`nofluke show`: gather what a stored run knows of one case."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from heapq import nlargest
from pathlib import Path

from nofluke.analysis.case_study import CaseStudy
from nofluke.model.errors import UsageError
from nofluke.model.trial import Trial
from nofluke.model.words import listed
from nofluke.report.case_words import trial_name
from nofluke.report.view import EARLIER_RUNS_SEARCHED, OpenRun, study_of
from nofluke.store.index import find_folder, newest_folders
from nofluke.store.lookup import CaseRecords, case_ids, open_for_case
from nofluke.store.runs import SUMMARY_FILE

_RUNS_SEARCHED = 20
_MOST_BYTES_SEARCHED = 64 * 1024 * 1024
_MOST_SUGGESTED, _MOST_COMPARED = 3, 300


def study_case(case: str, run_name: str | None, baseline: str | None = None) -> CaseStudy:
    """The case in the named run, or else in the latest run that has it."""
    paths = [find_folder(run_name)] if run_name is not None else newest_folders()[:_RUNS_SEARCHED]
    run = _first_with(case, paths or [find_folder(None)])
    compared = [] if baseline is None else [_first_with(case, [find_folder(baseline)])]
    return study_of(case, run, compared, _recent_runs(case))


def chosen_trial(study: CaseStudy, name: str) -> Trial:
    trials = {trial_name(study, trial): trial for trial in study.trials}
    if name not in trials:
        fix = f"Use one of: {listed(list(trials), 20)}." if trials else "It has no stored trial."
        raise UsageError(f'"{study.evidence.case}" has no trial "{name}"', place="--trial", fix=fix)
    return trials[name]


def _first_with(case: str, paths: Sequence[Path]) -> OpenRun:
    if case in (latest := _opened(paths[0], case)).summary.cases:
        return latest
    for path in paths[1:]:
        with suppress(UsageError):
            if case in (found := _opened(path, case)).summary.cases:
                return found
    known = case_ids(paths[0])
    nearest = ", ".join(f'"{name}"' for name in _nearest(case, known))
    raise UsageError(
        f'run {latest.summary.run_id} of {latest.summary.suite} has no case "{case}"',
        fix=f"Did you mean {nearest}?" if nearest else f"Its cases: {listed(known, 10) or 'none'}.",
    )


def _nearest(case: str, known: Sequence[str]) -> list[str]:
    """Ids to suggest. Those that contain the text come first, as users type part of a long id."""
    sought = case.casefold()
    holding = sorted((name for name in known if sought in name.casefold()), key=len)
    if len(known) > _MOST_COMPARED:
        pieces = [sought[at : at + 3] for at in range(0, min(len(sought), 60), 2)]
        known = nlargest(
            _MOST_COMPARED, known, key=lambda name: sum(map(name.casefold().__contains__, pieces))
        )
    by_folded = {name.casefold(): name for name in known}
    close = map(by_folded.__getitem__, get_close_matches(sought, by_folded, _MOST_SUGGESTED, 0.5))
    return list(dict.fromkeys([*holding[:_MOST_SUGGESTED], *close]))[:_MOST_SUGGESTED]


def _recent_runs(case: str) -> Iterator[OpenRun]:
    """Recent runs to search for a right answer. That is not worth the wait for very large runs."""
    room = _MOST_BYTES_SEARCHED
    for path in newest_folders()[:EARLIER_RUNS_SEARCHED]:
        with suppress(UsageError, OSError):
            if (room := room - (path / SUMMARY_FILE).stat().st_size) < 0:
                return
            yield _opened(path, case)


def _opened(path: Path, case: str) -> OpenRun:
    run, folder = open_for_case(path, case)
    return OpenRun(run, CaseRecords(folder))
