"""Import a suite's Python code, and forget it afterwards so that the next suite gets its own."""

import builtins
import importlib
import importlib.util
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from nofluke.formats.digest import short_digest
from nofluke.formats.references import import_roots, module_file
from nofluke.formats.text import place
from nofluke.model.errors import UsageError, suggest
from nofluke.retry.faults import classify, describe

_OUR_PACKAGE = Path(__file__).parent.parent
_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from +(\.+)[\w.]* +import ", re.MULTILINE)


class ClientUnusable(UsageError):
    """An import failed to build a model's client, as when a key is missing. See `__cause__`."""


class Imports:
    """Finds a suite's functions. While it is open, `folders` come first on the import path."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = list(folders)
        self._displaced: dict[str, ModuleType] = {}
        self._roots = [root.resolve() for root in import_roots(folders)]
        self._by_file: dict[Path, ModuleType] = {}
        self._own_folders: dict[Path, _OwnFolder] = {}
        self._added: list[Path] = []

    def __enter__(self) -> Self:
        self._before = (list(sys.path), set(sys.modules), sys.dont_write_bytecode)
        # Cached bytecode misses an edit within the same second, so stale code would be graded.
        sys.dont_write_bytecode = True
        sys.path[:0] = map(str, import_roots(self._folders))
        importlib.invalidate_caches()
        return self

    def __exit__(self, *_: object) -> None:
        path, known, sys.dont_write_bytecode = self._before
        # List them all before deleting any: a package with no __init__.py needs its parent and
        # sys.path to say where it is.
        for name in [n for n in sys.modules.keys() - known if self._is_the_suites(sys.modules[n])]:
            del sys.modules[name]
        sys.path[:] = path
        sys.modules.update(self._displaced)

    def function(self, reference: str, where: str, home: Path | None = None) -> Callable[..., Any]:
        """Import "module:function". `home` is a case's own folder, which is searched first."""
        module_name, _, name = reference.rpartition(":")
        if not module_name or not name:
            fix = 'Write "module:function" or "file.py:function".'
            raise UsageError(f'"{reference}" names no function', place=where, fix=fix)
        found: Any = self._import(module_name, where, home)
        for part in name.split("."):
            if not hasattr(found, part):
                fix = suggest(part, (known for known in dir(found) if not known.startswith("_")))
                raise UsageError(f'{module_name} has no "{name}"', place=where, fix=fix)
            found = getattr(found, part)
        if not callable(found):
            raise UsageError(f'"{reference}" is not callable', place=where, fix="Name a function.")
        function: Callable[..., Any] = found
        return function

    def _import(self, name: str, where: str, home: Path | None) -> ModuleType:
        own_file = module_file(name, [home]) if home and home not in self._folders else None
        file = own_file or module_file(name, self._folders)
        try:
            if own_file and home:
                return self._from_own_folder(home, own_file)
            if file and name.endswith(".py"):
                return self._from_file(file.resolve())
            if file:
                self._displace(name.partition(".")[0])
            return importlib.import_module(name)
        except (Exception, SystemExit) as error:
            missing = isinstance(error, ModuleNotFoundError) and name.startswith(error.name or "")
            if missing and file is None:
                fix = "Put it beside nofluke.toml, or install it in the same environment."
                raise UsageError(f'there is no module "{name}"', place=where, fix=fix) from None
            kind = ClientUnusable if (fault := classify(error)) and fault.stops_run else UsageError
            raise kind(
                f"importing {name} raised {describe(error)}",
                place=self._raised_at(error) or where,
                fix="Fix that, and check that what it needs is installed beside nofluke.",
            ) from (error if kind is ClientUnusable else None)

    def _from_own_folder(self, folder: Path, file: Path) -> ModuleType:
        if not file.is_relative_to(folder) or ".." in file.parts or "." in file.stem:
            return self._from_file(file.resolve())
        if file.name != "__init__.py" and self._package_root(file) is None:
            folder = file.parent
        return self._own(folder).module(_dotted(file, folder))

    def _own(self, folder: Path) -> "_OwnFolder":
        if folder not in self._own_folders:
            self._own_folders[folder] = _OwnFolder(folder)
            self._add(folder)
        return self._own_folders[folder]

    def _from_file(self, file: Path) -> ModuleType:
        if file not in self._by_file:
            self._by_file[file] = self._in_its_package(file) or self._by_itself(file)
        return self._by_file[file]

    def _in_its_package(self, file: Path) -> ModuleType | None:
        """Import a file as part of its package, so that its relative imports work."""
        if (root := self._package_root(file)) is None:
            return None
        name = _dotted(file, root)
        if name.count(".") >= len(file.relative_to(root).parts):
            return None
        self._add(root)
        self._add(file.parent)
        self._displace(top := name.partition(".")[0])
        found = importlib.util.find_spec(top)
        locations = (found and found.submodule_search_locations) or ()
        if root / top in (Path(location).resolve() for location in locations):
            return importlib.import_module(name)
        return self._own(root).module(name)

    def _package_root(self, file: Path) -> Path | None:
        """The folder that holds the file's outermost package, or None if it is in no package."""
        levels = max(map(len, _RELATIVE_IMPORT.findall(file.read_bytes())), default=0)
        folders = list(file.parents)
        to_root = next((n for n, folder in enumerate(folders) if folder in self._roots), 0)
        depth = 0
        for number, folder in enumerate(folders[:-1], 1):
            if (folder / "__init__.py").is_file():
                depth = number
            elif number > to_root:
                break
        if not levels and not (depth and to_root):
            return None
        return folders[min(max(depth or to_root, levels), len(folders) - 1)]

    def _by_itself(self, file: Path) -> ModuleType:
        """Import a file that is in no package. Its folder is kept apart if names would clash."""
        folder = file.parent
        clashes = folder in self._own_folders or any(
            (other / sibling.name).exists()
            for other in self._added
            if other != folder
            for sibling in folder.glob("*.py")
        )
        if clashes and folder not in self._roots and "." not in file.stem:
            return self._from_own_folder(folder, file)
        name = f"_nofluke_{short_digest(str(file))}"
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        self._add(folder)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def _add(self, folder: Path) -> None:
        if folder not in self._added:
            sys.path.append(str(folder))
            self._added.append(folder)

    def _displace(self, package: str) -> None:
        """Set aside a module of the same name that the calling program has from elsewhere."""
        if package in sys.modules and not self._is_the_suites(sys.modules[package]):
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                self._displaced.setdefault(name, sys.modules.pop(name))

    def _is_the_suites(self, module: ModuleType) -> bool:
        attributes = getattr(module, "__dict__", {})
        location = attributes.get("__file__")
        with suppress(KeyError, TypeError):  # its parent is gone, or it only looks like a package
            location = location or next(iter(attributes.get("__path__") or ()), None)
        return isinstance(location, str) and self._holds(location)

    def _holds(self, location: str) -> bool:
        """Whether a file is the project's own, and not a library's or nofluke's."""
        if "-packages" in location or location.startswith((sys.base_prefix + "/lib", "<")):
            return False
        path = Path(location)
        inside = any(map(path.is_relative_to, (*self._folders, *self._added)))
        return inside and not path.is_relative_to(_OUR_PACKAGE)

    def _raised_at(self, error: BaseException) -> str | None:
        if isinstance(error, SyntaxError) and error.filename:
            return place(Path(error.filename), error.lineno)
        frames = [f for f in traceback.extract_tb(error.__traceback__) if self._holds(f.filename)]
        return place(Path(frames[-1].filename), frames[-1].lineno) if frames else None


