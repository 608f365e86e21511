"""A case's own reference answer or solution, in place of the target."""

from pathlib import Path
from typing import Any

from nofluke.formats.lfs import is_pointer_file, pointer_error
from nofluke.formats.text import shown
from nofluke.targets.base import RunsOn, TimeLeft
from nofluke.targets.context import TrialState, copy_into
from nofluke.targets.reply import Reply, Ungradable


class OracleTarget:
    runs_on: RunsOn = "thread"

    def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Reply:
        if trial.case.solution:
            for file in filter(Path.is_file, trial.case.solution.rglob("*")):
                if is_pointer_file(file):
                    raise Ungradable(str(pointer_error(shown(file))))
            copy_into(trial.case.solution, trial.workdir)
        reference = trial.case.reference
        if isinstance(reference, dict) and "tool_calls" in reference:
            return Reply(reference.get("output", ""), tool_calls=reference["tool_calls"])
        return Reply(reference)

    async def close(self) -> None:
        pass
