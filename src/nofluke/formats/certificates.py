"""Which certificate authorities our own HTTPS requests trust."""

import ssl
from functools import cache

import certifi


@cache
def tls_context() -> ssl.SSLContext:
    """The system's authorities, or else Mozilla's: python.org's builds for macOS come with none."""
    context = ssl.create_default_context()
    # A folder of certificates is read only when one is needed, so it adds none to this count.
    if not (context.cert_store_stats()["x509"] or ssl.get_default_verify_paths().capath):
        context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    return context
