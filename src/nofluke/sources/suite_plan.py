"""Plan the run of a suite: which cases, how often, and under which fingerprint."""

import dataclasses
import hashlib
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from nofluke.formats.digest import digest
from nofluke.formats.secrets import MASK
from nofluke.grading.table import OPTIONS, needs_of
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.plan import plan_run, whole_suite_reasons
from nofluke.lifecycle.quarantine import with_entry
from nofluke.model.case import Case
from nofluke.model.errors import UsageError, suggest
from nofluke.model.summary import (
    AUTO,
    NO_BASE,
    Asked,
    CaseResult,
    Score,
    Shard,
    Summary,
    planned_case,
)
from nofluke.model.words import counted, listed
from nofluke.providers.base import ChatConfig
from nofluke.store.git import in_project, project_root
from nofluke.store.judge_checks import check_note
from nofluke.suite.config import CONFIG_FILE
from nofluke.suite.fingerprint import code_digests, code_files, fingerprint, judge_digest
from nofluke.suite.loader import Suite
from nofluke.targets.prompts import Prompts
from nofluke.workers.workload import Workload

_REPEATS_AGAINST = 5


@dataclass(frozen=True)
class Plan:
    """`run` is the summary before any trial, and `workload` is what a worker needs.

    `whole_trials` are the planned trials of all shards, and `case_ids` those of the whole suite.
    """

    run: Summary
    workload: Workload
    whole_trials: int
    case_ids: Container[str]

    @property
    def suite(self) -> Suite:
        """The suite, with only this run's cases."""
        return self.workload.suite


def plan_suite(suite: Suite, options: RunOptions) -> Plan:
    suite.load_env_file()
    root = project_root()
    search = search_folders(suite)
    names_commit = options.against not in (None, AUTO, NO_BASE)
    usual_repeats = 1 if options.oracle else _REPEATS_AGAINST if names_commit else None
    suite = suite.with_repeats(options.repeats or usual_repeats)
    options = dataclasses.replace(options, cases=cases_named(options.cases, suite))
    selected = selected_cases(suite, options)
    mine = [name for name in selected if _in_shard(name, options.shard)]
    files = {path: in_project(path, root) for path in {case.path for case in suite.cases.values()}}
    everything = {
        name: _planned(case, suite.config.repeats, files[case.path], options)
        for name, case in suite.cases.items()
    }
    code = code_files(suite, search)
    run = plan_run(
        suite.name,
        {name: everything[name] for name in mine},
        origin="oracle" if options.oracle else "measure" if options.measure else "run",
        folder=suite.folder,
        config=_config(suite, options, selected),
        label=options.label,
        partial=len(selected) < len(suite.cases) or options.shard is not None,
        fingerprint=fingerprint(suite, code),
        inputs=[suite.path, *code, *files],
    )
    run = replace(
        run,
        shard=options.shard,
        code_files=code_digests(suite.folder, code),
        notes=tuple(_notes(suite, options, selected)),
    )
    if len(selected) < len(suite.cases) and not options.oracle:
        run = replace(run, flags=whole_suite_reasons(run, everything))
    workload = Workload(
        suite.only(mine),
        search,
        run.run_id,
        oracle=options.oracle,
        record=options.record,
        code=code,
        fingerprint=run.fingerprint,
    )
    return Plan(run, workload, len(selected) * suite.config.repeats, suite.cases)


def search_folders(suite: Suite) -> list[Path]:
    """Where the modules that a suite names are looked for."""
    return list(dict.fromkeys([suite.folder, Path.cwd(), project_root()]))


def asked_of(run: Summary, given: RunOptions) -> dict[str, Any]:
    """The options that a stored run was planned with. A secret setting must be `given` again."""
    asked = run.asked
    stored = {key: value for key, value in asked.set.items() if MASK not in str(value)}
    if forgotten := sorted(asked.set.keys() - stored.keys() - given.overrides.keys()):
        raise UsageError(
            f"the run was given --set {listed(forgotten)}, which was masked and not stored",
            fix=f"Give it again: --set {forgotten[0]}=VALUE.",
        )
    return {
        "repeats": run.config["repeats"],
        "overrides": stored | dict(given.overrides),
        "cases": asked.cases,
        "tags": asked.tags,
        "label": run.label,
        "measure": run.origin == "measure",
    }


def suite_file_of(run: Summary) -> Path:
    return project_root() / (run.suite_dir or ".") / (run.asked.file or CONFIG_FILE)


