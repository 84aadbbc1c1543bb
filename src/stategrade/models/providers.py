"""Declare the providers that a model's name can start with. To add one, add an entry to `PROVIDERS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from stategrade.models.clients import (
    Client,
    Endpoint,
    make_anthropic_client,
    make_azure_client,
    make_compatible_client,
    make_openai_client,
)
from stategrade.models.formats.dialect import Dialect
from stategrade.models.sign_in import SignIn, use_azure_identity

Api = Literal["chat", "responses", "messages"]

COMPATIBLE_DIALECT = Dialect(max_tokens_field="max_tokens")
_AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """This holds all that differs between providers. The defaults fit a server that offers chat completions."""

    api: Api = "chat"
    dialect: Callable[[str], Dialect] = lambda model: COMPATIBLE_DIALECT
    make_client: Callable[[Endpoint], Client] = make_compatible_client

    # The address
    url_variable: str
    default_url: str | None = None
    complete_url: Callable[[str], str] = lambda url: url  # for a variable that may hold less than a URL
    route_pattern: str = r"/(chat/completions|responses)$"  # cut from the URL, since people paste a request's whole URL
    base_path: str = ""  # added to the URL after that
    names_any_server: bool = False  # with a `base_url`, the provider's name stands for any compatible server

    # The credentials, in the order in which they are tried
    key_variable: str | None = None
    token_variable: str | None = None  # for a bearer token
    sign_in: Callable[[], SignIn] | None = None
    sign_in_command: str = ""  # what a user runs to sign in

    # For the early check
    models_path: str = "/models"
    lists_every_model: bool = True


def _openrouter_dialect(model: str) -> Dialect:
    return Dialect(max_tokens_field="max_tokens", automatic_caching=model.lstrip("~").startswith("anthropic/"))


def _complete_ollama_host(host: str) -> str:
    if "://" in host:
        return host
    return f"http://{host}" if urlsplit(f"//{host}").port else f"http://{host}:11434"


PROVIDERS = {
    "openai": Provider(
        api="responses",
        dialect=lambda model: Dialect(send_cache_key=True),
        make_client=make_openai_client,
        url_variable="OPENAI_BASE_URL",
        default_url="https://api.openai.com/v1",
        names_any_server=True,
        key_variable="OPENAI_API_KEY",
    ),
    "anthropic": Provider(
        api="messages",
        dialect=lambda model: Dialect(escape_argument_names=True),
        make_client=make_anthropic_client,
        url_variable="ANTHROPIC_BASE_URL",
        default_url="https://api.anthropic.com",
        route_pattern=r"/v1(/messages)?$",
        key_variable="ANTHROPIC_API_KEY",
        token_variable="ANTHROPIC_AUTH_TOKEN",
        models_path="/v1/models",
    ),
    "azure": Provider(
        dialect=lambda model: Dialect(),
        make_client=make_azure_client,
        url_variable="AZURE_OPENAI_ENDPOINT",
        route_pattern=r"/openai(/(v1|deployments|responses)\b.*)?$",
        key_variable="AZURE_OPENAI_API_KEY",
        token_variable="AZURE_OPENAI_AD_TOKEN",
        sign_in=lambda: use_azure_identity("DefaultAzureCredential", _AZURE_SCOPE, {}),
        sign_in_command="az login",
        lists_every_model=False,  # it lists no deployments
    ),
    "openrouter": Provider(
        dialect=_openrouter_dialect,
        url_variable="OPENROUTER_BASE_URL",
        default_url="https://openrouter.ai/api/v1",
        key_variable="OPENROUTER_API_KEY",
    ),
    "ollama": Provider(
        url_variable="OLLAMA_HOST",
        default_url="http://127.0.0.1:11434/v1",
        complete_url=_complete_ollama_host,
        route_pattern=r"/v1(/chat/completions)?$",
        base_path="/v1",
    ),
}
