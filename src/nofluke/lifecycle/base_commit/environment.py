"""The variables under which a program finds the base's files, and not today's."""

import json
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from nofluke.store.git import without_repository_variables
from nofluke.store.worktree import Worktree
from nofluke.targets import old_code

# The base's counterpart of a path, or the same text where it has none.
Own = Callable[[str], str]
_THE_MACHINES = ("NOFLUKE_", "HOME", "TMPDIR")


def write_import_hook(today: Path, tree: Worktree, changed: Iterable[str]) -> Path:
    folder = tree.scratch / "python"
    folder.mkdir()
    shutil.copyfile(old_code.__file__, folder / "sitecustomize.py")
    layout = {"today": str(today), "old": str(tree.root), "changed": list(changed)}
    (folder / old_code.LAYOUT_FILE).write_text(json.dumps(layout))
    (folder / old_code.SEEN_FILE).touch()
    return folder


def base_environment(own: Own, hook: Path, programs: Path) -> dict[str, str]:
    """`programs` is a folder to make, for what is linked onto PATH from today's checkout."""
    variables = {
        name: value if name.startswith(_THE_MACHINES) else _each(own, value)
        for name, value in without_repository_variables(os.environ).items()
    }
    variables["PYTHONPATH"] = _joined(str(hook), variables.get("PYTHONPATH"))
    if _link_programs(variables.get("PATH", ""), own, programs):
        variables["PATH"] = _joined(str(programs), variables["PATH"])
    return variables


def _each(own: Own, value: str) -> str:
    return os.pathsep.join(map(own, value.split(os.pathsep)))


def _joined(*entries: str | None) -> str:
    return os.pathsep.join(filter(None, entries))


def _link_programs(path: str, own: Own, programs: Path) -> bool:
    shutil.rmtree(programs, ignore_errors=True)
    programs.mkdir()
    seen: set[str] = set()
    for folder in filter(os.path.isabs, path.split(os.pathsep)):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                is_link = entry.name not in seen and entry.is_symlink()
                if is_link and (ours := own(entry.path)) != entry.path:
                    (programs / entry.name).symlink_to(ours)
                seen.add(entry.name)
    return any(programs.iterdir())
