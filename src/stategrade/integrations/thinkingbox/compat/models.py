"""Open the models of a ThinkingBox config file.

They use stategrade's own transport and request builders, configured to send what ThinkingBox sends.
"""

import re
import ssl
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from stategrade.core.attempt import Role, Usage
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.protocols import ToolSpec
from stategrade.core.secrets import remember_key
from stategrade.integrations.thinkingbox.compat.config import (
    AnthropicModel,
    ApiKey,
    AzureCli,
    AzureIdentity,
    ChatModel,
    Config,
    Credential,
    CustomModel,
    HttpModel,
    ManagedIdentity,
    ModelConfig,
    ResponsesModel,
)
from stategrade.integrations.thinkingbox.compat.custom import SessionConversation, SessionTransport
from stategrade.integrations.thinkingbox.compat.setup import find_secret_arguments
from stategrade.models.clients import ANTHROPIC_VERSION, Endpoint, ExactUrlClient
from stategrade.models.conversation import Conversation, Json, Reply, without_none
from stategrade.models.errors import ProviderError
from stategrade.models.formats.dialect import Dialect
from stategrade.models.model import Model
from stategrade.models.sign_in import SignIn, use_azure_cli, use_azure_identity, use_managed_identity
from stategrade.models.spec import ModelSpec, Settings, strip_credentials
from stategrade.models.transport import HttpTransport, Transport, find_secrets

_MOST_RETRIES = 1000  # for a negative number, which means "for ever" in ThinkingBox


@dataclass(frozen=True, slots=True)
class Exchange:
    """This is one request to a model, with its reply."""

    role: Role
    conversation: Conversation
    reply: Reply


# An attempt sets this to collect its exchanges. All attempts share the models, but each runs in a task of its own.
exchanges: ContextVar[list[Exchange] | None] = ContextVar("exchanges", default=None)


@asynccontextmanager
async def open_models(config: Config, needed: Collection[Role]) -> AsyncIterator[dict[Role, Model]]:
    """Yield the config's model for each role.

    Only the `needed` ones are checked now. The others are checked at their first request, so that a config may hold a
    placeholder for a model that is never asked.
    """
    async with AsyncExitStack() as stack:
        models: dict[Role, Model] = {}
        for role, model_config in config.models.items():
            transport = _make_transport(model_config)
            models[role] = ConfiguredModel(model_config, role, transport)
            stack.push_async_callback(transport.close)
            try:
                if role in needed:
                    transport.open()
            except BadInput as problem:
                raise BadInput(f"the {role}'s model: {problem}") from None
        yield models


class ConfiguredModel(Model):
    """This model retries the errors that its config lists, and records its exchanges."""

    def __init__(self, config: ModelConfig, role: Role, transport: Transport) -> None:
        super().__init__(_make_spec(config), role, transport)
        self._config = config

    def start_conversation(self, system: Sequence[str], tools: Sequence[ToolSpec] = (), *, seed: int) -> Conversation:
        if isinstance(self._config, CustomModel):
            return SessionConversation(self.spec, system, tools, keeps_history=self.role == "agent")
        return super().start_conversation(system, tools, seed=seed)

    async def complete(self, conversation: Conversation, record: Callable[[Usage], None]) -> Reply:
        reply = await super().complete(conversation, record)
        if (collected := exchanges.get()) is not None:
            collected.append(Exchange(self.role, conversation, reply))
        return reply

    def _raise_unless_transient(self, error: ProviderError, request: Json) -> None:
        if isinstance(self._config, CustomModel):
            raise InfrastructureError(self._party, self._describe(error))  # a session makes its own retries
        if error.status in self._config.retryable_server_errors:
            return
        super()._raise_unless_transient(error, request)
        if error.status is not None and error.status >= 500 and error.status != 529:
            raise InfrastructureError(self._party, self._describe(error))

    def _suggest_remedy(self, error: ProviderError) -> str:
        key = "orchestrator.agent_model" if self.role == "agent" else f"{self.role}_model"
        return f"check {key} in the config, and its address {self.spec.url()}"


# What is sent


@dataclass(frozen=True)
class _ConfiguredSpec(ModelSpec):
    """This spec takes its dialect and its address from the config, and not from a provider."""

    own_dialect: Dialect

    @property
    def dialect(self) -> Dialect:
        return self.own_dialect

    @property
    def may_be_self_hosted(self) -> bool:
        return self.provider == "openai"

    def url(self, environment: Mapping[str, str] | None = None) -> str:
        return self.settings.base_url or ""


