"""Find retry policies that hide regressions."""

from collections.abc import Sequence
from pathlib import Path

from nofluke.audit.lint.project import LintReport, lint_paths


def lint(paths: Sequence[Path] = ()) -> LintReport:
    """Reads the files and folders named, or else the working folder."""
    return lint_paths(paths or [Path.cwd()])
