"""Declare the providers that a model's name can start with. To add one, add an entry to `PROVIDERS`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import quote, urlsplit

from stategrade.models.clients import (
    Client,
    Endpoint,
    PlainClient,
    make_anthropic_client,
    make_azure_client,
    make_compatible_client,
    make_openai_client,
)
from stategrade.models.clouds import connect_to_bedrock, connect_to_vertex, find_bedrock_url, find_vertex_url
from stategrade.models.families import find_family
from stategrade.models.formats.dialect import Dialect
from stategrade.models.sign_in import SignIn, use_azure_identity

Api = Literal["chat", "responses", "messages", "converse"]

OLLAMA_FINGERPRINT = "fp_ollama"  # the `system_fingerprint` of its chat completions
_AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"


def choose_compatible_dialect(model: str) -> Dialect:
    """Choose the dialect for any server of chat completions. A gateway passes on the rules of a model's maker."""
    maker = find_family(model).maker
    if maker == "google":
        return _GEMINI_DIALECT
    return Dialect(max_tokens_field="max_tokens", escape_argument_names=maker == "anthropic")


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """This holds all that differs between providers. The defaults fit a server that offers chat completions."""

    api: Api = "chat"
    dialect: Callable[[str], Dialect] = choose_compatible_dialect
    make_client: Callable[[Endpoint], Client] = make_compatible_client
    for_claude: "Provider | None" = None  # for a cloud that serves Claude through Anthropic's own API
    price_list: str | None = None  # the provider's id in genai-prices, if that is not its name here

    # The address
    url_variables: tuple[str, ...]  # the first one that is set counts
    default_url: str | None = None
    find_url: Callable[[Mapping[str, str]], str] | None = None  # for a default that depends on a region
    complete_url: Callable[[str], str] = lambda url: url  # for a variable that may hold less than a URL
    route_pattern: str = r"/(chat/completions|responses)$"  # cut from the URL, since people paste a request's whole URL
    base_path: str = ""  # added to the URL after that
    names_any_server: bool = False  # with a `base_url`, the provider's name stands for any compatible server
    is_local: bool = False

    # The credentials, in the order in which they are tried
    key_variables: tuple[str, ...] = ()
    token_variable: str | None = None  # for a bearer token
    sign_in: Callable[[], SignIn] | None = None
    sign_in_command: str = ""  # what a user runs to sign in
    connect: Callable[[Endpoint], Endpoint] | None = None  # completes the endpoint from a cloud's own configuration

    # For the early check
    models_path: str | None = "/models"
    lists_every_model: bool = True


