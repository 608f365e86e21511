"""The formats that can be imported. A new one joins `READERS` in one line."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nofluke.importers import (
    ctrf,
    harbor,
    inspect_ai,
    junit,
    lm_eval,
    promptfoo,
    pydantic_evals,
    table,
    terminal_bench,
    vitest,
)
from nofluke.importers.containers import Container
from nofluke.importers.report import Report


class Reader(NamedTuple):
    """`handles` and `read` are given the content of a file whose container is `container`.

    `results_in` is for a tool that writes folders. From the names of a folder's files and
    subfolders it gives the only files that hold results, or None if the folder is not its own.
    """

    format: str
    container: Container
    handles: Callable[[Any], bool]
    read: Callable[[Report, Any], None]
    results_in: Callable[[Sequence[str], Sequence[str]], list[str] | None] | None = None


def _by_line(read: Callable[[Report], None]) -> Callable[[Report, Any], None]:
    """The first line only tells the format; the reader streams the file itself."""
    return lambda report, first_line: read(report)


READERS = (
    Reader("table", "delimited", lambda rows: True, table.read_delimited),
    Reader("table", "array", table.recognises_array, table.read_array_of_json),
    Reader("table", "lines", table.recognises_row, _by_line(table.read_lines_of_json)),
    Reader("junit", "xml", junit.recognises, junit.read_junit),
    Reader("ctrf", "object", ctrf.recognises, ctrf.read),
    Reader("vitest", "object", vitest.recognises, vitest.read),
    Reader("inspect", "object", inspect_ai.recognises, inspect_ai.read),
    Reader("inspect", "archive", inspect_ai.recognises_archive, inspect_ai.read_archive),
    Reader("promptfoo", "object", promptfoo.recognises, promptfoo.read),
    Reader("promptfoo", "lines", promptfoo.recognises_row, _by_line(promptfoo.read_lines)),
    Reader("pydantic-evals", "object", pydantic_evals.recognises, pydantic_evals.read),
    Reader("harbor", "object", harbor.recognises, harbor.read, harbor.results_in),
    Reader(
        "terminal-bench",
        "object",
        terminal_bench.recognises,
        terminal_bench.read,
        terminal_bench.results_in,
    ),
    Reader("lm-eval", "lines", lm_eval.recognises_row, _by_line(lm_eval.read_lines)),
)
FORMATS = tuple(dict.fromkeys(reader.format for reader in READERS))
ALIASES = {"csv": "table", "tsv": "table", "jsonl": "table", "jest": "vitest"}
