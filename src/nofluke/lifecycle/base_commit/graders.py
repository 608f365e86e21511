"""Find the changed files that a check or the judge loads. Both versions are graded with today's,
so a fault in one fails a case on both."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from nofluke.formats.references import anchored, module_file
from nofluke.lifecycle.base_commit.checkout import Checkout
from nofluke.lifecycle.base_commit.reach import Reach
from nofluke.model.base_commit import Doubt
from nofluke.model.case import Case
from nofluke.suite.config import Config, JudgeConfig
from nofluke.suite.fingerprint import prompt_files
from nofluke.workers.workload import Workload

_LONGEST_SCRIPT = 1 << 20


def grader_doubts(job: Workload, base: Checkout, old: Config | None) -> list[Doubt]:
    """`old` is the base's own configuration, if it has one."""
    graders, judge = _Graders(job, base), job.suite.config.judge
    by_judge = graders.of_judge(judge, old.judge if old else None) if judge else set()
    cases: dict[str, list[str]] = {}
    for case in job.suite.cases.values():
        for name in graders.of_case(case) | (by_judge if "judge" in case.expect else set()):
            cases.setdefault(name, []).append(case.id)
    return [Doubt("checks", name, tuple(ids)) for name, ids in sorted(cases.items())]


class _Graders:
    def __init__(self, job: Workload, base: Checkout) -> None:
        self._base, self._folder = base, job.suite.folder
        installed = (Path(entry) for entry in sys.path if "-packages" not in entry)
        self._search = [*job.search, *(p for p in installed if p.is_relative_to(base.today))]
        self._reach = Reach(base, self._search)
        self._of_function, self._of_command = cache(self._function), cache(self._command)

    def of_case(self, case: Case) -> set[str]:
        found: set[str] = set()
        for reference in case.expect.get("python", ()):
            found |= self._of_function(reference, case.folder)
        if command := case.expect.get("command"):
            found |= self._of_command(tuple(command["run"]), case.folder)
        if case.folder != self._folder and case.expect.keys() & {"python", "command"}:
            found |= self._changed_under(case.folder) - self._changed_under(case.path)
        return found

    def of_judge(self, judge: JudgeConfig, old: JudgeConfig | None) -> set[str]:
        found = set() if _behaviour(judge) == _behaviour(old) else {"[judge]"}
        for file in prompt_files(judge, self._folder):
            found |= self._changed_under(file)
        if judge.python:
            found |= self._of_function(judge.python, self._folder)
        if words := judge.command:
            listed = shlex.split(words) if isinstance(words, str) else words
            found |= self._of_command(tuple(listed), self._folder)
        return found

    def _function(self, reference: str, home: Path) -> set[str]:
        module, _, name = reference.rpartition(":")
        file = module_file(module, [home, *self._search])
        return self._reach.changed_from(file, name.partition(".")[0]) if file else set()

    def _command(self, written: Sequence[str], home: Path) -> set[str]:
        found: set[str] = set()
        for path in self._named_by(anchored(written, [home, self._folder]), home):
            if path.suffix == ".py":
                found |= self._reach.changed_from(path, None)
            elif path not in (self._folder, self._base.today):
                found |= self._changed_under(path) | self._mentioned_in(path)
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

    def _mentioned_in(self, script: Path) -> set[str]:
        with suppress(OSError), script.open("rb") as file:
            text = file.read(_LONGEST_SCRIPT)
            return {name for name in self._base.changed if os.fsencode(Path(name).name) in text}
        return set()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _behaviour(judge: JudgeConfig | None) -> object:
    return judge and judge.model_dump(exclude={judge.kind: {"prices"}} if judge.chat else None)
