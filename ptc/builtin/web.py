"""The tool `web_fetch`, which reaches public addresses only."""

from __future__ import annotations

import asyncio
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

from ptc.builtin.define import define
from ptc.errors import ToolError
from ptc.sources.fixed import FixedSource
from ptc.sources.threads import in_daemon_thread

if TYPE_CHECKING:
    import httpx

MAX_BYTES = 5_000_000
MAX_REDIRECTS = 10
_SECONDS = 30
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_TEXTUAL = re.compile(r"^text/|(json|xml|javascript|yaml|toml)$")


class Page(TypedDict):
    url: str
    content_type: str
    text: str


async def _resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


class Web(FixedSource):
    """`resolver` (from a host to its addresses) and `transport` (of httpx) are for tests."""

    name = "web"

    def __init__(
        self, resolver: Callable[[str], Awaitable[list[str]]] = _resolve, transport: Any = None
    ) -> None:
        self._resolver, self._transport = resolver, transport
        self.tools = [define(self.web_fetch, read_only=True, approval="ask")]

    async def web_fetch(self, url: str) -> Page:
        """Get a public web page as Markdown, or another text such as JSON as it is."""
        import httpx

        try:
            target = httpx.URL(url)
            for _ in range(MAX_REDIRECTS + 1):
                response, body = await self._get(target)
                if not response.has_redirect_location:
                    return await in_daemon_thread(partial(_page, str(target), response, body))
                target = target.join(response.headers["location"])
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            raise ToolError(f"cannot fetch {url}: {str(error) or type(error).__name__}") from None
        raise ToolError(f"{url} redirects more than {MAX_REDIRECTS} times")

    async def _get(self, url: httpx.URL) -> tuple[httpx.Response, bytes]:
        """Connects to the very address that was checked, so a second lookup cannot give another."""
        import httpx

        if url.scheme not in ("http", "https") or not url.host:
            raise ToolError(f"{url} is not an http or https URL", code="INVALID_ARGUMENTS")
        host = url.raw_host.decode()
        addresses = await self._resolver(host)
        if not addresses or not all(map(_public, addresses)):
            raise ToolError(f"{url.host} is not a public address", code="DENIED")
        # A machine is likelier to lack a route for IPv6.
        pinned = url.copy_with(host=min(addresses, key=lambda address: ":" in address))
        headers = {"Host": url.netloc.decode(), "User-Agent": "ptc", "Accept-Encoding": "gzip"}
        async with (
            httpx.AsyncClient(transport=self._transport, trust_env=False, timeout=_SECONDS) as client,
            client.stream("GET", pinned, headers=headers, extensions={"sni_hostname": host}) as response,
        ):
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise ToolError(f"{url} has more than {MAX_BYTES:,} bytes")
        return response, bytes(body)


def _public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        carried = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or carried:
            return _public(str(inner))
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def _page(url: str, response: httpx.Response, body: bytes) -> Page:
    kind = response.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
    if not response.is_success:
        raise ToolError(f"{url} answered {response.status_code}", details={"status": response.status_code})
    if not _TEXTUAL.search(kind):
        raise ToolError(f"{url} is {kind}, not text")
    if "html" not in kind:
        text = body.decode(response.encoding or "utf-8", errors="replace")
        return Page(url=url, content_type=kind, text=text.removeprefix("\ufeff"))
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(body, "html.parser", from_encoding=response.charset_encoding)
    # Unescaped, so that a program finds `snake_case` as the page has it.
    converter = MarkdownConverter(heading_style="ATX", escape_underscores=False, escape_asterisks=False)
    try:
        return Page(url=url, content_type=kind, text=converter.convert_soup(soup).strip())
    except RecursionError:  # tags that were never closed
        return Page(url=url, content_type=kind, text=soup.get_text("\n", strip=True))
