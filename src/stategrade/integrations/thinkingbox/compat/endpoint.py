"""Requests to the very URL that a config names, which no provider's SDK would leave as it is."""

import asyncio
import json
import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx2

from stategrade.core.errors import BadInput
from stategrade.core.io.text import parse_json
from stategrade.core.secrets import remember_key
from stategrade.integrations.thinkingbox.compat.config import AnthropicModel, ApiKey, HttpModel
from stategrade.integrations.thinkingbox.compat.sign_in import SignIn, SignInFailed
from stategrade.models.conversation import Json
from stategrade.models.failures import ProviderError
from stategrade.models.transport import redacted, reply_object, without_half_characters

ANTHROPIC_VERSION = "2023-06-01"
_PUBLIC_HEADERS = ("anthropic-version", "anthropic-beta", "content-type", "user-agent")


class ConfiguredEndpoint:
    sends_a_key = True  # as far as advice goes: the config is the one place to name it

    def __init__(self, config: HttpModel) -> None:
        self._config, self._timeout = config, config.timeout
        self._headers = {name.lower(): value for name, value in (config.headers or {}).items()}
        self._sign_in: SignIn | None = None
        self._client: httpx2.AsyncClient | None = None
        self._has_signed_in = False
        address = urlsplit(config.url)
        self._server = address.netloc.rpartition("@")[2]
        self._secrets = [unquote(address.password or "")]
        self._secrets += [value for name, value in parse_qsl(address.query) if name != "api-version"]
        self._secrets += [
            value.rpartition(" ")[2] for name, value in self._headers.items() if name not in _PUBLIC_HEADERS
        ]
        self._secrets += [config.credential.api_key] if isinstance(config.credential, ApiKey) else []
        for secret in self._secrets:
            remember_key(secret)
        self._headers.setdefault("content-type", "application/json")
        if isinstance(config, AnthropicModel):
            self._headers.setdefault("anthropic-version", ANTHROPIC_VERSION)

    def prepare(self) -> httpx2.AsyncClient:
        """Raises `BadInput` for what the config names and this machine lacks. Nothing is sent."""
        if self._client is None:
            config = self._config
            if config.endpoint_url is None and not re.fullmatch(r"[\w-]+", getattr(config, "account_name", "")):
                raise BadInput("account_name is not the name of an Azure OpenAI resource")
            self._sign_in = SignIn(config.credential) if config.credential else None
            unlimited = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=4)
            self._client = httpx2.AsyncClient(verify=_certificates(config), timeout=None, limits=unlimited)
        return self._client

    async def post(self, path: str, body: Json) -> Json:
        """The reply's JSON as it came. Raises `ProviderError`. The URL is whole, so `path` is not added to it."""
        content = without_half_characters(json.dumps(body, ensure_ascii=False)).encode()
        self.prepare()
        token = await self._token()
        answer = await self._send(content, token)
        if answer.status_code == 401 and self._sign_in and self._sign_in.can_renew:
            answer = await self._send(content, await self._token(refused=token))
        if not answer.is_success:
            raise ProviderError.from_body(answer.status_code, self._parsed(answer.text), answer.headers)
        return reply_object(self._parsed(answer.text))

    def redacted(self, message: str) -> str:
        return redacted(message, [*filter(None, [*self._secrets, *(self._sign_in.issued if self._sign_in else ())])])

    async def close(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    async def _token(self, refused: str | None = None) -> str | None:
        if self._sign_in is None:
            return None
        try:
            token = await self._sign_in.token(refused)
        except SignInFailed as failure:
            if self._has_signed_in:
                raise ProviderError(None, str(failure)) from None  # it worked before, so it may work again
            raise BadInput(f"signing in to {self._server} failed: {self.redacted(str(failure))}") from None
        self._has_signed_in = True
        return token

    async def _send(self, content: bytes, token: str | None) -> httpx2.Response:
        headers = self._headers | ({"authorization": f"Bearer {token}"} if token else {})
        try:
            async with asyncio.timeout(self._timeout):
                return await self.prepare().post(self._config.url, content=content, headers=headers)
        except TimeoutError:
            raise ProviderError(None, f"no answer within {self._timeout:g} s") from None
        except (httpx2.HTTPError, ssl.SSLError) as error:
            raise ProviderError(
                None, f"no connection to {self._server}: {str(error) or type(error).__name__}"
            ) from None

    def _parsed(self, text: str) -> Any:
        try:
            return parse_json(text)
        except ValueError:
            return self.redacted(re.sub(r"\s+", " ", text).strip())


def _certificates(config: HttpModel) -> ssl.SSLContext | bool:
    if config.trust_ca_path is None and config.client_certificate is None:
        return True
    context, key = ssl.create_default_context(), "trust_ca_path"
    try:
        if config.trust_ca_path is not None:
            trusted = Path(config.trust_ca_path).expanduser()
            context.load_verify_locations(*((None, trusted) if trusted.is_dir() else (trusted, None)))
        if config.client_certificate is not None:
            key = "client_certificate"
            context.load_cert_chain(Path(config.client_certificate).expanduser())
    except OSError as error:
        raise BadInput(f"{key}: {getattr(config, key)} cannot be used: {error.strerror}") from None
    return context
