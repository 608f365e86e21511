"""A suite's three fingerprints: of its code, its settings and its cases.

They ignore row order, line endings, the checkout's location, quarantine entries and secrets.
"""

import os
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from nofluke.formats.digest import digest, file_digest, short_digest
from nofluke.formats.references import anchored, module_file, names_prompt_file, prompt_file
from nofluke.formats.secrets import mask_for_digest
from nofluke.model.errors import UsageError
from nofluke.model.prompt_files import holds_prompt
from nofluke.model.summary import Fingerprint
from nofluke.suite.case_files import CaseSources, files_under, matching
from nofluke.suite.config import TargetConfig

if TYPE_CHECKING:
    from nofluke.suite.loader import Suite

_NOT_BEHAVIOUR = {"prices", "api_key_env", "headers"}
_MOST_FILES_LISTED = 300


def code_files(suite: "Suite", search: list[Path]) -> list[Path]:
    """The files of the code fingerprint. The target's module is looked for in `search`."""
    patterns = suite.config.code
    files = prompt_files(suite.target, suite.folder)
    if suite.config.fixture:
        files += _module_files(suite.config.fixture.rpartition(":")[0], search)
    if suite.config.deterministic:
        files += files_under(suite.folder / suite.config.pure.recordings)
    if patterns is None:
        return sorted({*files, *_own_files(suite.target, search)})
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = [file for path in matching(suite.folder, pattern) for file in files_under(path)]
        if not found:
            fix = f"Correct the path; it is relative to {suite.path.name}."
            where = suite.document.place("code")
            raise UsageError(f'code: no file matches "{pattern}"', place=where, fix=fix)
        files += found
    return sorted(set(files))


def fingerprint(suite: "Suite", code: list[Path]) -> Fingerprint:
    config = suite.config
    settings: dict[str, Any] = {
        "target": _behaviour(suite.target),
        "judge": config.judge and _behaviour(config.judge),
        "rubric_prompts": config.judge
        and list(map(file_digest, prompt_files(config.judge, suite.folder))),
        "settings": config.settings,
        "timeout": config.timeout,
        "frozen_at": config.pure.now if config.deterministic else None,
    }
    if config.fixture:
        settings["fixture"] = config.fixture
    cases = {
        case.id: [case.hash, case.group, case.tags, case.must_pass, case.side_effects, case.timeout]
        for case in suite.cases.values()
    }
    hashes = sorted((_stable_name(file, suite.folder), file_digest(file)) for file in code)
    return Fingerprint(digest(hashes), digest(mask_for_digest(settings)), digest(cases))


def judge_digest(suite: "Suite") -> str | None:
    """What decides the judge's verdict on an output, apart from the rubric."""
    return helper_digest(suite.config.judge, suite.folder)


def helper_digest(table: TargetConfig | None, folder: Path) -> str | None:
    """A judge's or a simulated user's settings, prompts, and function or script."""
    if table is None:
        return None
    code = {"python": [table.python]} if table.python else {}
    command = {"command": {"run": list(table.words)}} if table.words else {}
    sources = list(CaseSources(folder).of_case(code | command, folder, None))
    prompts = list(map(file_digest, prompt_files(table, folder)))
    return short_digest([mask_for_digest(_behaviour(table) | {"blocking": None}), prompts, sources])


def code_digests(folder: Path, code: list[Path]) -> dict[str, str]:
    """The code fingerprint file by file. Every summary carries it, so a long list is cut short."""
    named = [(_stable_name(file, folder), file_digest(file)) for file in code]
    named.sort(key=lambda pair: (not holds_prompt(pair[0]), pair))
    digests: dict[str, list[str]] = {}
    for index, (name, hashed) in enumerate(named):
        digests.setdefault(name if index < _MOST_FILES_LISTED else "other files", []).append(hashed)
    return {name: short_digest(hashes)[:8] for name, hashes in digests.items()}


def changed_parts(before: Fingerprint, now: Fingerprint) -> str:
    """The fingerprints that differ, such as "code and cases", or "" if none does."""
    names = Fingerprint.__struct_fields__
    return " and ".join(name for name in names if getattr(before, name) != getattr(now, name))


def _stable_name(file: Path, folder: Path) -> str:
    name = Path(os.path.relpath(file, folder)).as_posix()
    return file.name if name.startswith("..") else name


def _behaviour(target: TargetConfig) -> dict[str, Any]:
    described = target.model_dump(exclude_none=True, exclude={target.kind: _NOT_BEHAVIOUR})
    if target.chat and target.chat.base_url:
        # A local server's port changes from job to job, and the model behind it does not.
        url = urlsplit(target.chat.base_url)
        described[target.kind]["base_url"] = f"{url.hostname}{url.path.rstrip('/')}"
    return described


def prompt_files(target: TargetConfig, folder: Path) -> list[Path]:
    if (chat := target.chat) is None:
        return []
    files = [prompt_file(text, folder) for text in (chat.system, chat.prompt) if text]
    files += [folder / chat.tools] if isinstance(chat.tools, str) else []
    return [file for file in files if file and file.is_file()]


def _own_files(target: TargetConfig, search: list[Path]) -> list[Path]:
    if words := target.words:
        paths = [Path(word) for word in set(anchored(words, search[:1])) - set(words)]
        if "-m" in words[:-1]:
            paths += _module_files(words[words.index("-m") + 1], search)
        return list(filter(Path.is_file, paths))
    return _module_files(target.python.rpartition(":")[0], search) if target.python else []


def _module_files(module: str, search: list[Path]) -> list[Path]:
    """A lone module's file, or the sources and prompts of the package that it belongs to."""
    top = module if module.endswith(".py") else module.partition(".")[0]
    file = module_file(top, search) or module_file(module, search)
    if file is None and (spec := PathFinder.find_spec(top)) and spec.origin:
        file = Path(spec.origin)
    if file is None:
        return []
    if file.name != "__init__.py":
        return [file]
    return [
        path
        for path in files_under(file.parent)
        if path.suffix == ".py" or names_prompt_file(path.name)
    ]
