"""Which model plays a role, where it is served, and with what settings."""

import os
import re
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
    default_url: str | None = None
    token_variable: str | None = None  # a bearer token, for when there is no key


PROVIDERS = {
    "openai": Provider("responses", "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "anthropic": Provider(
        "messages", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "ANTHROPIC_AUTH_TOKEN"
    ),
    "azure": Provider("chat", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", None, "AZURE_OPENAI_AD_TOKEN"),
    "openrouter": Provider("chat", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL", "https://openrouter.ai/api/v1"),
    "ollama": Provider("chat", None, "OLLAMA_HOST", "http://127.0.0.1:11434/v1"),
}

# People paste a request's whole URL.
_ROUTE = r"/(chat/completions|responses)$"
_ADDED_BY_THE_SDK = {
    "anthropic": r"/v1(/messages)?$",
    "azure": r"/openai(/(v1|deployments|responses)\b.*)?$",
    "ollama": r"/v1(/chat/completions)?$",
}


class Settings(BaseModel):
    """One role's settings, as `--set ROLE.KEY=VALUE` gives them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    base_url: str | None = None
    api: Literal["chat", "responses"] | None = None
    api_key_env: str | None = None  # empty for a role with its own address and no key named for it
    timeout: float = Field(default=600, gt=0)
    retries: int = Field(default=5, ge=0)
    prompt: str | None = None
    max_turns: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, ge=0, le=1)
    max_tokens: int | None = Field(default=None, gt=0)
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
        spec = cls(provider, model, settings)
        if settings.seed is not None and spec.api != "chat":
            raise BadInput(f"{name}: only chat completions take a `seed`, and this model is reached through {spec.api}")
        return spec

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

    def url(self, environment: Mapping[str, str] = os.environ) -> str:
        provider = PROVIDERS[self.provider]
        url = (self.settings.base_url or environment.get(provider.url_variable, "")).strip() or provider.default_url
        if url is None:
            raise BadInput(f"{self.name} needs an endpoint; set {provider.url_variable}")
        try:
            if self.provider == "ollama":  # OLLAMA_HOST may be a bare host
                url = url if "://" in url else f"http://{url}" + ("" if urlsplit(f"//{url}").port else ":11434")
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
                path = re.sub(_ADDED_BY_THE_SDK.get(self.provider, _ROUTE), "", parts.path.rstrip("/"))
                return parts._replace(path=path + "/v1" * (self.provider == "ollama")).geturl()
        except ValueError:
            pass
        raise BadInput(f"{self.name}: its address must be a URL that starts with http:// or https://")


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
