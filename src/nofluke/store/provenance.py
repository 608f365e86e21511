"""Moved."""

from nofluke.hosts.provenance import Provenance, provenance  # noqa: F401
