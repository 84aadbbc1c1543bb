"""Which model plays a role, where it is served, and with what settings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from stategrade.core.errors import BadInput, unknown

Api = Literal["chat", "responses", "messages"]


@dataclass(frozen=True, slots=True)
class Provider:
    api: Api
    key_variable: str | None
    url_variable: str
    default_url: str | None = None  # None leaves it to the SDK


PROVIDERS = {
    "openai": Provider("responses", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": Provider("messages", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "azure": Provider("chat", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    "openrouter": Provider("chat", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL", "https://openrouter.ai/api/v1"),
    "ollama": Provider("chat", None, "OLLAMA_HOST", "http://127.0.0.1:11434/v1"),
}


class Settings(BaseModel):
    """One role's settings, as `--set ROLE.KEY=VALUE` gives them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    base_url: str | None = None
    api: Literal["chat", "responses"] | None = None
    api_key_env: str | None = None
    timeout: float = Field(600, gt=0)
    retries: int = Field(5, ge=0)
    prompt: str | None = None
    max_turns: int | None = Field(None, gt=0)
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = Field(None, gt=0)
    reasoning_effort: str | None = None
    seed: int | None = None
    extra: dict[str, Any] = {}


# These change how a model is reached and not what it answers, so a run may resume with others.
CONNECTION_SETTINGS = frozenset({"base_url", "api_key_env", "timeout", "retries"})


@dataclass(frozen=True)
class ModelSpec:
    provider: str
    model: str
    settings: Settings

    @classmethod
    def parse(cls, name: str, settings: Settings) -> "ModelSpec":
        provider, _, model = name.partition("/")
        if not model:
            raise BadInput(f"{name!r} is not a model; name one as PROVIDER/MODEL, such as openai/{name}")
        if provider not in PROVIDERS:
            raise BadInput(f"{name}: {unknown('provider', provider, PROVIDERS)}")
        if provider == "anthropic" and settings.api:
            raise BadInput(f"{name}: `api` chooses between OpenAI's two interfaces, and Anthropic has neither")
        return cls(provider, model, settings)

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def is_compatible_server(self) -> bool:
        """Whether this is somebody else's server that speaks OpenAI's protocol."""
        return self.provider in ("openrouter", "ollama") or (self.provider == "openai" and bool(self.settings.base_url))

    @property
    def api(self) -> Api:
        return self.settings.api or ("chat" if self.is_compatible_server else PROVIDERS[self.provider].api)

    def url(self, environment: Mapping[str, str] = os.environ) -> str | None:
        provider = PROVIDERS[self.provider]
        url = self.settings.base_url or environment.get(provider.url_variable) or provider.default_url
        if url is None:
            if self.provider == "azure":
                raise BadInput(f"{self.name} needs an endpoint; set {provider.url_variable}")
            return None
        try:
            if self.provider == "ollama":  # OLLAMA_HOST may be a bare host
                url = url if "://" in url else f"http://{url}" + ("" if urlsplit(f"//{url}").port else ":11434")
                url = url.rstrip("/").removesuffix("/v1") + "/v1"
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return url
        except ValueError:
            pass
        raise BadInput(f"{self.name}: its address must be a URL that starts with http:// or https://")

    def key(self, environment: Mapping[str, str] = os.environ) -> str | None:
        """None for a server of the user's own that has been given no key."""
        variable = self.settings.api_key_env or PROVIDERS[self.provider].key_variable
        if key := environment.get(variable or "", "").strip():
            if not (key.isascii() and key.isprintable()):
                raise BadInput(f"{self.name}: its key holds characters that no key has")
            return key
        if self.settings.api_key_env:
            # Not named, in case what was given is the key itself.
            raise BadInput(f"{self.name} needs a key, and the variable that `api_key_env` names is not set")
        if variable and not (self.provider == "openai" and self.url(environment)):
            raise BadInput(f"{self.name} needs a key; set {variable}")
        return None


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
