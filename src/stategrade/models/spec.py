"""Describe which model plays a role, where it is served, and with what settings."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.secrets import read_key
from stategrade.models.clients import Endpoint
from stategrade.models.families import Family, find_family
from stategrade.models.formats.dialect import Dialect
from stategrade.models.providers import PROVIDERS, Api, Provider, choose_compatible_dialect


class Settings(BaseModel):
    """These are one role's settings, as `--set ROLE.KEY=VALUE` gives them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    base_url: str | None = None
    api: Literal["chat", "responses"] | None = None
    api_key_env: str | None = None  # empty if the role has its own `base_url` and names no key
    timeout: float = Field(default=600, gt=0)
    retries: int = Field(default=5, ge=0)
    prompt: str | None = None
    max_turns: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, ge=0, le=1)
    max_tokens: int | None = Field(default=None, gt=0)
    reasoning_effort: str | None = None
    parallel_tool_calls: bool | None = None
    seed: int | None = None
    extra: dict[str, Any] = {}  # further fields of the request; None removes a field

    @field_validator("temperature", "top_p", "max_tokens", "reasoning_effort", "parallel_tool_calls", mode="before")
    @classmethod
    def _read_default(cls, value: object) -> object:
        """Read `default` as the provider's default, which then replaces the suite's and the role's."""
        return None if value == "default" else value


# These change how a model is reached and not what it answers, so a run may resume with other values.
CONNECTION_SETTINGS = frozenset({"base_url", "api_key_env", "timeout", "retries"})


