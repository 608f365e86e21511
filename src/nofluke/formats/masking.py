"""Moved to `nofluke.formats.mask`."""

from nofluke.formats.mask import (
    excerpt,  # noqa: F401
    masked,  # noqa: F401
    masked_config,  # noqa: F401
    masked_data,  # noqa: F401
    masked_trial,  # noqa: F401
    remember,  # noqa: F401
    without_known_secrets,  # noqa: F401
)
