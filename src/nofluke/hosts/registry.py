"""The table of CI hosts, and what the rest of nofluke asks of whichever host it runs on.

To add a host, write a module in this package that defines `HOST`, and give it a line in `HOSTS`.
The command line makes its flags from the table, so this module imports the rest only on use.
"""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nofluke.hosts.host import CiJob, Host
    from nofluke.store.runs import StoredRun

# Each host's module, which is also its flag in `nofluke init`, and what that flag writes.
HOSTS = {
    "github": "GitHub workflows",
    "gitlab": "a GitLab job",
}


def host_named(name: str) -> "Host":
    host: Host = import_module(f"nofluke.hosts.{name}").HOST
    return host


def ci_job() -> "CiJob | None":
    """The CI job that is running, or None outside CI."""
    from nofluke.hosts.host import CiJob, variable
    from nofluke.model.summary import Ci

    for host in map(host_named, HOSTS):
        if variable(*host.job_variables):
            return host.job()
    return CiJob(Ci()) if os.environ.get("CI", "").lower() in ("true", "1") else None


def host_for_comments() -> "Host":
    """The host whose variables are set. Outside CI it is the first in the table."""
    from nofluke.hosts.host import setting

    hosts = [host_named(name) for name in HOSTS]
    return next((h for h in hosts if setting(*h.job_variables, *h.api_variables)), hosts[0])


def publish(runs: Sequence["StoredRun"]) -> list[str]:
    """Tell the host the runs' verdicts, and return any lines to print in the job's log."""
    return [line for name in HOSTS for line in host_named(name).publish(runs)] if runs else []


def publish_warnings(warnings: Sequence[str]) -> list[str]:
    """Tell the host of warnings that came after the verdict, and return any lines to print."""
    if not warnings:
        return []
    return [line for name in HOSTS for line in host_named(name).publish_warnings(warnings)]
