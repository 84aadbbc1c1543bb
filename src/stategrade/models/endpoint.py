"""One HTTP request through a provider's own SDK, which is imported only when it is used."""

import asyncio
import json
import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from stategrade.core.files import parse_json
from stategrade.models.conversation import Json
from stategrade.models.failures import Refused
from stategrade.models.spec import ModelSpec

AZURE_API_VERSION = "2025-04-01-preview"
_KEY_LIKE = re.compile(r"\bsk-[\w*.-]{6,}")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class Endpoint:
    def __init__(self, spec: ModelSpec) -> None:
        self._timeout = spec.settings.timeout
        url, token = spec.url(), _bearer_token(spec)
        key = None if token else spec.key()
        self._secrets = [secret for secret in (key, token, urlsplit(url or "").password) if secret]
        # The SDKs' own retries are off: they cannot see an error inside a 200.
        options: dict[str, Any] = {"max_retries": 0, "timeout": self._timeout}
        self._sdk: Any
        self._client: Any
        if spec.provider == "anthropic":
            import anthropic

            self._sdk = anthropic
            self._client = anthropic.AsyncAnthropic(
                api_key=key, auth_token=token, base_url=url, open_telemetry=False, **options
            )
            return
        import openai

        self._sdk = openai
        if spec.provider == "azure":
            version = os.environ.get("OPENAI_API_VERSION") or AZURE_API_VERSION
            self._client = openai.AsyncAzureOpenAI(
                azure_endpoint=str(url), api_key=key, azure_ad_token=token, api_version=version, **options
            )
        else:
            self._client = openai.AsyncOpenAI(api_key=key or "none", base_url=url, **options)

    async def post(self, path: str, body: Json) -> Json:
        """The reply's JSON as it came. Raises `Refused`."""
        try:
            async with asyncio.timeout(self._timeout):  # the SDK's own limit is for each read
                text = await self._send(path, body)
        except self._sdk.APIStatusError as error:
            raise Refused.from_body(error.status_code, _parsed(error.response.text), error.response.headers) from None
        except (TimeoutError, self._sdk.APITimeoutError):
            raise Refused(None, f"no answer within {self._timeout:g} s") from None
        except self._sdk.APIConnectionError as error:
            raise Refused(None, f"no connection to {self._client.base_url.host}: {error.__cause__ or error}") from None
        reply = _parsed(text)
        if not isinstance(reply, dict):
            raise Refused(None, f"the reply is not a JSON object: {text.strip()[:200]!r}")
        if reply.get("error"):
            raise Refused.from_body(None, reply)
        return reply

    def redacted(self, message: str) -> str:
        """Providers quote the key in their errors."""
        for secret in self._secrets:
            message = re.sub(
                rf"(?<!\w){re.escape(secret)}(?!\w)" if len(secret) < 8 else re.escape(secret), "***", message
            )
        return _KEY_LIKE.sub("***", message)[:1000]

    async def close(self) -> None:
        await self._client.close()

    async def _send(self, path: str, body: Json) -> str:
        try:
            return str(await self._client.post(path, body=body, cast_to=str))
        except UnicodeEncodeError:  # half an emoji, from a reply that was cut off
            mended = json.loads(_LONE_SURROGATE.sub("\ufffd", json.dumps(body, ensure_ascii=False)))
            return str(await self._client.post(path, body=mended, cast_to=str))


def _bearer_token(spec: ModelSpec) -> str | None:
    variables = {
        "azure": ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    }
    if spec.provider not in variables or spec.settings.api_key_env:
        return None
    key, token = (os.environ.get(name) for name in variables[spec.provider])
    return None if key else token or None


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return parse_json(text)
    return text.strip()[:500]
