"""Make the HTTP clients that the transport sends its requests through.

A provider's SDK supplies the address, the headers and the authentication. Its typed methods and its retries are not
used. An SDK is slow to import, so each is imported only when it is needed.
"""

import asyncio
import json
import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, cast
from urllib.parse import parse_qsl, urlsplit

from stategrade.core.errors import BadInput
from stategrade.models.sign_in import SignIn

if TYPE_CHECKING:
    import httpx2

ANTHROPIC_VERSION = "2023-06-01"  # the SDK's own, 2026-10-21, refuses `temperature` and `top_p` for every model
AZURE_API_VERSION = "2025-04-01-preview"
_NO_KEY = "none"  # the SDKs insist on a key
_KEEPALIVE_SECONDS = 4  # uvicorn closes an idle connection after 5


class Client(Protocol):
    async def request(self, path: str, content: bytes | None, headers: Mapping[str, str]) -> "httpx2.Response":
        """POST a JSON body, or GET if there is none. Return a response of any status, or raise `ConnectionError`."""

    async def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """This says where a model is served and how to authenticate. It has at most one kind of credentials."""

    make_client: Callable[["Endpoint"], Client]
    url: str = field(repr=False)  # its password or query may hold a key
    timeout: float
    key: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)  # a bearer token
    sign_in: SignIn | None = None
    sign: Callable[[str, bytes | None], Mapping[str, str]] | None = None  # signs a URL and a body; may block
    sign_in_advice: str = ""  # ends the message about a failed sign-in
    has_own_key: bool = False  # whether the role was told not to use the provider's usual variables
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None

    @property
    def has_credentials(self) -> bool:
        return bool(self.key or self.token or self.sign_in or self.sign)


class SdkClient:
    """This sends requests through the client of OpenAI's or Anthropic's SDK."""

    def __init__(self, sdk: Any, client: Any, *, reads_body: bool = False) -> None:
        """Set `reads_body` for a client that builds its URL from the body. The others get bytes, which is quicker."""
        self._sdk = sdk
        self._client = client
        self._reads_body = reads_body

    async def request(self, path: str, content: bytes | None, headers: Mapping[str, str]) -> "httpx2.Response":
        import httpx2

        arguments: dict[str, Any] = {"cast_to": httpx2.Response, "options": {"headers": headers} if headers else {}}
        response: httpx2.Response
        try:
            if content is None:
                response = await self._client.get(path, **arguments)
            elif self._reads_body:
                response = await self._client.post(path, body=json.loads(content), **arguments)
            else:
                response = await self._client.post(path, content=content, **arguments)
        except self._sdk.APIStatusError as error:
            response = cast(httpx2.Response, error.response)
        except self._sdk.APITimeoutError:
            raise TimeoutError from None
        except self._sdk.APIConnectionError as error:
            raise _connection_error(error.__cause__ or error) from None
        return response

    async def close(self) -> None:
        await self._client.close()


class PlainClient:
    """This sends requests with no SDK, for an API that needs only an address and credentials."""

    def __init__(self, endpoint: Endpoint) -> None:
        import httpx2

        self._endpoint = endpoint
        headers = httpx2.Headers({"content-type": "application/json"})
        headers.update(endpoint.headers)
        if token := endpoint.token or endpoint.key:
            headers["authorization"] = f"Bearer {token}"
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=_KEEPALIVE_SECONDS)
        self._client = _open_http_client(httpx2.AsyncClient, endpoint, headers=headers, timeout=None, limits=limits)

    def _build_url(self, path: str) -> str:
        address = urlsplit(self._endpoint.url)
        return address._replace(path=address.path + path).geturl()

    async def request(self, path: str, content: bytes | None, headers: Mapping[str, str]) -> "httpx2.Response":
        import httpx2

        url = self._build_url(path)
        if self._endpoint.sign:
            headers = await asyncio.to_thread(self._endpoint.sign, url, content)
        try:
            method = "GET" if content is None else "POST"
            return await self._client.request(method, url, content=content, headers=headers)
        except (httpx2.HTTPError, ssl.SSLError) as error:
            raise _connection_error(error) from None

    async def close(self) -> None:
        await self._client.aclose()


