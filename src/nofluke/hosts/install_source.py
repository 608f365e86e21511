"""Where a CI job can get nofluke from. It is not on PyPI, so its name alone will not do."""

import json
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from nofluke.model.errors import UsageError
from nofluke.store.git import ask_git, in_project

_GITHUB = re.compile(r"(?:\w+://)?(?:[^/@]+@)?github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?")
_SHORTHAND = re.compile(r"[\w-]+/[\w.-]+")
_GIT_URL = re.compile(r"(?:https?|ssh|git|file)://[^\s$]+|[\w.-]+@[\w.-]+:[^\s$]+")
# The ref follows the last @ that is not part of `user@host`.
_WITH_REF = re.compile(r"((?:\w+://[^/]*/|[^/:@]+@[^/:]+:|[^/:@]+/)[^@]*)@([\w./+-]+)")


class Source(NamedTuple):
    """`uses` is for a workflow's step. Without it the action is fetched from `url`, if known."""

    uses: str | None = None
    url: str | None = None
    ref: str = "HEAD"


def named_source(text: str, root: Path) -> Source:
    """`OWNER/REPO[@REF]`, a git URL with an optional `@REF`, or a folder."""
    if Path(text).is_dir():
        if not (Path(text) / "action.yml").is_file():
            raise UsageError("has no action.yml", place=text, fix="Name nofluke's own folder.")
        if (source := _folder_source(Path(text).resolve(), root)) != Source():
            return source
    where = text.removeprefix("git+")
    url, ref = split.groups() if (split := _WITH_REF.fullmatch(where)) else (where, "HEAD")
    if _SHORTHAND.fullmatch(url):
        return _url_source(f"https://github.com/{url}", ref)
    if _GIT_URL.fullmatch(url):
        return _url_source(url, ref)
    raise UsageError(
        "is nothing that a CI job can fetch",
        place="--source",
        fix="Give OWNER/REPO@REF, a git URL, or a copy of nofluke inside this repository.",
    )


def installed_source(root: Path) -> Source:
    """From what the installer recorded (PEP 610)."""
    try:
        record = json.loads(metadata.distribution("nofluke").read_text("direct_url.json") or "")
        url = str(record["url"])
    except (metadata.PackageNotFoundError, ValueError, KeyError, TypeError):
        return Source()
    if url.startswith("file:"):
        return _folder_source(Path(url2pathname(urlsplit(url).path)).resolve(), root)
    found = record.get("vcs_info", {})
    return _url_source(url, found["commit_id"]) if found.get("vcs") == "git" else Source()


def pip_requirement(source: Source) -> str | None:
    """The same copy, for a job that cannot use the action."""
    if source.uses:
        return (
            source.uses if source.uses.startswith("./") else f"git+https://github.com/{source.uses}"
        )
    if source.url is None:
        return None
    # pip does not know git's short form, user@host:path.
    url = source.url if "://" in source.url else f"ssh://{source.url.replace(':', '/', 1)}"
    return f"git+{url}" if source.ref == "HEAD" else f"git+{url}@{source.ref}"


def _folder_source(folder: Path, root: Path) -> Source:
    if not (folder / "action.yml").is_file():
        return Source()
    if not (folder / ".git").exists() or folder == root.resolve():
        inside = folder.is_relative_to(root.resolve())
        return Source(f"./{in_project(folder, root.resolve())}") if inside else Source()
    url = ask_git(folder, "remote", "get-url", "origin") or ""
    # A commit that was never pushed cannot be fetched.
    pushed = ask_git(folder, "merge-base", "HEAD", "origin/HEAD")
    is_remote = _GIT_URL.fullmatch(url) and not url.startswith("file:")
    return _url_source(url, pushed or "HEAD") if is_remote else Source()


def _url_source(url: str, ref: str) -> Source:
    if on_github := _GITHUB.fullmatch(url):
        if ref != "HEAD":
            return Source(f"{on_github[1]}@{ref}")
        url = f"https://github.com/{on_github[1]}"
    # The workflow is committed, so it must hold no password or token.
    return Source(None, re.sub(r"^(https?://)[^/]*@", r"\1", url), ref)
