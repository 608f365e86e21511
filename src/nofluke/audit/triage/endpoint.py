"""Where the REST API is, and the token that belongs to it."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field

from yarl import URL

from nofluke.audit.triage.request import REPOSITORY
from nofluke.model.errors import UsageError

_PUBLIC_API = "https://api.github.com"


@dataclass(frozen=True)
class Endpoint:
    url: URL
    token: str | None = field(default=None, repr=False)

    @property
    def is_hosted(self) -> bool:
        """Whether GitHub runs it, and so enforces the limit on requests a minute."""
        return _web_host(self.url) == "github.com" or _web_host(self.url).endswith(".ghe.com")

    @property
    def enterprise_host(self) -> str | None:
        """What `gh --repo` needs in front of OWNER/REPO."""
        host = _web_host(self.url)
        return host if self.url.scheme == "https" and host != "github.com" else None


def find_endpoint() -> Endpoint:
    url = api_url("GITHUB_API_URL", _PUBLIC_API)
    for name in ("GH_TOKEN", "GITHUB_TOKEN"):
        if token := os.environ.get(name, "").strip():
            return Endpoint(url, checked_token(token, name))
    # Naming the host keeps the token of github.com from going to any other.
    token = _output_of("gh", "auth", "token", "--hostname", _web_host(url))
    return Endpoint(url, checked_token(token, "gh auth token") if token else None)


def remote_repository() -> str | None:
    """The repository that this folder was cloned from, to suggest and never to assume."""
    remote = _output_of("git", "remote", "get-url", "origin").removesuffix("/")
    match = re.search(rf"(?:://[^/]+/|@[^/:]+:)({REPOSITORY})$", remote.removesuffix(".git"))
    return match[1] if match else None


def api_url(variable: str, default: str = "") -> URL:
    with suppress(ValueError):
        url = URL((os.environ.get(variable, "").strip() or default).rstrip("/"))
        if url.scheme in ("http", "https") and url.host and not (url.user or url.password):
            return url
    raise UsageError(
        "is not an http or https address without a user name",
        place=variable,
        fix="Unset it for github.com, or give one such as https://HOST/api/v3."
        if default
        else "Give one such as https://HOST/api/v4.",
    )


def _web_host(url: URL) -> str:
    host = url.host or ""
    return host.removeprefix("api.") if host.endswith((".github.com", ".ghe.com")) else host


def checked_token(token: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError("holds characters that no token has", place=source, fix="Set it again.")
    return token


def _output_of(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else ""
