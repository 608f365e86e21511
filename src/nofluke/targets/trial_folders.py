"""Temporary folders for trials, named so that a killed process's can be found and removed."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX = "nofluke-trial-"
_this_process = {"mark": ""}


def new_mark() -> str:
    """Not a process id, since containers may share the folder for temporary files."""
    return f"{os.urandom(4).hex()}-"


def mark_folders_with(mark: str) -> None:
    _this_process["mark"] = mark


def new_trial_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix=_PREFIX + _this_process["mark"])).resolve()


def remove_folders_marked(mark: str) -> None:
    with suppress(OSError):  # there may be no folder for temporary files
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}{mark}*"):
            shutil.rmtree(folder, ignore_errors=True)
