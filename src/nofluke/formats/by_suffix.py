"""Read a JSON, YAML or TOML file, whichever its name says that it is."""

from pathlib import Path

from nofluke.formats.document import Document
from nofluke.formats.json_files import read_json
from nofluke.formats.toml_files import read_toml

DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml", ".toml")


def read_document(path: Path) -> Document:
    """A file with any other suffix is read as JSON."""
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        from nofluke.formats.yaml_files import read_yaml

        return read_yaml(path)
    return read_toml(path) if suffix == ".toml" else read_json(path)
