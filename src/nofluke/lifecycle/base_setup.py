"""Build what git does not hold in another commit's checkout: its dependencies, and `base_setup`."""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nofluke.formats.mask import masked
from nofluke.lifecycle import environments
from nofluke.lifecycle.dependencies import (
    ChangedProject,
    TargetPlaces,
    changed_projects,
    install_command,
)
from nofluke.lifecycle.environments import OURS
from nofluke.lifecycle.source import SharedInstallChanged
from nofluke.lifecycle.untracked_files import UntrackedFiles
from nofluke.model.errors import UsageError
from nofluke.model.summary import Doubt
from nofluke.model.words import listed, shortened
from nofluke.workers.foreground import run_child

if TYPE_CHECKING:
    from nofluke.lifecycle.checkout import Checkout

_INSTALLS = re.compile(r"\b(install|sync|ci|add|venv)\b")
_SECONDS_TO_INSTALL = 900
_NO_INSTALLER = "it lists none for uv, Poetry, pip or npm, so set base_setup under [gate]"


def set_up(
    base: "Checkout", setup: str | None, untracked: UntrackedFiles, places: TargetPlaces
) -> list[Doubt]:
    """Returns a doubt for each project whose dependencies could not be installed."""
    projects = list(changed_projects(places, base.today, base.root, base.changed))
    for todays in (Path(os.environ.get(name, "")) for name in environments.VARIABLES):
        if todays.is_absolute():
            untracked.stand_in(todays.resolve() if (todays / "pyvenv.cfg").is_file() else OURS)
    if setup or projects:
        untracked.stand_in(OURS)
    untracked.give_inputs()
    # An installer of the user's goes first, and leaves ours only what it has not built.
    if setup and _INSTALLS.search(setup):
        _run_users(base, setup, untracked, places)
    doubts = list(_install_dependencies(base, projects, places))
    if setup and not _INSTALLS.search(setup):
        _run_users(base, setup, untracked, places)
    untracked.give_the_rest()
    _lend_packages(base)
    return doubts


def _install_dependencies(
    base: "Checkout", projects: list[ChangedProject], places: TargetPlaces
) -> Iterator[Doubt]:
    """Run the default `base_setup` of each project, and yield a doubt for each that fails."""
    own = base.supplies.environments
    built = set(filter(environments.has_packages, own.values()))
    for project in projects:
        # A command may use its project's environment, even where nofluke runs from another.
        above = (project.folder, *project.folder.parents) if places.kind == "command" else ()
        files = (
            file for each in above for file in sorted((base.today / each).glob("*/pyvenv.cfg"))
        )
        todays = next((each for file in files if (each := file.parent.resolve()) in own), OURS)
        prefix = own[todays]
        modules = base.root / project.folder / "node_modules"
        if modules.exists() if project.language == "node" else prefix in built:
            continue
        environments.take_packages_back(prefix)
        command = install_command(project, base.today, base.root, todays, prefix)
        why = _failure_of(command, base, project, prefix) if command else _NO_INSTALLER
        if why and project.language == "node":
            shutil.rmtree(modules, ignore_errors=True)
        # A workspace's member must not be lent today's packages in front of these.
        for member in (*modules.glob("*"), *modules.glob("@*/*")):
            if member.is_symlink() and member.resolve().is_relative_to(base.root):
                (member.resolve() / "node_modules").mkdir(parents=True, exist_ok=True)
        if why:
            name = (project.folder / project.files[0]).as_posix()
            yield Doubt("dependencies", f"{name} (the base's could not be installed: {why})")


def _failure_of(
    command: list[str], base: "Checkout", project: ChangedProject, prefix: Path
) -> str | None:
    print(f"Installing the dependencies of commit {base.commit[:7]}.", file=sys.stderr)
    with tempfile.TemporaryFile() as log:
        ended = run_child(
            command,
            timeout=_SECONDS_TO_INSTALL,
            keep_stdout=True,
            spare_children=False,
            folder=base.root / project.folder,
            environment=base.variables_now() | dict.fromkeys(environments.VARIABLES, str(prefix)),
            log=log,
        )
        if ended.code == 0:
            return None
        log.seek(0)
        said = masked(log.read().decode(errors="replace")).strip()
    print(said := said.replace(f"{base.root}{os.sep}", ""), file=sys.stderr)
    error = re.search(r"(?im)^.*(error|failed).*", said)
    cause = shortened(error[0].strip() if error else said.rpartition("\n")[2], 200)
    return f"{'pip' if 'pip' in command else command[0]} {ended.how}. {cause}".strip(". ")


def _lend_packages(base: "Checkout") -> None:
    for todays, own in base.supplies.environments.items():
        environments.lend_packages(todays, own, base.hook)


def _run_users(
    base: "Checkout", setup: str, untracked: UntrackedFiles, places: TargetPlaces
) -> None:
    """Run `base_setup`, at first without today's libraries: an installer would change them through
    their links. A command that fails, and does not look like an installer, is tried with them."""
    shell = [os.environ.get("COMSPEC", "cmd"), "/c"] if os.name == "nt" else ["/bin/sh", "-c"]
    _lend_packages(base)
    installed = _our_packages()
    while True:
        ended = run_child(
            [*shell, setup],
            timeout=None,
            keep_stdout=True,
            spare_children=False,
            folder=base.folder,
            environment=base.variables_now(),
        )
        if changed := {name for name, _ in installed ^ _our_packages()}:
            raise SharedInstallChanged(
                f"base_setup changed {listed(sorted(changed))} in today's own environment",
                fix="Install your project again. Have base_setup only build, or install with no "
                "--system and no path to a Python: the base has an environment of its own.",
            )
        if ended.code == 0:
            return _adopt_environments(base, places)
        if _INSTALLS.search(setup) or not untracked.share_what_is_large():
            fix = "See what it printed above, and correct base_setup under [gate]."
            raise UsageError(f"base_setup {ended.how} on commit {base.commit[:7]}", fix=fix)
        print("Trying base_setup again, with today's installed libraries.", file=sys.stderr)


def _adopt_environments(base: "Checkout", places: TargetPlaces) -> None:
    """An environment that `base_setup` made stands in for its namesake, or else for ours."""
    own = base.supplies.environments
    for folder in places.folders(base.today):
        for made in (file.parent for file in (base.root / folder).glob("*/pyvenv.cfg")):
            namesake = (base.today / folder / made.name).resolve()
            todays = namesake if namesake in own else OURS
            python = [each.parent.name for each in environments.site_folders(own[todays])]
            if not made.is_symlink() and any(
                each.parent.name in python for each in environments.site_folders(made)
            ):
                own[todays] = made


def _our_packages() -> set[tuple[str, int]]:
    """If a set-up changed these, today's code would be tested with the base's."""
    records = Path(sysconfig.get_path("purelib")).glob("*.dist-info")
    return {(record.stem, record.stat().st_mtime_ns) for record in records}
