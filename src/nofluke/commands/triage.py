"""`triage`: audit a repository's GitHub Actions history, from the API or from saved files."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nofluke.audit.triage.audit import Audit, make_audit
from nofluke.audit.triage.saved_files import read_saved
from nofluke.audit.triage.scope import (
    QUESTION,
    REPOSITORY,
    ResolvedScope,
    parse_request,
    read_settings,
    resolve,
)
from nofluke.formats.text import shown
from nofluke.hosts.github import enterprise_host, find_endpoint
from nofluke.model.errors import UsageError
from nofluke.model.words import listed
from nofluke.store.git import ask_git
from nofluke.store.runs import make_home


def resolve_scope(
    request: str, flags: Mapping[str, Any], ask: Callable[[str], str] | None = None
) -> ResolvedScope:
    """Work out what to audit, offline. `ask` is called if the request names no repository."""
    resolved = resolve(parse_request(request), flags, read_settings(Path.cwd()))
    if resolved.scope.repository:
        return resolved
    remote = _remote_repository()
    question = f"{QUESTION} This folder's git remote is {remote}." if remote else QUESTION
    if ask and (repository := parse_request(ask(question)).choices["repository"]):
        return replace(
            resolved, scope=replace(resolved.scope, repository=repository), question=None
        )
    return replace(resolved, question=question)


def require_repository(resolved: ResolvedScope) -> None:
    if resolved.question:
        flagged = [
            f'Flagged as an attempt to give orders, and not read: "{one.text}"'
            for one in resolved.flagged
        ]
        fix = "\n".join(["Name it: nofluke triage OWNER/REPO", *flagged])
        raise UsageError(resolved.question, fix=fix)


def triage(resolved: ResolvedScope, saved: Sequence[Path] = ()) -> Audit:
    if saved:
        scope, found = read_saved(saved, resolved.scope)
        source = listed([shown(path) for path in saved], 3)
        return make_audit(replace(resolved, scope=scope), found, source)
    require_repository(resolved)
    return _fetch_and_audit(resolved)


def _remote_repository() -> str | None:
    """The repository that this folder was cloned from. It is only suggested, never assumed."""
    remote = (ask_git(Path.cwd(), "remote", "get-url", "origin") or "").removesuffix("/")
    match = re.search(rf"(?:://[^/]+/|@[^/:]+:)({REPOSITORY})$", remote.removesuffix(".git"))
    return match[1] if match else None


def _fetch_and_audit(resolved: ResolvedScope) -> Audit:
    import asyncio

    from nofluke.audit.triage.collect import collect, progress_bar
    from nofluke.hosts.rest import Clock

    endpoint, cache = find_endpoint(), make_home() / "triage"
    with progress_bar() as callbacks:
        scope, history = asyncio.run(collect(resolved.scope, endpoint, cache, Clock(), callbacks))
    resolved = replace(resolved, scope=scope)
    return make_audit(resolved, history, str(endpoint.url), enterprise_host(endpoint.url))
