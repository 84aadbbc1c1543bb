"""Send requests to a running application, and turn its responses into results."""

import asyncio
import base64
import re
import ssl
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

import httpx2

from stategrade.core.content import Content
from stategrade.core.errors import InfrastructureError
from stategrade.core.http_messages import HttpRequest, HttpResponse, decode_headers, encode_headers, get_header
from stategrade.core.limits import MAX_REDIRECTS, MAX_RESPONSE_SIZE, format_mib
from stategrade.core.protocols import ToolResult
from stategrade.sandbox.tools.app.config import AppConfig
from stategrade.sandbox.tools.app.requests import get_media_type
from stategrade.sandbox.tools.process import Listener, make_process_error

HOST = "127.0.0.1"

_REDIRECTS = (301, 302, 303, 307, 308)
_READABLE_ENCODINGS = ("gzip", "deflate", "identity")
_EXPIRED = re.compile(r";\s*(max-age=(0|-\d+)\s*(;|$)|expires=[^;]*\b1970\b)", re.IGNORECASE)
_SECONDS_TO_END = 0.5  # between closing its connections and ending


class AppClient:
    """This talks to one application, and to no other address. It keeps the cookies that the application sets."""

    def __init__(self, config: AppConfig, listener: Listener, headers: dict[str, str]) -> None:
        self._config, self.listener = config, listener
        self._headers = {name.lower(): value for name, value in headers.items()}
        # A library's jar would judge expiry by the real clock, and the application goes by the suite's.
        self._cookies: dict[str, str] = {}
        # Keep-alive is off, because the application could close an idle connection just as a request is sent.
        self._transport = httpx2.AsyncHTTPTransport(
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), limits=httpx2.Limits(max_keepalive_connections=0)
        )

    async def close(self) -> None:
        await self._transport.aclose()

    def forget_cookies(self) -> None:
        self._cookies.clear()

    async def fetch(self, request: HttpRequest, *, follow: bool = True) -> HttpResponse:
        """Send a request as a tool does: with the suite's headers and the cookies, and following redirects."""
        for _ in range(MAX_REDIRECTS + 1):
            headers = {"accept": "application/json, */*;q=0.8"} | dict(request.headers) | self._headers
            cookies = [f"{name}={value}" for name, value in self._cookies.items()]
            stated = [get_header(request.headers, "cookie"), self._headers.get("cookie")]
            if cookie := "; ".join(filter(None, [*stated, *cookies])):
                headers["cookie"] = cookie
            response = await self.send(replace(request, headers=list(headers.items())))
            if not follow or (target := self.find_redirect(request, response)) is None:
                break
            if response.status == 303 or (response.status < 303 and request.method == "POST"):
                kept = [header for header in request.headers if header[0] != "content-type"]
                request = HttpRequest("GET", target, kept)
            else:
                request = replace(request, target=target)
        return response

    async def send(self, request: HttpRequest) -> HttpResponse:
        """Send a request as it is, with those of the suite's headers that it lacks. Raise if there is no response."""
        what = f"{request.method} {request.target.partition('?')[0]}"
        try:
            async with asyncio.timeout(self._config.timeout):
                response = await self.exchange(request)
        except TimeoutError:
            raise self.make_error(f"did not answer {what} within {self._config.timeout:g} s") from None
        except httpx2.TransportError as error:
            if await self.listener.process.has_ended(within=_SECONDS_TO_END):
                raise self.make_error(f"ended with the exit code {self.listener.process.poll()} at {what}") from None
            raise self.make_error(f"gave no whole answer to {what} ({error or type(error).__name__})") from None
        for header in (value for name, value in response.headers if name == "set-cookie"):
            name, _, value = header.partition(";")[0].strip().partition("=")
            self._cookies[name] = value
            if not value or _EXPIRED.search(header):
                del self._cookies[name]
        return response

    async def exchange(self, request: HttpRequest) -> HttpResponse:
        """Send a request with no time limit. Raise `httpx2.TransportError` if the connection fails."""
        headers = [(name, value) for name, value in request.headers if name != "content-length"]
        headers = [(name, _keep_readable(value) if name == "accept-encoding" else value) for name, value in headers]
        if "host" in self._headers:
            headers = [header for header in headers if header[0] != "host"]
        headers += [header for header in self._headers.items() if header[0] not in dict(headers)]
        sent = httpx2.Request(
            request.method,
            f"http://{HOST}:{self.listener.port}",
            headers=encode_headers(headers),
            content=request.body,
            extensions={"target": request.target.encode("latin-1")},  # a URL would be normalised
        )
        response, body = await self._transport.handle_async_request(sent), bytearray()
        try:
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_RESPONSE_SIZE:
                    raise self.make_error(f"sent a response of more than the limit of {format_mib(MAX_RESPONSE_SIZE)}")
        finally:
            await response.aclose()
        return HttpResponse(response.status_code, decode_headers(response.headers.raw), bytes(body))

    def find_redirect(self, request: HttpRequest, response: HttpResponse) -> str | None:
        """Return the target to which the response redirects, if that is on the application."""
        location = get_header(response.headers, "location")
        return self.find_target(request, location) if response.status in _REDIRECTS and location else None

    def find_target(self, request: HttpRequest, location: str) -> str | None:
        """Return the path and query of a URL in a response, or None if it is not on the application."""
        own = [f"{host}:{self.listener.port}" for host in (HOST, "localhost")]
        own += filter(None, (self._headers.get("host"), get_header(request.headers, "host")))
        with suppress(ValueError):
            url = urlsplit(urljoin(f"http://{own[0]}{request.target}", location.replace(" ", "%20")))
            if url.scheme == "http" and url.netloc in own:
                return (url.path or "/") + (url.query and f"?{url.query}")
        return None

    def make_error(self, problem: str) -> InfrastructureError:
        return make_process_error(self._config, problem, self.listener.read_output())


def format_response(response: HttpResponse) -> ToolResult:
    """Return the body as a tool's result. The status comes first if it is no success, or if there is nothing else."""
    status = f"{response.status} {httpx2.codes.get_reason_phrase(response.status)}".strip()
    body, content_type = read_body(response), get_header(response.headers, "content-type")
    if isinstance(body, bytes):
        data, kind = base64.b64encode(body).decode(), get_media_type(content_type) or "application/octet-stream"
        block = {"type": "resource", "resource": {"uri": "response:body", "mimeType": kind, "blob": data}}
        content = Content(({"type": "image", "mimeType": kind, "data": data} if kind[:6] == "image/" else block,))
        if response.status < 300:
            return ToolResult(content.text, content=content)
        body = content.text
    if response.status < 300 and body.strip():
        return ToolResult(body)
    if location := get_header(response.headers, "location"):
        status += f", at {location}"
    return ToolResult(f"{status}: {body}" if body.strip() else status, error=response.status >= 400)


def read_body(response: HttpResponse) -> str | bytes:
    """Return the body, decompressed, and as text unless it is binary."""
    try:
        decoded = httpx2.Response(200, headers=encode_headers(response.headers), content=response.body)
    except httpx2.DecodingError:
        return response.body
    with suppress(UnicodeDecodeError, LookupError):
        if "\0" not in (text := decoded.content.decode(decoded.charset_encoding or "utf-8-sig")):
            return text
    return decoded.content


def _keep_readable(accepted: str) -> str:
    """Ask only for the encodings that the transcript can be read from."""
    kept = [each.strip() for each in accepted.split(",") if each.partition(";")[0].strip() in _READABLE_ENCODINGS]
    return ", ".join(kept) or "identity"
