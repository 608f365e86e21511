"""Make a Python process import the base commit's code instead of today's.

An editable install, an installed copy or an absolute path can lead back to today's checkout. The
change would then be compared with itself, and always pass.

A copy of this file is the `sitecustomize` of every Python program that the base starts. So it
imports only the standard library, and must run on older Pythons too.
"""

# This runs at the start of every program, and pathlib, json and importlib.util are slow to import.
# ruff: noqa: PTH110, PTH114, PTH118, PTH119, PTH120, PTH123, PTH206
from __future__ import annotations

import marshal
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

LAYOUT_FILE = "layout.marshal"
_CODE = (".py", ".so", ".pyd")
_LIBRARIES = ("site-packages", "dist-packages", "node_modules")


class BaseImports:
    """An import finder that swaps today's modules for the base's.

    `folder` holds LAYOUT_FILE, which names both checkouts and the files in which they differ.
    """

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, LAYOUT_FILE), "rb") as file:
            layout = marshal.load(file)
        self._today: str = layout["today"] + os.sep
        self._base: str = layout["base"] + os.sep
        # For each part of a changed file's path: the path up to that part, and the whole path.
        self._homes: dict[str, list[tuple[str, str]]] = {}
        for name in sorted(layout["changed"]):
            parts = name.split("/")
            for depth, part in enumerate(parts):
                self._homes.setdefault(part, []).append(("/".join(parts[: depth + 1]), name))

    def take_over(self) -> None:
        """Redirect imports for the rest of the process."""
        sys.path[:] = [(entry and self._base_copy(entry)) or entry for entry in sys.path]
        sys.meta_path.insert(0, self)

    def forget_todays_modules(self) -> None:
        """Drop today's modules that are imported already, so that the base gets its own."""
        from functools import lru_cache

        tops = set()
        # There may be thousands of modules, and a file that is no link is where its folder is.
        of_folder = lru_cache(maxsize=None)(self._name_today)
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str):
                continue
            may_be_todays = os.path.islink(file) or of_folder(os.path.dirname(file)) is not None
            if (may_be_todays and self._name_today(file)) or self._source_of(name, file):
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
        if not todays or self._has_built_code(spec.origin, todays):
            return spec
        if not os.path.exists(self._base + todays):
            raise ModuleNotFoundError(f"The base commit has no module named {name!r}", name=name)
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, self._base + todays)

    def unswappable(self, folder: str) -> list[str]:
        """The changed packages whose copy in `folder` the base must use, for its built modules."""
        origins = (os.path.join(folder, part, "__init__.py") for part in self._homes)
        sources = ((each, self._source_of("", each)) for each in filter(os.path.exists, origins))
        return [os.path.dirname(s) for each, s in sources if s and self._has_built_code(each, s)]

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
        try:
            with open(one, "rb") as first, open(other, "rb") as second:
                content = first.read()
                return bool(content) and content == second.read()
        except OSError:
            return False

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


def _as_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    # A worker loads today's checks first, and then takes the base's imports on by itself.
    if "nofluke.workers.child_main" not in getattr(sys, "orig_argv", ()):
        BaseImports(here).take_over()
    hidden = PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        from importlib.util import module_from_spec

        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize":
    _as_sitecustomize()