_GEMINI_DIALECT = Dialect(
    schema_form="gemini",
    max_tokens_field="max_tokens",
    join_system_messages=True,
    takes_parallel_tool_calls=False,
    # Gemini refuses a call without a signature. This is its stand-in for calls that it did not make.
    foreign_call_fields={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
)


def _openai_dialect(model: str) -> Dialect:
    return Dialect(send_cache_key=True, mark_shared_prefix=find_family(model).is_gpt_since(5, 6))


def _openrouter_dialect(model: str) -> Dialect:
    return replace(choose_compatible_dialect(model), automatic_caching=model.lstrip("~").startswith("anthropic/"))


def _bedrock_dialect(model: str) -> Dialect:
    # An inference profile's name may hide Claude.
    return Dialect(
        path=f"/model/{quote(model, safe=':')}/converse", escape_argument_names=True, takes_parallel_tool_calls=False
    )


def _bedrock_claude_dialect(model: str) -> Dialect:
    fields = {"model": None, "anthropic_version": "bedrock-2023-05-31"}
    return Dialect(path=f"/model/{quote(model, safe=':')}/invoke", request_fields=fields, escape_argument_names=True)


def _vertex_dialect(model: str) -> Dialect:
    fields = {"model": model if "/" in model else f"google/{model}"}
    return replace(choose_compatible_dialect(model), path="/endpoints/openapi/chat/completions", request_fields=fields)


def _vertex_claude_dialect(model: str) -> Dialect:
    path = f"/publishers/anthropic/models/{quote(model.rpartition('/')[2], safe='@')}:rawPredict"
    fields = {"model": None, "anthropic_version": "vertex-2023-10-16"}
    return Dialect(path=path, request_fields=fields, escape_argument_names=True)


def _complete_ollama_host(host: str) -> str:
    if "://" in host:
        return host
    return f"http://{host}" if urlsplit(f"//{host}").port else f"http://{host}:11434"


def _complete_gemini_url(url: str) -> str:
    """Add the path of the compatible API to a host, which is what Google's own variable holds."""
    parts = urlsplit(url)
    if re.search(r"/(openai|v1)(/|$)", parts.path):
        return url
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/v1beta") + "/v1beta/openai").geturl()


def _with_claude(provider: Provider, dialect: Callable[[str], Dialect], url_variable: str) -> Provider:
    variables = (url_variable, *provider.url_variables)
    return replace(provider, for_claude=replace(provider, api="messages", dialect=dialect, url_variables=variables))


_BEDROCK = Provider(
    api="converse",
    dialect=_bedrock_dialect,
    make_client=PlainClient,
    price_list="aws",
    url_variables=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
    find_url=find_bedrock_url,
    route_pattern=r"/model/.*/(converse|invoke)$",
    token_variable="AWS_BEARER_TOKEN_BEDROCK",
    connect=connect_to_bedrock,
    models_path=None,
)
_VERTEX = Provider(
    dialect=_vertex_dialect,
    make_client=PlainClient,
    price_list="google",
    url_variables=("GOOGLE_VERTEX_BASE_URL",),
    find_url=find_vertex_url,
    route_pattern=r"/v1(beta1)?$|/(endpoints/openapi|publishers/)\b.*$",
    connect=connect_to_vertex,
    models_path=None,
)

PROVIDERS = {
    "openai": Provider(
        api="responses",
        dialect=_openai_dialect,
        make_client=make_openai_client,
        url_variables=("OPENAI_BASE_URL",),
        default_url="https://api.openai.com/v1",
        names_any_server=True,
        key_variables=("OPENAI_API_KEY",),
    ),
    "anthropic": Provider(
        api="messages",
        dialect=lambda model: Dialect(escape_argument_names=True),
        make_client=make_anthropic_client,
        url_variables=("ANTHROPIC_BASE_URL",),
        default_url="https://api.anthropic.com",
        route_pattern=r"/v1(/messages)?$",
        key_variables=("ANTHROPIC_API_KEY",),
        token_variable="ANTHROPIC_AUTH_TOKEN",
        models_path="/v1/models",
    ),
    "azure": Provider(
        dialect=lambda model: replace(_openai_dialect(model), send_cache_key=False),
        make_client=make_azure_client,
        url_variables=("AZURE_OPENAI_ENDPOINT",),
        route_pattern=r"/openai(/(v1|deployments|responses)\b.*)?$",
        key_variables=("AZURE_OPENAI_API_KEY",),
        token_variable="AZURE_OPENAI_AD_TOKEN",
        sign_in=lambda: use_azure_identity("DefaultAzureCredential", _AZURE_SCOPE, {}),
        sign_in_command="az login",
        lists_every_model=False,  # it lists no deployments
    ),
    "gemini": Provider(
        dialect=lambda model: _GEMINI_DIALECT,
        price_list="google",
        url_variables=("GOOGLE_GEMINI_BASE_URL",),
        default_url="https://generativelanguage.googleapis.com/v1beta/openai",
        complete_url=_complete_gemini_url,
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),  # in the order of Google's own SDK
    ),
    "bedrock": _with_claude(_BEDROCK, _bedrock_claude_dialect, "ANTHROPIC_BEDROCK_BASE_URL"),
    "vertex": _with_claude(_VERTEX, _vertex_claude_dialect, "ANTHROPIC_VERTEX_BASE_URL"),
    "openrouter": Provider(
        dialect=_openrouter_dialect,
        url_variables=("OPENROUTER_BASE_URL",),
        default_url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
    ),
    "ollama": Provider(
        dialect=lambda model: Dialect(max_tokens_field="max_tokens", takes_parallel_tool_calls=False),
        url_variables=("OLLAMA_HOST",),
        default_url="http://127.0.0.1:11434/v1",
        complete_url=_complete_ollama_host,
        route_pattern=r"/v1(/chat/completions)?$",
        base_path="/v1",
        is_local=True,
    ),
}
