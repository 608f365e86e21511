"""Read a JSON, YAML or TOML file, whichever its name says that it is."""

from collections.abc import Callable
from pathlib import Path

from nofluke.formats.document import Document
from nofluke.formats.json_files import read_json
from nofluke.formats.toml_files import read_toml


def _read_yaml(path: Path) -> Document:
    from nofluke.formats.yaml_files import read_yaml

    return read_yaml(path)


DOCUMENT_READERS: dict[str, Callable[[Path], Document]] = {
    ".json": read_json,
    ".yaml": _read_yaml,
    ".yml": _read_yaml,
    ".toml": read_toml,
}


def read_document(path: Path) -> Document:
    """A file with any other suffix is read as JSON."""
    return DOCUMENT_READERS.get(path.suffix.lower(), read_json)(path)
