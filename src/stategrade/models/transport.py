"""One HTTP request through a provider's own SDK, which is imported only when it is used."""

import asyncio
import json
import os
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, Protocol
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic_core import PydanticSerializationError, to_json

from stategrade.core.errors import BadInput
from stategrade.core.io.text import parse_json
from stategrade.core.secrets import mask_provider_error, read_key
from stategrade.models.conversation import Json
from stategrade.models.direct import Direct
from stategrade.models.failures import ProviderError, Unreachable
from stategrade.models.spec import PROVIDERS, ModelSpec

# MERGED: Spreads requests over several of an SDK's clients, because one looks through all its connections at each request.
REQUESTS_FOR_EACH_CLIENT = 16


class Clients:
    def __init__(self, connect: Callable[..., tuple[Any, Any]]) -> None:
        """`connect` takes further options for a client, and returns the SDK's module with that client."""
        self._connect = connect
        self.sdk, self.first = connect()
        self._all, self._free_places = [self.first], [self.first] * REQUESTS_FOR_EACH_CLIENT

    @contextmanager
    def lent(self) -> Iterator[Any]:
        if not self._free_places:
            _, another = self._connect(http_client=self.sdk.DefaultAsyncHttpxClient(verify=self._certificates))
            self._all.append(another)
            self._free_places += [another] * REQUESTS_FOR_EACH_CLIENT
        client = self._free_places.pop()
        try:
            yield client
        finally:
            self._free_places.append(client)

    async def close(self) -> None:
        for client in self._all:
            await client.close()

    @cached_property
    def _certificates(self) -> Any:
        import httpx2

        return httpx2.create_ssl_context()  # slow to read, so the clients share it


# MERGED: Which secret a role's server is sent.
AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"


@dataclass(frozen=True, slots=True)
class Credentials:
    """At most one of the three. With none, the server is the user's own."""

    key: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    sign_in: Callable[[], Awaitable[str]] | None = None


def credentials_for(spec: ModelSpec) -> Credentials:
    provider, named = PROVIDERS[spec.provider], spec.settings.api_key_env
    if named == "" and spec.provider == "openai":
        return Credentials()  # `openai/` may be anybody's server, and OPENAI_API_KEY may be meant for another role's
    variables = [named] if named else [name for name in (provider.key_variable, provider.token_variable) if name]
    for variable in variables:
        if secret := read_key(variable):
            if not (secret.isascii() and secret.isprintable()):
                raise BadInput(f"{spec.name}: its key holds characters that no key has")
            return Credentials(token=secret) if variable == provider.token_variable else Credentials(key=secret)
    if named:
        # Not quoted, in case what was given is the key itself.
        raise BadInput(f"{spec.name} needs a key, and the variable that `api_key_env` names is not set")
    if spec.provider == "azure":
        return Credentials(sign_in=_azure_sign_in(spec, variables))
    if variables and spec.url() == provider.default_url:
        raise BadInput(f"{spec.name} needs a key; set {variables[0]}")
    return Credentials()


def _azure_sign_in(spec: ModelSpec, variables: list[str]) -> Callable[[], Awaitable[str]]:
    """Tokens that are renewed as they run out, which a long run needs."""
    missing = f"{spec.name} needs a key; set {' or '.join(variables)}"
    try:
        identity = import_module("azure.identity")
    except ImportError:
        raise BadInput(f"{missing}, or sign in with `pip install azure-identity` and `az login`") from None
    fetch = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), AZURE_SCOPE)

    async def token() -> str:
        try:
            return str(await asyncio.to_thread(fetch))
        except Exception as error:
            raise BadInput(f"{missing}, or run `az login`. Signing in failed: {error}") from None

    return token


AZURE_API_VERSION = "2025-04-01-preview"
ANSWERS_BEFORE_GOING_DIRECT = 50  # a short run has nothing to gain
_NO_KEY = "none"  # the SDKs insist on one
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class Transport(Protocol):
    """What a model needs of the way to its server."""

    sends_a_key: bool

    async def post(self, path: str, body: Json) -> Json: ...

    def redacted(self, message: str) -> str: ...

    async def close(self) -> None: ...


