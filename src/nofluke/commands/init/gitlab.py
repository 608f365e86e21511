"""Write the GitLab job that runs a project's evals."""

import shlex
from pathlib import Path

from nofluke.commands.init.ci_evals import PYTHON_VERSION, evals_for_ci, refuse_to_overwrite
from nofluke.commands.init.starter import NOTHING, Existing
from nofluke.formats.atomic import write_atomically
from nofluke.hosts.install_source import installed_source, named_source, pip_requirement
from nofluke.hosts.workflows import template_text
from nofluke.store.git import project_root

_PIPELINE, _INCLUDED = ".gitlab-ci.yml", ".gitlab/nofluke.yml"
_NEXT = """\
Next: under Settings > CI/CD > Variables, add your provider's key and NOFLUKE_GITLAB_TOKEN, which
pushes history and comments: a project access token (Developer; scopes api and write_repository).
Mask them, but they must not be protected: merge request pipelines get no protected variable.
Then commit."""
_INCLUDE = f"{_PIPELINE} was left alone. Add this to it:\n  include:\n    - local: {_INCLUDED}"
_UNKNOWN_SOURCE = (
    "This copy of nofluke does not say where it came from, so also set the variable NOFLUKE_SOURCE "
    "to its git URL."
)


def write_pipeline(
    folder: Path, source: str | None, existing: Existing = NOTHING
) -> tuple[list[Path], str]:
    """The files written, and what to do next."""
    root = project_root()
    has_pipeline = (root / _PIPELINE).exists()
    file = root / (_INCLUDED if has_pipeline else _PIPELINE)
    refuse_to_overwrite([file])
    requirement = pip_requirement(named_source(source, root) if source else installed_source(root))
    evals = evals_for_ci(folder, existing)
    setup, environment = evals.installation
    values = {
        "source": requirement,
        "requirement": shlex.quote(requirement) if requirement else '"git+$NOFLUKE_SOURCE"',
        "folder": shlex.quote(evals.path),
        "python": PYTHON_VERSION,
        "setup": setup and shlex.quote(setup),
        "environment": environment,
        "command": evals.command or f"nofluke run {shlex.quote(evals.path)}",
    }
    write_atomically(file, template_text("gitlab/nofluke.yml", values).encode())
    said = [_INCLUDE * has_pipeline, _NEXT, "" if requirement else _UNKNOWN_SOURCE]
    return [*evals.written, file], "\n".join(filter(None, said))
