"""A command as the target: input on stdin, output on stdout."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from nofluke.formats import limits
from nofluke.formats.mask import dotenv_variables, masked
from nofluke.formats.references import anchored
from nofluke.model.case import Case
from nofluke.model.errors import UsageError
from nofluke.retry.faults import MissingKeyError, TransportError, says_no_key
from nofluke.targets.context import Context, TrialState
from nofluke.targets.process import Processes, fixed_hash_seed
from nofluke.targets.reply import Reply, TargetFailed, Ungradable, check_size
from nofluke.targets.target import RunsOn, Target, TimeLeft

_TRANSPORT_FAULT = 75
_ENVELOPE = "nofluke"


class CommandExited(TargetFailed):
    """The command exited with a code that means neither an answer nor a transport fault."""


def trial_variables(trial: TrialState, suite_folder: Path) -> dict[str, str]:
    return {
        "NOFLUKE_CASE_ID": trial.case.id.replace("\0", ""),
        "NOFLUKE_REPEAT": str(trial.repeat),
        "NOFLUKE_SETTINGS": json.dumps(trial.settings, default=str),
        "NOFLUKE_WORKDIR": str(trial.workdir),
        "NOFLUKE_SUITE_DIR": str(suite_folder),
        "NOFLUKE_IDEMPOTENCY_KEY": Context(trial).idempotency_key,
    }


class CommandTarget(Target):
    """Runs in the trial's working folder if the case `edits_files`, and else in the suite's."""

    runs_on: RunsOn = "thread"

    def __init__(
        self,
        words: Sequence[str],
        folder: Path,
        processes: Processes,
        where: str,
        edits_files: Callable[[Case], bool],
        *,
        may_proxy: bool = True,
    ) -> None:
        self._may_proxy = may_proxy
        self._command = anchored(words, [folder])
        self._folder, self._processes, self._edits_files = folder, processes, edits_files
        program = self._command[0]
        if shutil.which(program) is None or (os.sep in program and not Path(program).is_absolute()):
            fix = "Check its path, which is relative to nofluke.toml, and that it is executable."
            raise UsageError(f'"{words[0]}" cannot be run', place=where, fix=fix)

    def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Any:
        stdin = input if isinstance(input, str) else json.dumps(input, ensure_ascii=False)
        try:
            with self._on_tape(trial) as to_the_tape:
                done = self._processes.run(
                    self._command,
                    folder=trial.workdir if self._edits_files(trial.case) else self._folder,
                    stdin=stdin,
                    variables=trial_variables(trial, self._folder) | to_the_tape,
                    time_left=time_left,
                )
        except OSError as error:
            trial.own_errors.append(error)
            raise Ungradable(f"The command could not be started: {error}") from None
        check_size(limits.OUTPUT_BYTES + 1 if done.flooded else 0)
        said = masked(done.stderr).strip()[-1000:]
        if done.code == _TRANSPORT_FAULT:
            raise TransportError(f"exit 75: {said}" if said else "exit 75")
        if done.code is None:
            raise TargetFailed("The command overran its timeout, and was ended.")
        if done.code and (no_key := says_no_key(done.stderr[-10_000:])):
            raise MissingKeyError(no_key)
        if done.code:
            raise CommandExited(f"The command exited with {done.code}. {said}".strip())
        return _unwrapped(done.stdout.removesuffix("\n").removesuffix("\r"))

    @contextmanager
    def _on_tape(self, trial: TrialState) -> Iterator[dict[str, str]]:
        """The variables with which the command's model requests are recorded or replayed."""
        if not (trial.tape and self._may_proxy):
            yield {}
            return
        from nofluke.wire.proxy import proxied

        environment = self._processes.environment
        with proxied(environment, self._in_dotenv) as variables:
            yield variables | fixed_hash_seed(environment)

    @cached_property
    def _in_dotenv(self) -> set[str]:
        folders = (self._folder, *self._folder.parents)
        return {name for folder in folders for name in dotenv_variables(folder)}


def _unwrapped(stdout: str) -> str | Reply:
    """A command that has more to say than its output prints `{"nofluke": {...}}`."""
    if f'"{_ENVELOPE}"' not in stdout[:100]:
        return stdout
    try:
        printed = json.loads(stdout)
    except (ValueError, RecursionError):
        return stdout
    if not isinstance(printed, dict) or printed.keys() != {_ENVELOPE}:
        return stdout
    try:
        return Reply(**printed[_ENVELOPE])
    except TypeError as error:
        raise Ungradable(f'The command\'s "nofluke" object is no reply: {error}') from None
