"""What `init` gives a host to write its workflows from: a plan, and filled-in templates.

The plan says where the job gets nofluke, which is not on PyPI and so comes from git or a folder.
"""

import json
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

import jinja2

from nofluke.model.errors import UsageError
from nofluke.store.git import ask_git, in_project

_GITHUB = re.compile(r"(?:\w+://)?(?:[^/@]+@)?github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?")
_SHORTHAND = re.compile(r"[\w-]+/[\w.-]+")
_GIT_URL = re.compile(r"(?:https?|ssh|git|file)://[^\s$]+|[\w.-]+@[\w.-]+:[^\s$]+")
# The ref follows the last @ that is not part of `user@host`.
_WITH_REF = re.compile(r"((?:\w+://[^/]*/|[^/:@]+@[^/:]+:|[^/:@]+/)[^@]*)@([\w./+-]+)")


class InstallSource(NamedTuple):
    """Where a job gets nofluke.

    `uses` is `./FOLDER` in the repository, or `OWNER/REPO@REF` on github.com. Any other source is a
    git `url` and `ref`. With neither, the source is unknown.
    """

    uses: str | None = None
    url: str | None = None
    ref: str = "HEAD"

    @property
    def is_known(self) -> bool:
        return bool(self.uses or self.url)

    @property
    def pip_requirement(self) -> str | None:
        if self.uses:
            is_folder = self.uses.startswith("./")
            return self.uses if is_folder else f"git+https://github.com/{self.uses}"
        if self.url is None:
            return None
        # pip does not know git's short form, user@host:path.
        url = self.url if "://" in self.url else f"ssh://{self.url.replace(':', '/', 1)}"
        return f"git+{url}" if self.ref == "HEAD" else f"git+{url}@{self.ref}"


class WorkflowPlan(NamedTuple):
    """What a CI job must do to run a project's evals, on any host."""

    root: Path
    branch: str  # the default branch
    python: str
    source: InstallSource
    setup: str | None  # shell that installs the project
    environment: str | None  # shell for the folder of any virtual environment that `setup` makes
    path: str  # the evals' folder, from the root
    command: str | None  # None stands for `nofluke run`
    warning: str | None = None  # what the user should check before the first job


def named_source(text: str, root: Path) -> InstallSource:
    """Read `--source`: `OWNER/REPO[@REF]`, a git URL with an optional `@REF`, or a folder."""
    if Path(text).is_dir():
        if not (Path(text) / "action.yml").is_file():
            raise UsageError("has no action.yml", place=text, fix="Name nofluke's own folder.")
        if (source := _folder_source(Path(text).resolve(), root)).is_known:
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


def installed_source(root: Path) -> InstallSource:
    """Where this copy of nofluke came from, as its installer recorded it (PEP 610)."""
    try:
        record = json.loads(metadata.distribution("nofluke").read_text("direct_url.json") or "")
        url = str(record["url"])
    except (metadata.PackageNotFoundError, ValueError, KeyError, TypeError):
        return InstallSource()
    if url.startswith("file:"):
        return _folder_source(Path(url2pathname(urlsplit(url).path)).resolve(), root)
    found = record.get("vcs_info", {})
    return _url_source(url, found["commit_id"]) if found.get("vcs") == "git" else InstallSource()


def _folder_source(folder: Path, root: Path) -> InstallSource:
    if not (folder / "action.yml").is_file():
        return InstallSource()
    if not (folder / ".git").exists() or folder == root.resolve():
        if not folder.is_relative_to(root.resolve()):
            return InstallSource()
        return InstallSource(f"./{in_project(folder, root.resolve())}")
    url = ask_git(folder, "remote", "get-url", "origin") or ""
    # A commit that was never pushed cannot be fetched.
    pushed = ask_git(folder, "merge-base", "HEAD", "origin/HEAD")
    is_remote = _GIT_URL.fullmatch(url) and not url.startswith("file:")
    return _url_source(url, pushed or "HEAD") if is_remote else InstallSource()


def _url_source(url: str, ref: str) -> InstallSource:
    if on_github := _GITHUB.fullmatch(url):
        if ref != "HEAD":
            return InstallSource(f"{on_github[1]}@{ref}")
        url = f"https://github.com/{on_github[1]}"
    # The workflow is committed, so it must hold no password or token.
    return InstallSource(None, re.sub(r"^(https?://)[^/]*@", r"\1", url), ref)


def template_text(name: str, values: Mapping[str, object]) -> str:
    # Workflows use Jinja's usual braces themselves, so the templates have other delimiters.
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nofluke", "templates"),
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["yaml"] = _scalar
    environment.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.get_template(f"{name}.jinja").render(values)


def _scalar(text: str) -> str:
    """Write text as a YAML scalar, with quotes only if it needs them."""
    is_plain = re.fullmatch(r"\.|(\./|[A-Za-z])[\w./@ -]*[\w.]", text, re.ASCII)
    is_keyword = text.lower() in ("no", "yes", "on", "off", "true", "false", "null")
    return text if is_plain and not is_keyword else json.dumps(text, ensure_ascii=False)
