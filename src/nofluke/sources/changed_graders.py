"""Find the changed files that a grader or the simulated user loads, which redefine their cases.

This looks only at a grader's own text, and at the files that it names. An edit further away makes
its cases fall on both versions, which is no excuse either.
"""

import ast
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from nofluke.formats.references import anchored, module_file
from nofluke.grading.table import needs_of
from nofluke.lifecycle.checkout import Checkout
from nofluke.model.case import Case
from nofluke.model.summary import Doubt
from nofluke.suite.config import Config, TargetConfig
from nofluke.suite.fingerprint import prompt_files
from nofluke.workers.workload import Workload

_LONGEST_SCRIPT = 1 << 20


def grader_doubts(workload: Workload, base: Checkout, base_config: Config | None) -> list[Doubt]:
    """One doubt for each such file, with the cases that it grades."""
    graders, judge = _GraderFiles(workload, base), workload.suite.config.judge
    by_judge = (
        graders.of_judge(judge, base_config.judge if base_config else None) if judge else set()
    )
    # An edit to the [user] table itself is in the hashes of its cases.
    user = workload.suite.config.user
    by_user = graders.of_judge(user, user) if user else set()
    cases: dict[str, list[str]] = {}
    for case in workload.suite.cases.values():
        names = graders.of_case(case) | (by_judge if needs_of(case.expect).judge else set())
        for name in names | (by_user if case.is_simulated else set()):
            cases.setdefault(name, []).append(case.id)
    return [Doubt("checks", name, tuple(ids)) for name, ids in sorted(cases.items())]


class _GraderFiles:
    """Each method gives the changed files that one kind of grader loads."""

    def __init__(self, workload: Workload, base: Checkout) -> None:
        self._base, self._folder = base, workload.suite.folder
        installed = (Path(entry) for entry in sys.path if "-packages" not in entry)
        self._search = [*workload.search, *(p for p in installed if p.is_relative_to(base.today))]
        self._targets = set(map(_real, workload.code))
        self._of_function, self._of_command = cache(self._function), cache(self._command)

    def of_case(self, case: Case) -> set[str]:
        found: set[str] = set()
        needs = needs_of(case.expect)
        for reference in needs.functions:
            found |= self._of_function(reference, case.folder)
        for words in needs.commands:
            found |= self._of_command(tuple(words), case.folder)
        if case.folder != self._folder and (needs.functions or needs.commands):
            found |= self._changed_under(case.folder) - self._changed_under(case.path)
        return found

    def of_judge(self, judge: TargetConfig, before: TargetConfig | None) -> set[str]:
        found = set() if _behaviour(judge) == _behaviour(before) else {"[judge]"}
        for file in prompt_files(judge, self._folder):
            found |= self._changed_under(file)
        if judge.python:
            found |= self._of_function(judge.python, self._folder)
        if judge.command:
            found |= self._of_command(judge.words, self._folder)
        return found

    def _function(self, reference: str, home: Path) -> set[str]:
        module, _, name = reference.rpartition(":")
        file = module_file(module, [home, *self._search])
        return self._script(_real(file), name.partition(".")[0]) if file else set()

    def _command(self, written: Sequence[str], home: Path) -> set[str]:
        found: set[str] = set()
        for path in self._named_by(anchored(written, [home, self._folder]), home):
            if path not in (self._folder, self._base.today):
                found |= self._script(path) if path.is_file() else self._changed_under(path)
        return found

    def _named_by(self, words: list[str], home: Path) -> Iterator[Path]:
        paths: list[Path | None] = [Path(w) for w in (shutil.which(words[0]), *words) if w]
        if "-m" in words[:-1]:
            paths.append(module_file(words[words.index("-m") + 1], [home, *self._search]))
        for path in filter(None, paths):
            if path.is_absolute() and (real := _real(path)).is_relative_to(self._base.today):
                yield real

    def _changed_under(self, path: Path) -> set[str]:
        name = Path(os.path.relpath(_real(path), self._base.today)).as_posix()
        return {each for each in self._base.changed if f"{each}/".startswith(f"{name}/")}

    def _script(self, file: Path, function: str | None = None) -> set[str]:
        """Where a check shares its file with the target, only its own function counts."""
        base, function = self._base, function if file in self._targets else None
        if not file.is_relative_to(base.today):
            return set()
        text = _text_of(file, function)
        is_edited = text != _text_of(base.counterpart(file), function)
        words = set(re.findall(r"[\w-]+(?:\.\w+)?", text)).union(re.findall(r"\w+", text))
        return (self._changed_under(file) if is_edited else set()) | {
            name
            for name in base.changed
            if (path := Path(name)).name in words or (path.suffix == ".py" and path.stem in words)
            if base.today / path not in self._targets
        }


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _behaviour(judge: TargetConfig | None) -> object:
    return judge and judge.model_dump(exclude={judge.kind: {"prices"}} if judge.chat else None)


def _text_of(file: Path, function: str | None) -> str:
    """The file's text, or only that of one of its functions."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError), file.open("rb") as opened:
        text = opened.read(_LONGEST_SCRIPT)
        if function is None:
            return text.decode(errors="replace")
        found = (node for node in ast.parse(text).body if getattr(node, "name", None) == function)
        return "".join(map(ast.unparse, found))
    return ""
