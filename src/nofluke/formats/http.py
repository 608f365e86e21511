"""The one way to make HTTP requests, so that a key reaches its own host and no other."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Self
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from nofluke.formats.certificates import tls_context

# Gateways send cookies and policy headers past aiohttp's own limit of 8 KiB.
_LONGEST_HEADER = 128 * 1024


class Session:
    """Requests to the host of `url`, each with `headers`. It follows no redirect.

    An `https` address goes through the environment's proxy, which then reads only the host's name.
    An `http` one does so only with `proxy_may_read`, since the proxy then sees the headers too.
    """

    def __init__(
        self,
        url: str | URL,
        headers: Mapping[str, str],
        *,
        proxy_may_read: bool = False,
    ) -> None:
        # Sent with each request, since aiohttp copies a session's own headers into a proxy's
        # CONNECT request, in clear text.
        self._headers = dict(headers)
        self._proxy = _proxy_for(URL(url), proxy_may_read)
        self.client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=URL(url).scheme != "https" or tls_context()
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )

    def request(
        self, method: str, url: str | URL, timeout: aiohttp.ClientTimeout, **options: Any
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Send one request. `options`, such as `json`, are passed on to aiohttp."""
        return self.client.request(
            method,
            url,
            timeout=timeout,
            headers=self._headers,
            proxy=self._proxy,
            allow_redirects=False,
            **options,
        )

    async def close(self) -> None:
        await self.client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.close()


def _proxy_for(url: URL, may_read: bool) -> str | None:
    """The environment's proxy. aiohttp's `trust_env` would look it up again for every request."""
    if (url.scheme != "https" and not may_read) or proxy_bypass(url.host or ""):
        return None
    proxy = getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
