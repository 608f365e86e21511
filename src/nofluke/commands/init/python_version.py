"""Choose the Python for a project's CI job. nofluke itself may have been installed with another."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from nofluke.formats.text import read_text

_OLDEST_MINOR, _NEWEST_MINOR = 11, 30


def python_for(root: Path, pyproject: Mapping[str, Any]) -> tuple[str, str | None]:
    """The version, and a warning if it is not the one that the project asks for."""
    file = root / ".python-version"
    pinned = re.findall(r"(?m)^[^#\d\n]*(\d+\.\d+)", read_text(file)) if file.is_file() else []
    required, running = _requirement(pyproject), f"3.{sys.version_info.minor}"
    candidates = [
        *pinned[:1],
        running,
        *(f"3.{minor}" for minor in range(_OLDEST_MINOR, _NEWEST_MINOR)),
        *re.findall(r"3\.\d+\.\d+", required),
    ]
    chosen = next((version for version in candidates if _fits(version, required)), None)
    if chosen and (not pinned or f"{chosen}.".startswith(f"{pinned[0]}.")):
        return chosen, None
    asked = pinned[0] if pinned else required
    return chosen or running, (
        f"The job has Python {chosen or running}, though the project asks for {asked}. Check "
        f"that, since nofluke needs 3.{_OLDEST_MINOR} or later."
    )


def _requirement(pyproject: Mapping[str, Any]) -> str:
    """`requires-python`, or else Poetry's constraint in the same notation."""
    if standard := pyproject.get("project", {}).get("requires-python"):
        return str(standard)
    text = str(
        pyproject.get("tool", {}).get("poetry", {}).get("dependencies", {}).get("python", "")
    )
    text = re.sub(r"^~?(\d+\.\d+)(\.\*)?$", r"==\1.*", text)
    return re.sub(r"^~?(?=\d)", "~=", text).replace("^", ">=").removeprefix("*")


def _fits(version: str, required: str) -> bool:
    # For a version with no patch number, a host installs the latest patch.
    installed = version if version.count(".") == 2 else f"{version}.99"
    try:
        return installed in SpecifierSet(f">=3.{_OLDEST_MINOR},{required}")
    except InvalidSpecifier:
        return False
