"""Make a Python process import the base commit's code, and record any use of today's instead.

An editable install, an installed copy or an absolute path can lead back to today's checkout. The
change would then be compared with itself, and always pass.

A copy of this file is the `sitecustomize` of every Python program that the base starts. So it
imports only the standard library, and must run on older Pythons too.
"""

# pathlib is slow to import, and this runs at the start of every program.
# ruff: noqa: PTH110, PTH118, PTH119, PTH120, PTH123, PTH206
from __future__ import annotations

import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import FrameType, ModuleType

LAYOUT_FILE = "layout.json"
SEEN_FILE = "seen.txt"
_CODE = (".py", ".so", ".pyd")
_LIBRARIES = ("site-packages", "dist-packages", "node_modules")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class BaseImports:
    """An import finder that swaps today's modules for the base's.

    `folder` holds LAYOUT_FILE, which names both checkouts and the files in which they differ. Each
    of today's files that is used all the same is listed in SEEN_FILE there.
    """

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, LAYOUT_FILE), encoding="utf-8") as file:
            layout = json.load(file)
        self._today: str = layout["today"] + os.sep
        self._base: str = layout["base"] + os.sep
        self._changed: set[str] = set(layout["changed"])
        self._seen_file, self._seen = os.path.join(folder, SEEN_FILE), {""}
        self._is_comparing = False
        # For each part of a changed file's path: the path up to that part, and the whole path.
        self._homes: dict[str, list[tuple[str, str]]] = {}
        for name in sorted(self._changed):
            parts = name.split("/")
            for depth, part in enumerate(parts):
                self._homes.setdefault(part, []).append(("/".join(parts[: depth + 1]), name))

    def take_over(self) -> None:
        """Redirect imports, and watch which files are opened, for the rest of the process."""
        sys.path[:] = [(entry and self._base_copy(entry)) or entry for entry in sys.path]
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._watch)

    def forget_todays_modules(self) -> None:
        """Drop today's modules that are imported already, so that the base gets its own."""
        tops = set()
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and (self._name_today(file) or self._source_of(name, file)):
                tops.add(name.partition(".")[0])
        for name in list(sys.modules):
            if name.partition(".")[0] in tops - {"nofluke", "__main__"}:
                del sys.modules[name]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == "nofluke":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if not (spec and spec.has_location and spec.origin):
            return spec
        todays = self._name_today(spec.origin) or self._source_of(name, spec.origin)
        if not todays:
            return spec
        if os.path.exists(self._base + todays) and not self._has_built_code(spec.origin, todays):
            return importlib.util.spec_from_file_location(name, self._base + todays)
        self._note(todays)
        return spec

    def _name_today(self, location: str) -> str | None:
        """A file's path within today's checkout. None if it is elsewhere, or is a library's."""
        path = os.path.realpath(location) + os.sep
        if not path.startswith(self._today) or path.startswith(self._base):
            return None
        parts = path[len(self._today) : -1].split(os.sep)
        is_ours = sys.base_prefix.startswith(self._today) and path.startswith(sys.base_prefix)
        return None if is_ours or any(part in _LIBRARIES for part in parts) else "/".join(parts)

    def _base_copy(self, location: str) -> str | None:
        name = self._name_today(location)
        if name is None or not os.path.exists(self._base + name):
            return None
        return os.path.normpath(self._base + name)

    def _source_of(self, module: str, origin: str) -> str | None:
        """If `origin` is an installed copy of something that changed, the path of its source."""
        is_package = os.path.basename(origin) == "__init__.py"
        installed = os.path.dirname(origin) if is_package else origin
        parent = sys.modules.get(module.rpartition(".")[0])
        if origin.startswith(self._base) or getattr(parent, "__file__", None):
            return None
        for home, changed in self._homes.get(os.path.basename(installed), ()):
            if self._are_alike(self._today + changed, installed + changed[len(home) :]):
                return home + origin[len(installed) :].replace(os.sep, "/")
        return None

    def _are_alike(self, one: str, other: str) -> bool:
        self._is_comparing = True
        try:
            with open(one, "rb") as first, open(other, "rb") as second:
                content = first.read()
                return bool(content) and content == second.read()
        except OSError:
            return False
        finally:
            self._is_comparing = False

    def _has_built_code(self, origin: str, todays: str) -> bool:
        """Whether an installed package has compiled or generated modules that its source lacks."""
        if not origin.endswith("__init__.py") or self._name_today(origin):
            return False
        installed = os.path.dirname(origin)
        sources = [os.path.dirname(root + todays) for root in (self._today, self._base)]
        return any(
            not any(
                os.path.exists(os.path.join(s + folder[len(installed) :], name)) for s in sources
            )
            for folder, _, names in os.walk(installed)
            for name in names
            if name.endswith(_CODE)
        )

    def _watch(self, event: str, arguments: tuple[object, ...]) -> None:
        if event != "open" or self._is_comparing:
            return
        path = os.fspath(arguments[0]) if isinstance(arguments[0], os.PathLike) else arguments[0]
        if isinstance(path, str) and os.path.basename(path) in self._homes:
            name = self._name_today(path)
            if name and name in self._changed and not _is_our_own(sys._getframe(1)):
                self._note(name)

    def _note(self, name: str) -> None:
        if name not in self._seen:
            self._seen.add(name)
            with open(self._seen_file, "ab") as file:
                file.write(os.fsencode(name) + b"\n")


def _is_our_own(frame: FrameType | None) -> bool:
    """Whether nofluke opened the file. It reads today's cases and workspaces for both versions."""
    while frame and frame.f_code.co_filename.startswith(("<", _STANDARD_LIBRARY)):
        if any(library in frame.f_code.co_filename for library in _LIBRARIES):
            break
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("nofluke.")


def _as_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    # A worker loads today's checks first, and then takes the base's imports on by itself.
    if "nofluke.workers.child_main" not in getattr(sys, "orig_argv", ()):
        BaseImports(here).take_over()
    hidden = PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


if __name__ == "sitecustomize":
    _as_sitecustomize()