def _make_spec(config: ModelConfig) -> ModelSpec:
    if isinstance(config, CustomModel):
        return _ConfiguredSpec("custom", config.factory, Settings(api="chat"), Dialect(schema_form="as given"))
    retries = config.max_retries_server_error if config.max_retries_server_error >= 0 else _MOST_RETRIES
    make_settings = partial(Settings, base_url=strip_credentials(config.url), retries=retries)
    dialect = Dialect(schema_form="as given", parallel_tool_calls=config.parallel_tool_calls, vary_seed=False)

    if isinstance(config, AnthropicModel):
        dialect = replace(
            dialect,
            escape_argument_names=True,
            tool_fields={"type": "custom"},
            automatic_caching=True,
            cache_breakpoints=False,
            join_system_messages=True,
            results_as_blocks=True,
        )
        return _ConfiguredSpec("anthropic", config.deployment, make_settings(extra=_messages_fields(config)), dialect)

    dialect = replace(dialect, schema_fields={"additionalProperties": False})
    if isinstance(config, ChatModel):
        settings = make_settings(api="chat", seed=config.seed, extra=_chat_fields(config))
    else:
        settings = make_settings(api="responses", extra=_responses_fields(config))
        dialect = replace(
            dialect,
            tool_fields={},
            system_role="developer" if config.is_reasoning else "system",
            send_only_new_items=config.use_stateful_protocol,
            keep_reasoning=config.reasoning_source != "none",
        )
    return _ConfiguredSpec("openai" if config.endpoint_url else "azure", config.deployment, settings, dialect)


# These return the fields that replace the request builder's own. None removes a field.


def _chat_fields(config: ChatModel) -> Json:
    return {
        "model": config.deployment if config.endpoint_url else None,  # at Azure it is in the URL
        "temperature": config.temperature,
        "max_completion_tokens": config.max_completion_tokens,
        "reasoning_effort": config.reasoning_effort if config.is_reasoning else None,
        **dict.fromkeys(config.disabled_params),
    }


def _responses_fields(config: ResponsesModel) -> Json:
    summary = "detailed" if config.reasoning_source == "summary" else None
    reasoning = without_none({"effort": config.reasoning_effort, "summary": summary})
    return {
        "temperature": config.temperature,
        "max_output_tokens": config.max_completion_tokens,
        "reasoning": reasoning if config.is_reasoning and reasoning else None,
        "store": True,
        "include": None,
        "prompt_cache_key": None,
    }


def _messages_fields(config: AnthropicModel) -> Json:
    return {
        "max_tokens": config.max_completion_tokens,
        "stop_sequences": config.stop_sequences or None,
        **config.model_dump(include={"temperature", "top_k", "top_p", "thinking", "output_config"}),
    }


# Where it is sent


class _LazyTransport:
    """This opens a transport at its first use."""

    def __init__(self, open_transport: Callable[[], Transport]) -> None:
        self._open_transport = open_transport
        self._transport: Transport | None = None

    def open(self) -> Transport:
        """Raise `BadInput` for what the config names and this machine lacks. Nothing is sent."""
        if self._transport is None:
            self._transport = self._open_transport()
        return self._transport

    async def post(self, path: str, body: Json) -> Json:
        return await self.open().post(path, body)

    def redact(self, message: str) -> str:
        return self.open().redact(message)

    async def close(self) -> None:
        if self._transport is not None:
            await self._transport.close()


def _make_transport(config: ModelConfig) -> _LazyTransport:
    """Return the model's transport. Its secrets are masked from now on, even if it is never opened."""
    if isinstance(config, CustomModel):
        secrets = find_secret_arguments(config)
        transport = _LazyTransport(partial(SessionTransport, config, secrets))
    else:
        headers = {"anthropic-version": ANTHROPIC_VERSION} if isinstance(config, AnthropicModel) else {}
        headers |= {name.lower(): value for name, value in (config.headers or {}).items()}
        token = config.credential.api_key if isinstance(config.credential, ApiKey) else None
        endpoint = Endpoint(
            make_client=ExactUrlClient, url=config.url, timeout=config.timeout, token=token, headers=headers
        )
        secrets = find_secrets(endpoint)
        transport = _LazyTransport(partial(_open_http_transport, config, endpoint))
    for secret in secrets:
        remember_key(secret)
    return transport


def _open_http_transport(config: HttpModel, endpoint: Endpoint) -> HttpTransport:
    if config.endpoint_url is None and not re.fullmatch(r"[\w-]+", getattr(config, "account_name", "")):
        raise BadInput("account_name is not the name of an Azure OpenAI resource")
    return HttpTransport(replace(endpoint, sign_in=_make_sign_in(config.credential), tls=_load_certificates(config)))


def _make_sign_in(credential: Credential | None) -> SignIn | None:
    match credential:
        case AzureCli():
            return use_azure_cli(credential.resource, credential.duration)
        case ManagedIdentity():
            return use_managed_identity(credential.resource, credential.client_id, credential.duration)
        case AzureIdentity():
            arguments = dict(credential.model_extra or {})
            if isinstance(path := arguments.get("certificate_path"), str):
                arguments["certificate_path"] = str(Path(path).expanduser())
            return use_azure_identity(credential.name, credential.scope, arguments)
    return None


def _load_certificates(config: HttpModel) -> ssl.SSLContext | None:
    if config.trust_ca_path is None and config.client_certificate is None:
        return None
    context = ssl.create_default_context()
    key = "trust_ca_path"
    try:
        if config.trust_ca_path is not None:
            trusted = Path(config.trust_ca_path).expanduser()
            if trusted.is_dir():
                context.load_verify_locations(capath=trusted)
            else:
                context.load_verify_locations(cafile=trusted)
        if config.client_certificate is not None:
            key = "client_certificate"
            context.load_cert_chain(Path(config.client_certificate).expanduser())
    except OSError as error:
        raise BadInput(f"{key}: {getattr(config, key)} cannot be used: {error.strerror}") from None
    return context
