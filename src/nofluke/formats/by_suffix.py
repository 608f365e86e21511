"""Read a JSON, JSON Lines, YAML or TOML file, whichever its name says that it is."""

from pathlib import Path

from nofluke.formats.document import Document
from nofluke.formats.json_files import read_json, read_json_lines
from nofluke.formats.toml_files import read_toml
from nofluke.model.errors import Problem, raise_problems

DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
LINES_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")


def read_document(path: Path) -> Document:
    """JSON Lines give a list. A file with any other suffix is read as JSON."""
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        from nofluke.formats.yaml_files import read_yaml

        return read_yaml(path)
    if suffix in LINES_SUFFIXES:
        problems: list[Problem] = []
        lines = list(read_json_lines(path, problems))
        raise_problems(problems)
        values = [line.value for line in lines]
        return Document(values, path, lambda keys: lines[int(keys[0])].line_of(()) if keys else 1)
    return read_toml(path) if suffix == ".toml" else read_json(path)