class ExactUrlClient(PlainClient):
    """This sends every request to the endpoint's URL as it is."""

    def _build_url(self, path: str) -> str:
        return self._endpoint.url


def make_openai_client(endpoint: Endpoint) -> Client:
    return _make_openai_client(endpoint, keep_account_headers=not endpoint.has_own_key)


def make_compatible_client(endpoint: Endpoint) -> Client:
    """Make a client for another company's server that offers OpenAI's API."""
    return _make_openai_client(endpoint, keep_account_headers=False)


def _make_openai_client(endpoint: Endpoint, *, keep_account_headers: bool) -> Client:
    import openai

    url, options = _sdk_options(openai, endpoint)
    client = openai.AsyncOpenAI(api_key=endpoint.key or endpoint.token or _NO_KEY, base_url=url, **options)
    if not keep_account_headers:
        _drop_account_headers(client)
    return SdkClient(openai, client)


def make_azure_client(endpoint: Endpoint) -> Client:
    import openai

    url, options = _sdk_options(openai, endpoint)
    version = options["default_query"].get("api-version") or os.environ.get("OPENAI_API_VERSION") or AZURE_API_VERSION
    token = _NO_KEY if endpoint.sign_in else endpoint.token  # the transport sends a sign-in's token with each request
    client = openai.AsyncAzureOpenAI(
        azure_endpoint=url, api_key=endpoint.key, azure_ad_token=token, api_version=version, **options
    )
    _drop_account_headers(client)
    return SdkClient(openai, client, reads_body=True)


def make_anthropic_client(endpoint: Endpoint) -> Client:
    import anthropic

    url, options = _sdk_options(anthropic, endpoint)
    options["default_headers"] = {"anthropic-version": ANTHROPIC_VERSION}
    key = None if endpoint.token else endpoint.key or _NO_KEY
    client = anthropic.AsyncAnthropic(
        api_key=key, auth_token=endpoint.token, base_url=url, open_telemetry=False, **options
    )
    return SdkClient(anthropic, client)


def _sdk_options(sdk: Any, endpoint: Endpoint) -> tuple[str, dict[str, Any]]:
    """Return the base URL, and the options that the clients of both SDKs take."""
    address = urlsplit(endpoint.url)
    return address._replace(query="").geturl(), {
        "max_retries": 0,  # an SDK's retries cannot see an error inside a 200
        "timeout": endpoint.timeout,
        "default_query": dict(parse_qsl(address.query)),
        "http_client": _open_http_client(sdk.DefaultAsyncHttpxClient, endpoint),
    }


def _open_http_client(kind: "type[httpx2.AsyncClient]", endpoint: Endpoint, **options: Any) -> "httpx2.AsyncClient":
    """Make an HTTP client, which reads the proxy variables at once."""
    import httpx2

    tls = _tls(endpoint)
    try:
        return kind(verify=tls, **options)
    except ImportError:
        raise BadInput("a SOCKS proxy needs `pip install socksio`") from None
    except (ValueError, httpx2.InvalidURL):
        # The value is not quoted, because it may hold a password.
        names = ", ".join(name for name, value in os.environ.items() if name.lower().endswith("_proxy") and value)
        remedy = "a proxy's address starts with http://, https://, socks5:// or socks5h://"
        raise BadInput(f"one of {names} cannot be used; {remedy}") from None


def _drop_account_headers(client: Any) -> None:
    """Keep OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS out of a client's requests.

    The SDK sends them to any server, and has no switch for that. They belong with OPENAI_API_KEY, and the last one may
    contain a key of its own.
    """
    client.organization = None
    client.project = None
    client._custom_headers = {}


def _connection_error(cause: BaseException) -> ConnectionError:
    """Return `ConnectionRefusedError` if no connection was made, and a plain `ConnectionError` if one broke."""
    import httpx2

    kind = ConnectionRefusedError if isinstance(cause, httpx2.ConnectError) else ConnectionError
    return kind(str(cause) or type(cause).__name__)


def _tls(endpoint: Endpoint) -> ssl.SSLContext:
    return endpoint.tls or _default_tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _default_tls(*variables: str | None) -> ssl.SSLContext:
    """Read the trusted certificates once for all clients, since that is slow. The arguments are the cache's key."""
    import httpx2

    return httpx2.create_ssl_context()
