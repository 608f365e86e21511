"""Moved to `nofluke.suite.case_files`."""

from nofluke.suite.case_files import CaseSources as Sources  # noqa: F401
from nofluke.suite.case_files import files_under  # noqa: F401