@dataclass(frozen=True)
class ModelSpec:
    """This is a provider's model together with one role's settings."""

    provider: str
    model: str
    settings: Settings
    suite_defaults: frozenset[str] = field(default=frozenset(), kw_only=True)  # the settings that the suite chose

    @classmethod
    def parse(cls, name: str, settings: Settings) -> "ModelSpec":
        """Read a name of the form PROVIDER/MODEL, and refuse the settings that its API cannot take."""
        provider, _, model = name.partition("/")
        if not model:
            raise BadInput(f"{name!r} is not a model; name one as PROVIDER/MODEL, such as openai/{name}")
        if provider not in PROVIDERS:
            raise BadInput(f"{name}: {describe_unknown('provider', provider, PROVIDERS)}")
        spec = cls(provider, model, settings)
        if spec.host.api not in ("chat", "responses") and settings.api:
            raise BadInput(f"{name}: `api` chooses between OpenAI's two APIs, and {provider} has neither; remove it")
        if settings.parallel_tool_calls is not None and not spec.dialect.takes_parallel_tool_calls:
            raise BadInput(f"{name}: its API has no switch for `parallel_tool_calls`; remove it")
        if settings.seed is not None and spec.api != "chat":
            raise BadInput(f"{name}: only chat completions take a `seed`, and this model is reached through {spec.api}")
        return spec

    def with_suite_defaults(self, defaults: Settings) -> "ModelSpec":
        """Fill in a suite's settings where the user gave none, except those that the model is known to refuse."""
        given = self.settings.model_fields_set | self.settings.extra.keys()
        values = defaults.model_dump(exclude_unset=True, exclude=given)
        if not self.family.takes_effort or "reasoning" in given:
            values.pop("reasoning_effort", None)
        if not self.dialect.takes_parallel_tool_calls:
            values.pop("parallel_tool_calls", None)
        if "top_p" in given and self.family.maker == "anthropic":  # Claude refuses the two together
            values.pop("temperature", None)
        return replace(self, settings=self.settings.model_copy(update=values), suite_defaults=frozenset(values))

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def family(self) -> Family:
        return find_family(self.model)

    @property
    def host(self) -> Provider:
        provider = PROVIDERS[self.provider]
        return provider.for_claude if provider.for_claude and self.family.maker == "anthropic" else provider

    @property
    def api(self) -> Api:
        if self.settings.api or self._is_on_other_server:
            return self.settings.api or "chat"
        # Since GPT-5.4, chat completions refuse tools together with reasoning.
        reasons = (self.settings.reasoning_effort or self.family.default_effort) != "none"
        if self.provider == "azure" and self.family.is_gpt_since(5, 4) and reasons and self.may_use_responses:
            return "responses"
        return self.host.api

    @property
    def may_use_responses(self) -> bool:
        """Return whether the model may leave chat completions for the Responses API, if it turns out to need that."""
        return self.provider in ("openai", "azure") and self.settings.api is None and self.settings.seed is None

    @property
    def dialect(self) -> Dialect:
        dialect = (choose_compatible_dialect if self._is_on_other_server else self.host.dialect)(self.model)
        if self.is_ollama:
            dialect = replace(dialect, schema_form="ollama")
        return replace(dialect, parallel_tool_calls=self.settings.parallel_tool_calls)

    @property
    def is_ollama(self) -> bool:
        """Return whether the provider's name or the server's port says that this is Ollama."""
        return self.provider == "ollama" or re.search(r":11434(/|$)", self.settings.base_url or "") is not None

    @property
    def _is_on_other_server(self) -> bool:
        return self.host.names_any_server and bool(self.settings.base_url)

    @property
    def may_be_self_hosted(self) -> bool:
        """Return whether the server may be the user's own, such as Ollama or llama.cpp, and not a provider's."""
        is_elsewhere = self.provider in ("openai", "anthropic") and self.url() != self.host.default_url
        return self.host.is_local or is_elsewhere

    def url(self, environment: Mapping[str, str] = os.environ) -> str:
        """Return the base URL: the role's own, else the one in the provider's variable, else the default."""
        provider = self.host
        given = (self.settings.base_url or "", *(environment.get(name, "") for name in provider.url_variables))
        url = next(filter(None, map(str.strip, given)), provider.default_url)
        if url is None and provider.find_url:
            with self._naming_the_model():
                url = provider.find_url(environment)
        if url is None:
            raise BadInput(f"{self.name} needs an endpoint; set {provider.url_variables[0]}")
        with suppress(ValueError):
            if is_http_url(url := provider.complete_url(url)):
                parts = urlsplit(url)
                path = re.sub(provider.route_pattern, "", parts.path.rstrip("/"))
                return parts._replace(path=path + provider.base_path).geturl()
        raise BadInput(f"{self.name}: its address must be a URL that starts with http:// or https://")

    def find_endpoint(self) -> Endpoint:
        """Read the address and the credentials from the settings and the environment. Nothing is sent."""
        endpoint = Endpoint(
            make_client=self.host.make_client,
            url=self.url(),
            timeout=self.settings.timeout,
            has_own_key=self.settings.api_key_env is not None,
            **self._find_credentials(),
        )
        with self._naming_the_model():
            return self.host.connect(endpoint) if self.host.connect else endpoint

    @contextmanager
    def _naming_the_model(self) -> Iterator[None]:
        try:
            yield
        except BadInput as problem:
            raise BadInput(f"{self.name}: {problem}") from None

    def _find_credentials(self) -> dict[str, Any]:
        """Return the fields of the `Endpoint` that authenticate. A server of the user's own may need none."""
        provider, own_variable = self.host, self.settings.api_key_env
        if own_variable == "" and provider.names_any_server:
            return {}  # the provider's usual key may be meant for another role's server
        usual_variables = [name for name in (*provider.key_variables, provider.token_variable) if name]
        for variable in [own_variable] if own_variable else usual_variables:
            if secret := read_key(variable):
                if not (secret.isascii() and secret.isprintable()):
                    raise BadInput(f"{self.name}: its key contains characters that cannot be sent in a header")
                return {"token" if variable == provider.token_variable else "key": secret}
        if own_variable:
            # The name is not quoted, because the user may have given the key itself.
            raise BadInput(f"{self.name} needs a key, and the variable that `api_key_env` names is not set")
        if provider.sign_in:
            advice = f"set {' or '.join(usual_variables)}, or run `{provider.sign_in_command}`"
            try:
                return {"sign_in": provider.sign_in(), "sign_in_advice": advice}
            except BadInput as problem:
                raise BadInput(f"{self.name} needs a key; {advice} ({problem})") from None
        if usual_variables and self.url() == provider.default_url:
            raise BadInput(f"{self.name} needs a key; set {' or '.join(provider.key_variables)}")
        return {}


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False


def strip_credentials(url: str) -> str:
    """Return a URL without its user, password and query, so that it can be shown and stored."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
