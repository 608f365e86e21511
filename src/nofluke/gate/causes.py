"""Moved."""

from nofluke.gate.baseline.criteria import ANCESTORS_UNKNOWN
from nofluke.gate.pass_rate import must_pass_failed_earlier as MustPassFailedEarlier  # noqa: F401


def AncestorsUnknown() -> str:  # transitional
    return ANCESTORS_UNKNOWN