def _dotted(file: Path, root: Path) -> str:
    return ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


class _OwnFolder:
    """Loads a folder's modules under private names, so that two folders may each have a helper.py.

    These modules get an `import` statement that looks in the folder first, whenever it runs.
    """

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
            absolute = importlib.util.resolve_name("." * level + name, globals["__package__"])
            module = self._load(absolute)
        elif self._has(top):
            module = self.module(name)
        else:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        for part in fromlist or ():
            if not hasattr(module, part) and self._spec(f"{module.__name__}.{part}", module):
                setattr(module, part, self._load(f"{module.__name__}.{part}"))
        return module if fromlist else self.module(top)

    def _has(self, name: str) -> bool:
        """Whether the folder has this module.

        As in Python, a subfolder with no __init__.py gives way to an installed package of its name.
        """
        if name in sys.stdlib_module_names:
            return False
        path = self._folder / name
        if (self._folder / f"{name}.py").is_file() or (path / "__init__.py").is_file():
            return True
        if not path.is_dir():
            return False
        return getattr(importlib.util.find_spec(name), "origin", None) is None

    def _spec(self, name: str, parent: ModuleType) -> ModuleSpec | None:
        sys.modules.setdefault(parent.__name__, parent)
        return PathFinder.find_spec(name, getattr(parent, "__path__", []))

    def _load(self, name: str) -> ModuleType:
        with self._lock:
            parent, _, last = name.rpartition(".")
            if name not in self._modules:
                self._load(parent)  # loading the parent may import this module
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


def with_context(function: Callable[..., Any], where: str, *leading: str) -> Callable[..., Any]:
    """Call `function` with its values, and with the context too if it asks for one.

    The result takes the values and then the context. `leading` names the values, if several.
    """

    def without_context(*given: Any) -> Any:
        return function(*given[:-1])

    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return without_context

    def accepts(*args: None, **kwargs: None) -> bool:
        try:
            signature.bind(*[None] * (len(leading) or 1), *args, **kwargs)
        except TypeError:
            return False
        return True

    names = [name for name in ("context", "ctx") if name in signature.parameters]
    for name in names:
        if accepts(**{name: None}):
            return lambda *given, name=name: function(*given[:-1], **{name: given[-1]})
    # A check written (output, context) would be handed its argument as the context.
    if not (leading and names):
        if accepts():
            return without_context
        if accepts(None):
            return function
    fix = "It must take one argument, and may take the context as a second."
    if leading:
        fix = f"Write it to take ({', '.join(leading)}), or ({', '.join(leading)}, context)."
    raise UsageError(f"the function's parameters are {signature}", place=where, fix=fix)
