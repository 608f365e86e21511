"""From the tests that pytest collected, to a run that has not started."""

import os
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from nofluke.api.lifecycle.options import RunOptions
from nofluke.api.lifecycle.plan import plan_run, whole_suite_reasons
from nofluke.api.lifecycle.project import Project
from nofluke.formats.digest import digest, file_digest
from nofluke.formats.secrets import mask_config
from nofluke.formats.text import shown
from nofluke.model.errors import UsageError
from nofluke.model.summary import NO_TRIALS, CaseResult, Fingerprint, Summary
from nofluke.suite.case_files import matching
from nofluke.suite.sources import files_under


@dataclass(frozen=True)
class PytestOptions(RunOptions):
    """`root` is pytest's rootdir, from which test ids and collected paths start."""

    project: Project
    root: Path

    @property
    def suite(self) -> str:
        folder = self.project.folder
        return self.project.name or (
            "pytest" if self.root.is_relative_to(folder) else f"pytest-{folder.name}"
        )


@dataclass(frozen=True)
class Collected:
    """`narrowed` says that tests were left out unseen, so that `deselected` does not have them.

    `paths` are the files and folders that pytest was given, and `imported` the project's own
    modules that the tests loaded.
    """

    cases: dict[str, CaseResult]
    deselected: dict[str, CaseResult]
    narrowed: bool = False
    paths: tuple[str, ...] = ()
    imported: tuple[str, ...] = ()


def plan_tests(collected: Collected, options: PytestOptions) -> Summary:
    project = options.project
    everything = project.with_quarantine(collected.cases | collected.deselected)
    # A summary omits a default only if it is the very object, and a worker sends copies.
    defaults = {"reference": NO_TRIALS, "reference_confirmation": NO_TRIALS}
    cases = {name: replace(everything[name], **defaults) for name in collected.cases}
    tests = sorted({options.root / name.partition("::")[0] for name in cases})
    code = _code_files(project, [options.root / name for name in collected.imported], tests)
    hashes = [(Path(os.path.relpath(f, project.folder)).as_posix(), file_digest(f)) for f in code]
    run = plan_run(
        options.suite,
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
    if collected.deselected and not collected.narrowed:
        return replace(run, flags=whole_suite_reasons(run, everything))
    return run


def cases_digest(cases: dict[str, CaseResult]) -> str:
    return digest({n: [c.hash, c.group, c.tags, c.must_pass] for n, c in cases.items()})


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
