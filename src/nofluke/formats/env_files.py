"""Set a suite's `env_file` in this process. One file is in force at a time."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct, field

from nofluke.formats.text import place, read_text
from nofluke.model.errors import UsageError


class _InForce(Struct):
    path: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)


_IN_FORCE = _InForce()


def use_env_file(folder: Path, name: str | None) -> None:
    """Set the file's variables, but for those that are set, and unset those of the file before it.

    A missing file is no mistake, since CI gets its variables elsewhere.
    """
    path = Path(os.path.normpath(folder / name)) if name else None
    if path != _IN_FORCE.path:
        _put_in_force(None, "")
        _put_in_force(path, _checked_text(path) if path and path.exists() else "")


def env_file_in_force() -> Path | None:
    return _IN_FORCE.path


@contextmanager
def restoring_variables() -> Iterator[None]:
    """For a run inside the caller's process, which should keep none of the file's variables."""
    try:
        yield
    finally:
        _put_in_force(None, "")


def environment_with(other_version: Callable[[Path], Path]) -> dict[str, str]:
    """The variables as they would be with another commit's copy of the file, if it has one."""
    path, variables = _IN_FORCE.path, _IN_FORCE.variables
    if path is None or not (other := other_version(path)).is_file():
        return dict(os.environ)
    try:
        _put_in_force(other, read_text(other))
        return dict(os.environ)
    finally:
        _put_in_force(None, "")
        os.environ.update(variables)
        _IN_FORCE.path, _IN_FORCE.variables = path, variables


def _put_in_force(path: Path | None, text: str) -> None:
    for name, value in _IN_FORCE.variables.items():
        if os.environ.get(name) == value:
            del os.environ[name]
    before = set(os.environ)
    if text:
        from dotenv import load_dotenv

        load_dotenv(stream=io.StringIO(text), override=False)
    _IN_FORCE.path = path
    _IN_FORCE.variables = {name: os.environ[name] for name in os.environ.keys() - before}


def _checked_text(path: Path) -> str:
    """python-dotenv would skip a line that it cannot read. The message must not quote a secret."""
    from dotenv.parser import parse_stream

    text = read_text(path)
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or "\0" in binding.original.string:
            blank_lines = binding.original.string.partition(binding.original.string.strip())[0]
            where = place(path, binding.original.line + blank_lines.count("\n"))
            fix = "Write NAME=value, with every quote closed."
            raise UsageError("this line sets no variable", place=where, fix=fix)
    return text