def _config(suite: Suite, options: RunOptions, selected: list[str]) -> dict[str, Any]:
    config = suite.config.resolved()
    config["name"] = suite.name
    if options.oracle:
        config["gate"] |= {"min_pass_rate": 1.0}
    asked = Asked(
        file=suite.path.name,
        set=dict(options.overrides),
        cases=options.cases,
        tags=options.tags,
        baseline=options.baseline,
        selection=digest(sorted(selected)),
        filtered=len(selected) < len(suite.cases),
        judge=judge_digest(suite),
    )
    return config | {"run": asdict(asked)}


def ids_matching(pattern: str, ids: Collection[str]) -> list[str]:
    """The ids that a `--case` means. An id means itself, even if it looks like a glob."""
    return [pattern] if pattern in ids else [name for name in ids if fnmatchcase(name, pattern)]


def cases_named(patterns: Iterable[str], suite: Suite) -> tuple[str, ...]:
    names: list[str] = []
    for pattern in patterns:
        if not (found := ids_matching(pattern, suite.cases)):
            fix = suggest(pattern, suite.cases)
            raise UsageError(f'{suite.name} has no case "{pattern}"', fix=fix)
        names += found
    return tuple(dict.fromkeys(names))


def selected_cases(suite: Suite, options: RunOptions) -> list[str]:
    asked = set(cases_named(options.cases, suite))
    return [
        name
        for name, case in suite.cases.items()
        if (not asked or name in asked)
        and (not options.tags or not set(options.tags).isdisjoint(case.tags))
        and (not options.oracle or _has_reference(case))
    ]


def _has_reference(case: Case) -> bool:
    """A reference answer changes no state, so only a solution can meet a `state` check."""
    return case.solution is not None or (case.reference is not None and "state" not in case.expect)


def _in_shard(name: str, shard: Shard | None) -> bool:
    """This depends on the id alone, so that adding a case moves no other."""
    if shard is None:
        return True
    number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
    return number % shard.count == shard.index - 1


def _planned(case: Case, repeats: int, file: str, options: RunOptions) -> CaseResult:
    planned = planned_case(
        repeats,
        hash=case.hash,
        group=case.group,
        tags=case.tags,
        must_pass=case.must_pass,
        side_effects=case.side_effects,
        confirm=case.confirm and not options.oracle,
        source=f"{file}:{case.line}",
        score=Score(None, 0, repeats) if needs_of(case.expect).judge else None,
    )
    return planned if options.oracle else with_entry(planned, case.quarantine)


def _misdirected(suite: Suite, options: RunOptions) -> Iterator[str]:
    """Warn of each key of --set that looks like one of the suite's, yet only changes [settings]."""
    for key in options.overrides:
        if suite.target.chat and key in ChatConfig.model_fields:
            yield f"--set {key} is a setting, and was not sent. Did you mean --set target.{key}?"
        elif key == "repeats" or key.startswith(("gate.", "retry.", "judge.", "quarantine.")):
            instead = "Use --repeats" if key == "repeats" else f"Edit {suite.path.name}"
            yield f"--set {key} is only handed to the target. {instead} to change the suite's."


def _unsent(suite: Suite, selected: list[str]) -> Iterator[str]:
    if (chat := suite.target.chat) and chat.prompt:
        with suppress(UsageError):  # Loading the target reports it.
            prompts = Prompts(chat.system, chat.prompt, suite.folder, suite.path.name)
            yield from prompts.cautions([suite.cases[name] for name in selected])


def _notes(suite: Suite, options: RunOptions, selected: list[str]) -> Iterator[str]:
    config, cases = suite.config, suite.cases.values()
    tags = {tag for case in cases for tag in case.tags}
    for tag in sorted(set(options.tags) - tags):
        yield f'No case has the tag "{tag}". {suggest(tag, sorted(tags))}'
    if options.oracle:
        if bare := [case.id for case in cases if not _has_reference(case)]:
            yield f"Not graded, having no reference or solution: {listed(bare)}."
        return
    yield from _misdirected(suite, options)
    yield from _unsent(suite, selected)
    if config.deterministic and config.repeats == 1:
        yield "With one repeat, no outputs were compared, so determinism was not checked."
    if config.judge is None:
        return
    under_test = suite.target.chat.model if suite.target.chat else config.settings.get("model")
    if config.judge.chat and config.judge.chat.model == under_test:
        yield "Warning: the judge is the model under test, and models favour their own answers."
    if config.judge.blocking and any("judge" in suite.cases[name].expect for name in selected):
        yield check_note(suite)
    only_judged = [
        name for name in selected if suite.cases[name].expect.keys() - OPTIONS == {"judge"}
    ]
    if only_judged and not config.judge.blocking:
        yield (
            f"{counted(len(only_judged), 'case')} cannot fail: their only check is the judge, "
            "whose score is a trend unless [judge] sets blocking = true."
        )
