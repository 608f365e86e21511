"""Load a folder's modules under names of their own, so that two may each have a `helper.py`."""

import builtins
import importlib.util
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from nofluke.formats.digest import short_digest


class OwnFolder:
    """Its modules get an `import` statement that looks in the folder first, whenever it runs."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._package = folder, f"_nofluke_{short_digest(str(folder))}"
        spec = ModuleSpec(self._package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[self._package] = importlib.util.module_from_spec(spec)
        self._modules = {self._package: sys.modules[self._package]}
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._lock = threading.RLock()

    def module(self, name: str) -> ModuleType:
        return self._load(f"{self._package}.{name}")

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level and globals:
            module = self._load(
                importlib.util.resolve_name("." * level + name, globals["__package__"])
            )
        elif self._has(top):
            module = self.module(name)
        else:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        for part in fromlist or ():
            if not hasattr(module, part) and self._spec(f"{module.__name__}.{part}", module):
                setattr(module, part, self._load(f"{module.__name__}.{part}"))
        return module if fromlist else self.module(top)

    def _has(self, name: str) -> bool:
        """A plain subfolder gives way to an installed package of its name, as it does in Python."""
        if name in sys.stdlib_module_names:
            return False
        if (self._folder / f"{name}.py").is_file() or (
            self._folder / name / "__init__.py"
        ).is_file():
            return True
        if not (self._folder / name).is_dir():
            return False
        return getattr(importlib.util.find_spec(name), "origin", None) is None

    def _spec(self, name: str, parent: ModuleType) -> ModuleSpec | None:
        sys.modules.setdefault(parent.__name__, parent)
        return PathFinder.find_spec(name, getattr(parent, "__path__", []))

    def _load(self, name: str) -> ModuleType:
        with self._lock:
            parent, _, last = name.rpartition(".")
            if name not in self._modules:
                self._load(parent)  # which may import this module
            if name in self._modules:
                return self._modules[name]
            if (spec := self._spec(name, self._modules[parent])) is None:
                raise ModuleNotFoundError(f"No module named {name.partition('.')[2]!r}")
            module = sys.modules[name] = self._modules[name] = importlib.util.module_from_spec(spec)
            vars(module)["__builtins__"] = self._builtins
            try:
                if spec.loader:
                    spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[name], self._modules[name]
                raise
            setattr(self._modules[parent], last, module)
            return module
