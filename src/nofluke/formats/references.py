"""Find what a configuration refers to: modules, scripts, prompt files and addresses."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from nofluke.model.prompt_files import PROMPT_SUFFIXES

_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jar")
_OTHER_TEXT_FILES = (
    *(".yaml", ".yml", ".json", ".toml", ".xml", ".html", ".rst", ".mdx", ".markdown", ".text"),
    *(".tmpl", ".tpl", ".template", ".hbs", ".mustache", ".njk", ".prompty", ".poml"),
)
_NO_PATH = re.compile(r"[\n{}<>\"?!:,\x00]")
_LONGEST_PATH = 250


def import_roots(folders: Sequence[Path]) -> list[Path]:
    """Where modules are looked for: each folder, and its `src`."""
    roots = [root for folder in folders for root in (folder, folder / "src") if root.is_dir()]
    return list(dict.fromkeys(roots))


def module_file(module: str, folders: Sequence[Path]) -> Path | None:
    """The source of a module under one of `folders`, found without importing it."""
    stem = module.replace(".", "/")
    names = [module] if module.endswith(".py") else [f"{stem}/__init__.py", f"{stem}.py"]
    paths = (root / name for root in import_roots(folders) for name in names)
    return next(filter(Path.is_file, paths), None)


def split_command(text: str) -> list[str]:
    """A command line's words. Raises ValueError if a quote is left open."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":  # There a backslash is part of a path.
        lexer.escape = ""
    return list(lexer)


def anchored(
    command: Sequence[str], folders: Sequence[Path], seed: Path | None = None
) -> list[str]:
    """Give a command's program and script absolute paths, so that it runs in any folder.

    Other arguments are left alone, since they may name files that a trial makes. So is a script in
    `seed`, the folder that the working folder is copied from. `{suite}` stands for the last of
    `folders`, and `{case}` for the first.
    """
    words = [
        word.replace("{suite}", str(folders[-1])).replace("{case}", str(folders[0]))
        for word in command
    ]
    for index, word in enumerate(words[:2]):
        names_file = word.endswith(_SCRIPTS) or (index == 0 and ("/" in word or os.sep in word))
        if names_file and not (seed and (seed / word).exists()):
            found = (str(folder / word) for folder in folders if (folder / word).is_file())
            words[index] = next(found, word)
    return words


def is_http_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def names_prompt_file(text: str) -> bool:
    return text.lower().endswith(PROMPT_SUFFIXES) and not any(map(str.isspace, text))


def prompt_file(text: str, folder: Path) -> Path | None:
    """The file that `text` names, even if it is missing. None if `text` is the prompt itself."""
    name = text.removeprefix("file://").removeprefix("file:").strip()
    if (name != text.strip() and "\n" not in name and " " not in text) or names_prompt_file(text):
        return folder / name
    if len(name) > _LONGEST_PATH or _NO_PATH.search(name):
        return None
    path, words = folder / name.replace("\\", "/"), name.split()
    if os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises for too long a name)
        return path
    is_in_a_folder = path.parent != folder and os.path.isdir(path.parent)  # noqa: PTH112
    if not name.lower().endswith(PROMPT_SUFFIXES + _OTHER_TEXT_FILES):
        return path if is_in_a_folder and len(words) == 1 and name[0] != "/" else None
    # A capital marks a sentence that ends in a file's name, such as "Summarise docs/intro.md".
    is_a_name = len(words) == 1 or (len(words) <= 3 and not name[0].isupper())
    return path if is_a_name or is_in_a_folder else None