class Endpoint:
    def __init__(self, spec: ModelSpec) -> None:
        self._timeout = spec.settings.timeout
        address, credentials = urlsplit(spec.url()), credentials_for(spec)
        self.sends_a_key = credentials != Credentials()
        self._is_azure = spec.provider == "azure"  # its client reads the deployment from a body, and renews its token
        self._answers = 0
        self._tool_lists: deque[tuple[list[Json], bytes]] = deque(maxlen=8)
        self._direct: dict[str, Direct | None] = {}  # by path
        query = dict(parse_qsl(address.query))
        in_address = [unquote(address.password or ""), *(v for name, v in query.items() if name != "api-version")]
        self._secrets = [secret for secret in (credentials.key, credentials.token, *in_address) if secret]
        # The SDKs' own retries are off: they cannot see an error inside a 200.
        options = {"max_retries": 0, "timeout": self._timeout, "default_query": query}
        connect = _anthropic if spec.provider == "anthropic" else _openai
        url = address._replace(query="").geturl()
        self._clients = Clients(lambda **more: connect(spec, url, credentials, options | more))
        self._sdk = self._clients.sdk

    async def post(self, path: str, body: Json) -> Json:
        """The reply's JSON as it came. Raises `ProviderError`."""
        return await self._reply_to(self._send(path, body))

    async def get(self, path: str) -> Json:
        """Raises `ProviderError`."""
        import httpx2

        async def fetch() -> str:
            return str((await self._clients.first.get(path, cast_to=httpx2.Response)).text)

        return await self._reply_to(fetch())

    async def _reply_to(self, request: Awaitable[str]) -> Json:
        try:
            async with asyncio.timeout(self._timeout):  # the SDK's own limit is for each read
                text = await request
        except self._sdk.APIStatusError as error:
            response = error.response
            raise ProviderError.from_body(error.status_code, self._parsed(response.text), response.headers) from None
        except (TimeoutError, self._sdk.APITimeoutError):
            raise ProviderError(None, f"no answer within {self._timeout:g} s") from None
        except (self._sdk.APIConnectionError, ConnectionError) as error:
            import httpx2

            server = self._clients.first.base_url.netloc.decode()
            kind = Unreachable if isinstance(error.__cause__, httpx2.ConnectError) else ProviderError
            raise kind(None, f"no connection to {server}: {error.__cause__ or error}") from None
        return reply_object(self._parsed(text))

    def redacted(self, message: str) -> str:
        return redacted(message, self._secrets)

    async def close(self) -> None:
        for direct in filter(None, self._direct.values()):
            direct.close()
        await self._clients.close()

    async def _send(self, path: str, body: Json) -> str:
        try:
            content = self._encoded(body)
        except PydanticSerializationError:  # half an emoji, from a reply that was cut off
            content = without_half_characters(json.dumps(body, ensure_ascii=False)).encode()
        if direct := self._direct.get(path):
            answer = await direct.post(content)
            if answer.status >= 300:
                raise ProviderError.from_body(answer.status, self._parsed(answer.text), answer.headers)
            return answer.text
        import httpx2

        payload = {"body": json.loads(content)} if self._is_azure else {"content": content}
        with self._clients.lent() as client:
            response = await client.post(path, cast_to=httpx2.Response, **payload)
        self._answers += 1
        if self._answers >= ANSWERS_BEFORE_GOING_DIRECT and path not in self._direct and not self._is_azure:
            self._direct[path] = Direct.like(response)
        return str(response.text)

    def _encoded(self, body: Json) -> bytes:
        """Every request repeats all the tools, so the latest few lists of them are kept as JSON."""
        rest = {key: value for key, value in body.items() if key != "tools"}
        if not rest or not isinstance(tools := body.get("tools"), list):
            return to_json(body)
        if (encoded := next((text for known, text in self._tool_lists if known == tools), None)) is None:
            self._tool_lists.appendleft((tools, encoded := to_json(tools)))
        return b'%s,"tools":%s}' % (to_json(rest)[:-1], encoded)

    def _parsed(self, text: str) -> Any:
        try:
            return parse_json(text)
        except ValueError:
            return self.redacted(" ".join(text.split()))


def reply_object(reply: Any) -> Json:
    """Raises `ProviderError` for an error inside a 200."""
    if not isinstance(reply, dict):
        raise ProviderError.malformed(f"the reply is not a JSON object: {reply!r}")
    if reply.get("error") or reply.get("object") == "error":
        raise ProviderError.from_body(None, reply)
    return reply


def redacted(message: str, secrets: Iterable[str]) -> str:
    """Providers quote the key in their errors. Only this shortens a message, so that no half of a key is left."""
    return mask_provider_error(message, secrets)[:600]


def without_half_characters(text: str) -> str:
    return _LONE_SURROGATE.sub("\ufffd", text)


def _anthropic(spec: ModelSpec, url: str, credentials: Credentials, options: Json) -> tuple[Any, Any]:
    import anthropic

    key = None if credentials.token else credentials.key or _NO_KEY
    return anthropic, anthropic.AsyncAnthropic(
        api_key=key, auth_token=credentials.token, base_url=url, open_telemetry=False, **options
    )


def _openai(spec: ModelSpec, url: str, credentials: Credentials, options: Json) -> tuple[Any, Any]:
    import openai

    client: Any
    if spec.provider == "azure":
        client = openai.AsyncAzureOpenAI(
            azure_endpoint=url,
            api_key=credentials.key,
            azure_ad_token=credentials.token,
            azure_ad_token_provider=credentials.sign_in,
            api_version=options["default_query"].get("api-version")
            or os.environ.get("OPENAI_API_VERSION")
            or AZURE_API_VERSION,
            **options,
        )
    else:
        client = openai.AsyncOpenAI(api_key=credentials.key or _NO_KEY, base_url=url, **options)
    if spec.provider != "openai" or spec.settings.api_key_env is not None:
        # The SDK adds OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS for any server, with no switch.
        # They belong with OPENAI_API_KEY, and the last may hold a key of its own.
        client.organization, client.project, client._custom_headers = None, None, {}
    return openai, client
