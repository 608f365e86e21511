"""Write the starter suite."""

from importlib.resources import files
from pathlib import Path

from nofluke.formats.atomic import write_atomically
from nofluke.formats.text import shown
from nofluke.model.errors import Problem, raise_problems

_FILES = ("nofluke.toml", "cases.jsonl", "agent.py")


def write_starter(folder: Path) -> tuple[list[Path], str]:
    """The files written, and what to do next. Writes nothing if it would overwrite anything."""
    paths = [folder / name for name in _FILES]
    fix = "Nothing was written. Name another folder, as in `nofluke init evals`."
    raise_problems([Problem("already exists", shown(path), fix) for path in paths if path.exists()])
    for path in paths:
        write_atomically(path, (files("nofluke") / "templates/starter" / path.name).read_bytes())
    where = "" if folder == Path() else f" {folder}"
    return paths, f"Next: `nofluke run{where}`. Then point [target] at your own agent or prompt."
