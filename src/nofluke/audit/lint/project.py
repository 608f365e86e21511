"""Find a project's files, apply every rule to them, and word the report.

pytest joins options from its configuration, the environment and the command line, so a filter
given in one place excuses `--reruns` in another.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec import Struct

from nofluke.audit.lint.findings import LintFinding, Violation, is_narrowed, is_silenced
from nofluke.audit.lint.pytest_files import (
    CONFIG_FILES,
    marker_violations,
    read_pytest_config,
    tox_violations,
)
from nofluke.audit.lint.scripts import script_violations
from nofluke.audit.lint.vitest import vitest_violations
from nofluke.audit.lint.workflows import (
    Workflow,
    WorkflowNode,
    pytest_commands,
    workflow_violations,
)
from nofluke.formats.escape import plain
from nofluke.formats.json_files import read_json
from nofluke.formats.text import decoded, read_bytes, read_text, shown
from nofluke.formats.yaml_files import read_yaml
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.words import counted

_FileKind = Literal["workflow", "pytest config", "python", "vitest", "package"]

# A file of these kinds is parsed only if it holds the word, so that a syntax error in an unrelated
# file cannot stop the lint.
_TELLTALES = {
    "python": "mark.flaky",
    "vitest": "retry",
    "package": '"scripts"',
}
_SKIPPED = {"node_modules", "site-packages", "__pycache__", "vendor", "third_party", "dist"}
_JAVASCRIPT = r"\.[cm]?[jt]sx?"
_VITEST_FILE = re.compile(
    rf"(?:vitest(?:\..+)?|vite\.(?:.+\.)?config(?:\..+)?|.+\.(?:test|spec|eval)){_JAVASCRIPT}"
    r"|vitest\.(?:workspace|projects)\.json"
)


class LintReport(Struct, frozen=True):
    files: int
    findings: list[LintFinding]
    silenced: list[LintFinding]


def lint(paths: Sequence[Path] = ()) -> LintReport:
    """Lint the files and folders that are named, or else the working folder."""
    paths = paths or [Path.cwd()]
    files = _find_files(paths)
    if not files:
        raise UsageError(
            "holds no workflow, and no pytest or Vitest file",
            place=", ".join(map(str, paths)),
            fix="Run it in the project's top folder, or name the files.",
        )
    report, ci_narrows = LintReport(len(files), [], []), cache(_ci_narrows)
    problems: list[Problem] = []
    for path, kind in sorted(files.items()):
        try:
            if kind in _TELLTALES and _TELLTALES[kind] not in decoded(read_bytes(path), "replace"):
                continue
            lines = _lines(path)
            for line, violation in sorted(set(_violations(path, kind, lines, ci_narrows))):
                finding = LintFinding(shown(path), line, *violation)
                is_quiet = is_silenced(finding, lines)
                (report.silenced if is_quiet else report.findings).append(finding)
        except UsageError as error:
            problems += error.problems
    raise_problems(list(dict.fromkeys(problems)))
    return report


def lint_text(report: LintReport) -> str:
    """The report, worded for a terminal or a CI log."""
    lines = []
    for finding in report.findings:
        lines.append(plain(f"{finding.file}:{finding.line}: {finding.rule}: {finding.message}"))
        lines += [f"  fix: {finding.fix}", ""]
    found = counted(len(report.findings), "finding") if report.findings else "No findings"
    silenced = f", {len(report.silenced):,} silenced" if report.silenced else ""
    lines.append(f"{found} in {counted(report.files, 'file')}{silenced}.")
    if report.findings:
        first = report.findings[0]
        mark = "//" if first.file.endswith(("js", "jsx", "ts", "tsx")) else "#"
        example = f"{mark} nofluke: ignore[{first.rule}]"
        lines.append(f"To silence one, put a comment such as `{example}` on its line or above it.")
    return "\n".join(lines)


def _violations(
    path: Path, kind: _FileKind, lines: list[str], ci_narrows: Callable[[Path], bool]
) -> Iterator[tuple[int, Violation]]:
    """Apply the rules to a file, in the light of the project's other files."""
    if kind == "workflow":
        yield from workflow_violations(Workflow(read_yaml(path), lines), _pytest_options(path))
    elif kind == "vitest":
        yield from vitest_violations("\n".join(lines))
    elif kind == "package":
        scripts = WorkflowNode(read_json(path), lines).child("scripts")
        for name in scripts.names():
            yield from script_violations(scripts.script(name))
    elif kind == "python":
        is_filtered = is_narrowed(_pytest_options(path)) or ci_narrows(_top_folder(path))
        yield from marker_violations("\n".join(lines), path, is_filtered=is_filtered)
    else:
        if path.name == "tox.ini":
            yield from tox_violations(lines, _pytest_options(path))
        config = read_pytest_config(path, lines)
        if config and any(config.violations()) and not ci_narrows(_top_folder(path)):
            yield from config.violations()


