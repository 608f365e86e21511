"""From the tests that pytest collected, to a run that has not started."""

import os
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import fields, replace

from nofluke.commands.pytest.homes import Home, Start, file_of
from nofluke.formats.digest import digest, file_digest
from nofluke.formats.secrets import mask_config
from nofluke.formats.text import shown
from nofluke.gate.samples import without_values
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.plan import plan_run, whole_suite_reasons
from nofluke.lifecycle.project import Project
from nofluke.model.errors import UsageError
from nofluke.model.summary import NO_TRIALS, CaseResult, Fingerprint, Summary
from nofluke.suite.case_files import matching
from nofluke.suite.fingerprint import code_digests
from nofluke.suite.sources import files_under

_COUNTS = [field.name for field in fields(CaseResult) if field.default is NO_TRIALS]


@dataclass(frozen=True)
class PytestOptions(RunOptions):
    start: Start

    @property
    def project(self) -> Project:
        return self.start.project


@dataclass(frozen=True)
class Collected:
    """`narrowed` says that tests were left out unseen, so that `deselected` does not have them.

    `paths` are the files and folders that pytest was given, and `imported` the project's own
    modules that the tests loaded, both from pytest's rootdir. `named` were asked for by node id.
    """

    cases: dict[str, CaseResult]
    deselected: dict[str, CaseResult]
    named: tuple[str, ...] = ()
    narrowed: bool = False
    paths: tuple[str, ...] = ()
    imported: tuple[str, ...] = ()


def plan_tests(collected: Collected, options: PytestOptions, home: Home) -> Summary:
    project, rootdir = home.project, options.start.rootdir
    found = collected.cases | collected.deselected
    ids = {node_id: home.case_id(node_id, rootdir) for node_id in found}
    everything = project.with_quarantine({ids[node_id]: c for node_id, c in found.items()})
    cases = {ids[node_id]: _as_stored(everything[ids[node_id]]) for node_id in collected.cases}
    tests = sorted({file_of(node_id, rootdir) for node_id in collected.cases})
    code = _code_files(project, [rootdir / name for name in collected.imported], tests)
    hashes = [(Path(os.path.relpath(f, project.folder)).as_posix(), file_digest(f)) for f in code]
    run = plan_run(
        home.suite,
        cases,
        origin="pytest",
        folder=project.folder,
        config=project.config,
        label=options.label,
        partial=collected.narrowed or bool(collected.deselected),
        fingerprint=Fingerprint(
            digest(hashes), digest(mask_config(project.settings.settings)), cases_digest(cases)
        ),
        inputs=[*code, *tests],
    )
    run = replace(run, code_files=code_digests(project.folder, code))
    if collected.named:
        run = run.with_asked(cases=tuple(ids[node_id] for node_id in collected.named))
    if collected.deselected and not collected.narrowed:
        return replace(run, flags=whole_suite_reasons(run, everything))
    return run


def cases_digest(cases: dict[str, CaseResult]) -> str:
    return digest(
        {
            n: [c.hash and without_values(c.hash), c.group, c.tags, c.must_pass]
            for n, c in cases.items()
        }
    )


def _as_stored(case: CaseResult) -> CaseResult:
    """A summary omits a default only if it is the very object, and a worker sends copies."""
    return replace(
        case, **{name: NO_TRIALS for name in _COUNTS if getattr(case, name) == NO_TRIALS}
    )


def _code_files(project: Project, imported: list[Path], tests: list[Path]) -> list[Path]:
    """Where the tests import nothing of the project's, the agent is in the test files."""
    patterns = project.settings.code
    if patterns is None:
        return [file for file in sorted(imported) or tests if file.is_file()]
    files: set[Path] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        paths = matching(project.folder, pattern)
        if not paths:
            fix = "Correct the path; it is relative to the configuration file."
            raise UsageError(
                f'code: no file matches "{pattern}"', place=shown(project.folder), fix=fix
            )
        files.update(*map(files_under, paths))
    return sorted(files)
