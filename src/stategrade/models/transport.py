"""Send one request to a model's server, and return the JSON of its reply."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic_core import PydanticSerializationError, to_json

from stategrade.core.errors import BadInput
from stategrade.core.io.text import parse_json
from stategrade.core.secrets import mask_provider_error
from stategrade.models.clients import Client, Endpoint
from stategrade.models.conversation import Json
from stategrade.models.errors import ProviderError, Unreachable
from stategrade.models.sign_in import SignInFailed

if TYPE_CHECKING:
    import httpx2

REQUESTS_PER_CLIENT = 16
_LONGEST_ERROR = 600  # characters
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_PUBLIC_HEADERS = ("anthropic-version", "anthropic-beta", "content-type", "user-agent", "x-goog-user-project")


class Transport(Protocol):
    """A transport carries a model's requests to whatever answers them."""

    async def post(self, path: str, body: Json) -> Json:
        """Return the reply's JSON as it came, or raise `ProviderError`."""

    def redact(self, message: str) -> str:
        """Return an error message without the credentials, and short enough to show."""

    async def close(self) -> None: ...


class HttpTransport:
    """This is the transport to every provider. It does not retry, except once with a renewed token."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._server = urlsplit(endpoint.url).netloc.rpartition("@")[2]
        self._secrets = find_secrets(endpoint)
        self._clients = _ClientPool(endpoint)
        self._has_sent = False
        self._encoded_tools: deque[tuple[list[Json], bytes]] = deque(maxlen=8)

    async def post(self, path: str, body: Json) -> Json:
        try:
            content = self._encode(body)
        except PydanticSerializationError:  # a reply that was cut off may end in half an emoji
            content = replace_lone_surrogates(json.dumps(body, ensure_ascii=False)).encode()
        return await self._request(path, content)

    async def get(self, path: str) -> Json:
        return await self._request(path, None)

    def redact(self, message: str) -> str:
        sign_in = self.endpoint.sign_in
        return redact(message, [*self._secrets, *(sign_in.issued if sign_in else ())])

    async def close(self) -> None:
        await self._clients.close()

    async def _request(self, path: str, content: bytes | None) -> Json:
        token = await self._get_token()
        response = await self._send(path, content, token)
        if response.status_code == 401 and token is not None:
            response = await self._send(path, content, await self._get_token(refused=token))
        try:
            reply: Any = parse_json(response.text)
        except ValueError:
            reply = self.redact(" ".join(response.text.split()))
        if not response.is_success:
            raise ProviderError.from_body(response.status_code, reply, response.headers)
        if not isinstance(reply, dict):
            raise ProviderError.malformed(f"the reply is not a JSON object: {reply!r}")
        if reply.get("error") or reply.get("object") == "error":  # an error inside a 200
            raise ProviderError.from_body(None, reply)
        return reply

    async def _send(self, path: str, content: bytes | None, token: str | None) -> "httpx2.Response":
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            async with asyncio.timeout(self.endpoint.timeout):  # a client's own timeout is for each read
                with self._clients.borrow() as client:
                    response = await client.request(path, content, headers)
        except TimeoutError:
            raise ProviderError(None, f"no answer within {self.endpoint.timeout:g} s") from None
        except SignInFailed as failure:
            raise self._explain_failed_sign_in(failure, worked_before=self._has_sent) from None
        except ConnectionError as error:
            kind = Unreachable if isinstance(error, ConnectionRefusedError) else ProviderError
            raise kind(None, f"no connection to {self._server}: {error}") from None
        self._has_sent = True
        return response

    async def _get_token(self, refused: str | None = None) -> str | None:
        """Return the token of the endpoint's sign-in, or None if it has no sign-in."""
        sign_in = self.endpoint.sign_in
        if sign_in is None:
            return None
        try:
            return await sign_in.get_token(refused)
        except SignInFailed as failure:
            raise self._explain_failed_sign_in(failure, worked_before=bool(sign_in.issued)) from None

    def _explain_failed_sign_in(self, failure: SignInFailed, *, worked_before: bool) -> Exception:
        if worked_before:
            return ProviderError(None, str(failure))  # it may work again
        advice = f"; {self.endpoint.sign_in_advice}" if self.endpoint.sign_in_advice else ""
        return BadInput(f"signing in to {self._server} failed{advice}: {self.redact(str(failure))}")

    def _encode(self, body: Json) -> bytes:
        """Encode a request. Every request repeats all the tools, so the last few lists of tools are kept encoded."""
        tools = body.get("tools")
        rest = {key: value for key, value in body.items() if key != "tools"}
        if not rest or not isinstance(tools, list):
            return to_json(body)
        encoded = next((text for known, text in self._encoded_tools if known == tools), None)
        if encoded is None:
            encoded = to_json(tools)
            self._encoded_tools.appendleft((tools, encoded))
        return b'%s,"tools":%s}' % (to_json(rest)[:-1], encoded)


class _ClientPool:
    """This spreads requests over several clients, because a client scans all its connections at each request."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._clients: list[Client] = []
        self._free_slots: list[Client] = []
        self._add_client()

    @contextmanager
    def borrow(self) -> Iterator[Client]:
        if not self._free_slots:
            self._add_client()
        client = self._free_slots.pop()
        try:
            yield client
        finally:
            self._free_slots.append(client)

    async def close(self) -> None:
        for client in self._clients:
            await client.close()

    def _add_client(self) -> None:
        client = self._endpoint.make_client(self._endpoint)
        self._clients.append(client)
        self._free_slots += [client] * REQUESTS_PER_CLIENT


def find_secrets(endpoint: Endpoint) -> list[str]:
    """Return the endpoint's credentials, and every part of its URL and headers that may be one."""
    address = urlsplit(endpoint.url)
    in_query = [value for name, value in parse_qsl(address.query) if name != "api-version"]
    # The last word is the secret, as in "Bearer KEY".
    in_headers = [value.rpartition(" ")[2] for name, value in endpoint.headers.items() if name not in _PUBLIC_HEADERS]
    candidates = [endpoint.key, endpoint.token, unquote(address.password or ""), *in_query, *in_headers]
    return [secret for secret in candidates if secret]


def redact(message: str, secrets: Iterable[str]) -> str:
    """Mask the keys that a provider quotes in an error, and then shorten the message.

    Nothing may shorten a message before this, because half of a key would not be recognised.
    """
    return mask_provider_error(message, secrets)[:_LONGEST_ERROR]


def replace_lone_surrogates(text: str) -> str:
    """Replace each unpaired Unicode surrogate, which UTF-8 cannot encode, with U+FFFD."""
    return _LONE_SURROGATE.sub("\ufffd", text)
