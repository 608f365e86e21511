"""The base's stand-in for one of today's Python environments.

It is a virtual environment of its own, so an installer such as `uv run` never writes into the
user's. What is installed in it comes first, and today's packages, nofluke too, fill in the rest.
"""

import os
import shlex
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path

OURS = Path(sys.prefix).resolve()
PROGRAMS = "Scripts" if os.name == "nt" else "bin"
# These tell an installer where to write.
VARIABLES = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
_LENT = "zz-nofluke.pth"  # Python reads these files in the order of their names.
_LONGEST_SCRIPT = 1 << 16


def make_stand_in(todays: Path, own: Path) -> Path:
    """Make `own`, with no package yet. Today's scripts are rewritten to start its Python."""
    programs, part = todays / PROGRAMS, Path()
    if (todays / "pyvenv.cfg").is_file():
        for folder in (programs, *site_folders(todays)):
            (own / folder.relative_to(todays)).mkdir(parents=True)
        shutil.copy(todays / "pyvenv.cfg", own)
    else:
        venv.create(own, symlinks=os.name != "nt")
        programs, part = Path(sysconfig.get_path("scripts")), Path(PROGRAMS, "python")
    for program in programs.glob("*"):
        if (copy := own / PROGRAMS / program.name).exists() or not program.is_file():
            continue
        if program.is_symlink() or program.name.startswith("python") or os.name == "nt":
            copy.symlink_to(program.resolve())
            continue
        if program.stat().st_size > _LONGEST_SCRIPT or b"\0" in (text := program.read_bytes()):
            # Poetry would write a new version through a link, into the user's own program.
            copy.write_text(f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n')
        else:
            copy.write_bytes(text.replace(bytes(todays / part), bytes(own / part)))
        shutil.copymode(program, copy)
    return own


def lend_packages(todays: Path, own: Path, hook: Path) -> None:
    """The import hook is named here too, since a program may be started without PYTHONPATH."""
    first, last = [str(hook)], [*map(str, site_folders(todays))]
    if todays == OURS:
        last = [
            *site.getsitepackages(),
            *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE),
        ]
        # The base may install another release of nofluke, which speaks another protocol.
        if not (ours := hook.with_name("ours") / "nofluke").exists():
            ours.parent.mkdir()
            ours.symlink_to(Path(__file__).parent.parent)
        first.append(str(ours.parent))
    line = f"import sys, site; sys.path[:0] = {first!a}; [*map(site.addsitedir, {last!a})]"
    for folder in site_folders(own):
        (folder / _LENT).write_text(f"{line}\n")


def take_packages_back(own: Path) -> None:
    """An installer would otherwise let today's version of a package satisfy the base's need."""
    for folder in site_folders(own):
        (folder / _LENT).unlink(missing_ok=True)


def has_packages(own: Path) -> bool:
    return any(any(folder.glob("*.dist-info")) for folder in site_folders(own))


def python_of(own: Path) -> str:
    return str(own / PROGRAMS / "python")


def site_folders(prefix: Path) -> list[Path]:
    return [*prefix.glob("lib*/*/site-packages"), *prefix.glob("Lib/site-packages")]
