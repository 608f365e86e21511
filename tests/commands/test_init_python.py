"""The workflows that `init` writes have the project's Python, and not nofluke's."""

import sys

import pytest

from nofluke.commands.init.python_version import python_for

RUNNING = f"3.{sys.version_info.minor}"


@pytest.mark.parametrize(
    ("pinned", "required", "expected", "warns"),
    [
        (None, None, RUNNING, False),
        ("\ufeff# 3.9 was too old\r\n3.21.4\r\n3.20\r\n", None, "3.21", False),
        ("cpython@3.21", ">=3.9", "3.21", False),
        ("system", ">=3.9", RUNNING, False),
        (None, ">=3.21.2, <4", "3.21", False),
        ("3.21.4", "==3.21.4", "3.21.4", False),
        ("3.20", "~=3.21.0", "3.21", True),
        ("3.10", None, RUNNING, True),
        (None, "<3.11", RUNNING, True),
        (None, "the newest", RUNNING, True),
    ],
)
def test_the_pinned_version_comes_before_the_required_one(
    project, pinned, required, expected, warns
):
    if pinned:
        project.write(".python-version", pinned)
    version, warning = python_for(project.path, {"project": {"requires-python": required}})
    assert (version, bool(warning)) == (expected, warns)


@pytest.mark.parametrize("constraint", ["^3.21", "~3.21", "~3.21.2", "3.21.*", ">=3.21,<3.23"])
def test_poetrys_constraints(project, constraint):
    pyproject = {"tool": {"poetry": {"dependencies": {"python": constraint}}}}
    assert python_for(project.path, pyproject) == ("3.21", None)
