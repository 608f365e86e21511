"""Put our Vitest reporter into a project."""

from importlib.resources import files
from pathlib import Path

from nofluke.formats.atomic import write_atomically
from nofluke.formats.text import read_text, shown
from nofluke.model.errors import Problem, raise_problems

_REPORTER = ("nofluke-reporter.mjs", "nofluke-attempts.mjs")
_EXAMPLE = "nofluke-example.test.mjs"
_NEXT_STEPS = """\
With Vitest 4.1 or later installed, run:

  nofluke exec --report nofluke-report.json --select='{file} -t {pattern}' -- \\
    npx vitest run --reporter=default --reporter=./nofluke-reporter.mjs

Commit the reporter's two files, and add nofluke-report.json to .gitignore.
Copy `retry` from nofluke-example.test.mjs to your own evals, and then delete the example."""


def write_vitest_reporter(folder: Path) -> tuple[list[Path], str]:
    """The files written, and the next steps. Writes none if one of ours is there and differs."""
    templates = files("nofluke") / "templates" / "vitest"
    texts = {folder / n: (templates / n).read_text("utf-8") for n in (*_REPORTER, _EXAMPLE)}
    raise_problems(
        [
            Problem("already exists, and differs", shown(path), "Delete it to get a new one.")
            for path, text in texts.items()
            if path.name in _REPORTER and path.exists() and read_text(path) != text
        ]
    )
    written = [path for path in texts if not path.exists()]
    for path in written:
        write_atomically(path, texts[path].encode())
    return written, _NEXT_STEPS
