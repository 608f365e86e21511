"""Switch replay on for a run, or say why not, and report what came of it."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nofluke.formats.digest import file_digest, short_digest
from nofluke.formats.mask import dotenv_variables
from nofluke.gate.baseline.settings import judge_of
from nofluke.gate.replay.replayer import Replayer
from nofluke.gate.replay.scope import cases_to_sort, sorting_rules
from nofluke.gate.replay.sorting import Misfit
from nofluke.gate.tally import Tally
from nofluke.hosts.registry import ci_job
from nofluke.lifecycle.options import RunOptions
from nofluke.model.criteria import Criteria
from nofluke.model.summary import Reason, ReplayReport, Summary
from nofluke.model.trial import TrialRequest
from nofluke.model.words import counted, listed
from nofluke.store.evidence import keeps_evidence
from nofluke.store.git import project_root
from nofluke.store.recordings import (
    RecordingFiles,
    key_variables,
    note_key_variables,
    prune_recordings,
)
from nofluke.suite.case_files import files_under, matching

if TYPE_CHECKING:
    from nofluke.lifecycle.checkout import Checkout

PLACEHOLDER_KEY = "nofluke-has-no-key"
_MOST_NOTES = 3
_COULD_BE_FREE = (
    "A change that alters no request to the model can be judged on recorded replies, for nothing: "
    "set enabled = true under [replay]."
)


def why_no_replay(run: Summary, options: RunOptions, *, is_continued: bool = False) -> str | None:
    """None if the run replays. Otherwise a note that says why not, or "" if that needs no word."""
    enabled = run.policies.replay.enabled
    if run.origin not in ("run", "pytest", "exec") or enabled is False:
        return ""
    causes = {
        "`exec` cannot tell its cases' requests apart": run.origin == "exec",
        "the suite is deterministic": run.policies.deterministic,
        "evidence = false records nothing": not keeps_evidence(run),
        "wire = false hides the requests": run.config.get("wire") is False,
        'it needs a base commit: set against = "auto" under [gate]': run.base is None,
        "this run is split into shards": run.shard is not None or bool(run.asked.shards),
        "this run uses Dask": options.executor not in (None, "local"),
        "this run was resumed": is_continued,
    }
    cause = next((cause for cause, holds in causes.items() if holds), None)
    if not enabled:
        return "" if cause or not run.against else _COULD_BE_FREE
    if options.no_replay:
        return ""
    return cause and f"Replay is off, since {cause}. Every trial is live."


@contextmanager
def placeholder_keys(folders: Sequence[Path], options: RunOptions) -> Iterator[dict[str, str]]:
    """Give each missing key a placeholder, since many clients refuse to be built without one.

    A key that a `.env` file names is left alone: the target may load that file itself. So is every
    key where live trials were asked for, or in a job that gets the secrets, where it is a mistake.
    """
    job = ci_job()
    needs_keys = options.no_replay or options.repeats or options.cases or (job and job.has_secrets)
    in_files = {name for folder in folders for name in dotenv_variables(folder)}
    # A secret manager's named pipe may hold any key, and is not ours to read.
    has_keys = needs_keys or any((folder / ".env").is_fifo() for folder in folders)
    missing = {
        name: os.environ.get(name)
        for name in ([] if has_keys else key_variables())
        if not (os.environ.get(name, "").strip() or name in in_files)
    }
    os.environ.update(placeholders := dict.fromkeys(missing, PLACEHOLDER_KEY))
    try:
        yield placeholders
    finally:
        for name, value in missing.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


class RunReplay:
    """The replay of one run. `keys` says for each case what its recordings follow.

    `variables` are the names of the variables that nofluke itself was started with.
    """

    def __init__(
        self,
        run: Summary,
        options: RunOptions,
        criteria: Criteria,
        tally: Callable[[], Tally],
        checkout: "Checkout | None",
        keys: Mapping[str, object],
        variables: Iterable[str],
    ) -> None:
        folder = project_root() / (run.suite_dir or ".")
        behind = _files_behind_the_endpoint(run, folder)
        touched = behind != _files_behind_the_endpoint(run, _at_base(checkout, folder))
        job = ci_job()
        causes = {
            "--repeats was given": options.repeats is not None,
            "cases were asked for by name": bool(run.asked.cases),
            "this job was scheduled or started by hand": bool(job and job.is_unprompted),
            "a file under live_when changed": touched,
        }
        self._why_live = next((cause for cause, holds in causes.items() if holds), None)
        suite = [run.suite, run.suite_dir, run.asked.set]
        self._files = RecordingFiles(suite, {name: [key, behind] for name, key in keys.items()})
        self._variables = set(variables)
        self._lacking = self._missing_keys(keys)
        self._needs_key: dict[str, None] = {}
        graders = short_digest(judge_of(run.config))
        cases = list(cases_to_sort(run, criteria, graders, all_live=bool(self._why_live)))
        rules = sorting_rules(run, has_key=not self._lacking)
        self.replayer = Replayer(cases, rules, criteria, tally, self._files)
        self._is_reported = run.against is not None and not self._why_live

    def affordable(self, requests: Iterable[TrialRequest]) -> Iterable[TrialRequest]:
        """Without a key no live trial is taken, and the cases that want one are remembered."""
        if not self._lacking:
            return requests
        self._needs_key.update(dict.fromkeys(request.case for request in requests))
        return []

    def report(self, tally: Tally) -> ReplayReport | None:
        if not self._is_reported:
            return None
        by_state = defaultdict(list)
        for name, case in tally.cases().items():
            by_state[case.replay_state].append(name)
        return ReplayReport(
            tuple(by_state["unchanged"]),
            tuple(by_state["changed"]),
            tuple(by_state["unreplayable"]),
            tally.wholly_replayed,
        )

    def reasons(self, run: Summary) -> Iterator[Reason]:
        if names := tuple(name for name in self._needs_key if name in run.active):
            yield Reason(
                "incomplete",
                f"This job has no API key ({listed(self._lacking)}), and {listed(names)} cannot be "
                "judged on recorded replies.",
                names,
                "Have a maintainer run this change with the key, as from a branch of the main "
                "repository. If the key is now in another variable, run with --no-replay.",
            )
        if (check := self.replayer.key_check) and check.unanswered:
            yield Reason(
                "incomplete",
                f"The live trials that check the key went wrong for {listed(check.unanswered)}, so "
                "the replays do not show that this version still works.",
                (),
                "See their errors with `nofluke show`, and check the key, the model's name and the "
                "provider's status.",
            )

    def notes(self) -> Iterator[str]:
        if self._why_live:
            yield f"Nothing was judged on recorded replies, since {self._why_live}."
        if self._lacking:
            yield (
                f"This job has no API key, so {listed(self._lacking)} got a placeholder and no "
                "live trial was taken. Whether the key and the model still work was not checked."
            )
        by_cause = defaultdict(list)
        for name, misfit in self.replayer.misfits.items():
            by_cause[misfit.why, misfit.difference and misfit.difference.ignore].append(name)
        for names in sorted(by_cause.values(), key=len, reverse=True)[:_MOST_NOTES]:
            yield _cannot_be_replayed(names, self.replayer.misfits[names[0]])
        yield from self._files.notes()

    def finish(self, run: Summary) -> None:
        self.replayer.finish(run)
        note_key_variables(self._files.key_variables & self._variables)
        prune_recordings()

    def _missing_keys(self, cases: Iterable[str]) -> list[str]:
        """The variables that have a placeholder, and that this suite's recordings rely on."""
        placeholders = {name for name in key_variables() if os.environ.get(name) == PLACEHOLDER_KEY}
        newest = (each for case in cases if placeholders for each in self._files.load(case)[:1])
        used = {name for each in newest for r in each.recordings for name in r.key_variables}
        return sorted(placeholders & used)


def _cannot_be_replayed(names: list[str], misfit: Misfit) -> str:
    text = f"{counted(len(names), 'case')} cannot be replayed, since {misfit.why}"
    if (difference := misfit.difference) and difference.words:
        text += ': "{}" became "{}"'.format(*difference.words)
    text += f". Live trials judge {listed(names, 3)} instead."
    if difference and difference.ignore:
        text += (
            f" If that text does not matter, set ignore = ['{difference.ignore}'] under [replay]."
        )
    return text


def _at_base(checkout: "Checkout | None", folder: Path) -> Path:
    return checkout.counterpart(folder.resolve()) if checkout else folder


def _files_behind_the_endpoint(run: Summary, folder: Path) -> dict[str, list[str]]:
    """The digests of the files under `live_when`. Recordings made under others do not apply."""
    return {
        pattern: [file_digest(f) for path in matching(folder, pattern) for f in files_under(path)]
        for pattern in run.policies.replay.live_when
    }