def _lines(path: Path) -> list[str]:
    return read_text(path).split("\n")


def _pytest_options(path: Path) -> list[str]:
    """The options in the nearest pytest configuration, up to the project's top folder."""
    top = _top_folder(path)
    for folder in path.parents:
        for file in filter(Path.is_file, (folder / name for name in CONFIG_FILES)):
            if config := read_pytest_config(file, _lines(file)):
                return config.options
        if folder == top:
            break
    return []


def _ci_narrows(top: Path) -> bool:
    """Whether the workflows run pytest, and always with `--nofluke` or a filter on reruns."""
    commands: list[list[str]] = []
    for path in sorted((top / ".github" / "workflows").glob("*.y*ml")):
        commands += pytest_commands(Workflow(read_yaml(path), _lines(path)))
    return bool(commands) and all(map(is_narrowed, commands))


def _top_folder(path: Path) -> Path:
    tops = (
        folder
        for folder in path.parents
        if folder == Path.cwd() or (folder / ".git").exists() or (folder / ".github").is_dir()
    )
    return next(tops, path.parent)


def _find_files(paths: Sequence[Path]) -> dict[Path, _FileKind]:
    found: dict[Path, _FileKind] = {}
    for given in paths:
        path = Path(os.path.abspath(given))  # noqa: PTH100 (resolving links would rename the file)
        if path.is_dir():
            found |= {file: kind for file in _walk(path) if (kind := _kind_in_a_folder(file))}
        elif not path.is_file():
            raise UsageError("does not exist", place=shown(path), fix="Name a file or a folder.")
        elif kind := _kind_when_named(path):
            found[path] = kind
        else:
            raise UsageError(
                "is not a kind of file that lint reads",
                place=shown(path),
                fix="Name a workflow, action.yml, a pytest or Vitest file, or package.json.",
            )
    return found


def _walk(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(
            name for name in subfolders if _is_project_folder(Path(folder, name))
        )
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def _is_project_folder(folder: Path) -> bool:
    is_hidden = folder.name.startswith(".") and folder.name != ".github"
    is_environment = any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110
    return not (is_hidden or is_environment or folder.name in _SKIPPED)


def _kind_in_a_folder(path: Path) -> _FileKind | None:
    if path.suffix in (".yml", ".yaml"):
        return "workflow" if path.parent.name == "workflows" or path.stem == "action" else None
    if path.name in CONFIG_FILES:
        return "pytest config"
    if path.name == "package.json":
        return "package"
    if path.suffix == ".py":
        return "python"
    return "vitest" if _VITEST_FILE.fullmatch(path.name) else None


def _kind_when_named(path: Path) -> _FileKind | None:
    suffix = path.suffix.lower()
    if suffix in (".yml", ".yaml"):
        return "workflow"
    if suffix in (".ini", ".cfg", ".toml"):
        return "pytest config"
    return "vitest" if re.fullmatch(_JAVASCRIPT, suffix) else _kind_in_a_folder(path)
