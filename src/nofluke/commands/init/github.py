"""Write the GitHub workflows that run a project's evals."""

from pathlib import Path

from nofluke.commands.init.ci_evals import PYTHON_VERSION, evals_for_ci, refuse_to_overwrite
from nofluke.commands.init.starter import NOTHING, Existing
from nofluke.formats.atomic import write_atomically
from nofluke.hosts.install_source import Source, installed_source, named_source
from nofluke.hosts.workflows import template_text
from nofluke.store.git import project_root
from nofluke.store.provenance import default_branch

_WORKFLOWS = ("nofluke.yml", "nofluke-weekly.yml")
_NEXT = (
    "Next: add your provider's key to the repository's secrets, check `setup` and `env` in "
    "nofluke.yml, and commit."
)
_UNKNOWN_SOURCE = """\
The workflows cannot install nofluke yet: this copy does not say which git URL it came from.
Set the repository variable NOFLUKE_SOURCE to that URL, or delete the two workflows and run
`nofluke init --github --source URL`."""


def write_workflows(
    folder: Path, source: str | None, existing: Existing = NOTHING
) -> tuple[list[Path], str]:
    """The files written, and what to do next."""
    root = project_root()
    paths = [root / ".github" / "workflows" / name for name in _WORKFLOWS]
    refuse_to_overwrite(paths)
    origin = named_source(source, root) if source else installed_source(root)
    evals = evals_for_ci(folder, existing)
    values = {
        "source": origin,
        "path": evals.path,
        "branch": default_branch(root) or "main",
        "python": PYTHON_VERSION,
        "setup": evals.installation.setup,
        "command": evals.command,
    }
    for file in paths:
        write_atomically(file, template_text(f"github/{file.name}", values).encode())
    return [*evals.written, *paths], f"{_NEXT}\n{_UNKNOWN_SOURCE}" if origin == Source() else _NEXT
