"""The models of a config file, as the runner's cast."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from stategrade.core.attempt import Role, Usage
from stategrade.core.errors import BadInput
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.compat.config import (
    AnthropicModel,
    ChatModel,
    Config,
    CustomModel,
    ModelConfig,
    ResponsesModel,
)
from stategrade.integrations.thinkingbox.compat.custom import Custom, CustomEndpoint
from stategrade.integrations.thinkingbox.compat.endpoint import ConfiguredEndpoint
from stategrade.integrations.thinkingbox.compat.wire import Chat, Messages, Responses
from stategrade.models.conversation import Json, Reply
from stategrade.models.failures import ProviderError
from stategrade.models.model import Model
from stategrade.models.spec import ModelSpec, Settings, without_credentials

Spoken = Chat | Responses | Messages | Custom
_MOST_RETRIES = 1000  # for a negative number, which is "for ever" there


@dataclass(frozen=True, slots=True)
class Exchange:
    role: Role
    conversation: Spoken
    reply: Reply


# Set by an attempt that wants them. The models are shared by all attempts, each in a task of its own.
exchanges: ContextVar[list[Exchange] | None] = ContextVar("exchanges", default=None)


class _Spec(ModelSpec):
    def url(self, environment: Any = None) -> str:
        return self.settings.base_url or ""


class ConfiguredModel(Model):
    def __init__(self, config: ModelConfig, role: Role) -> None:
        self._config = config
        self.transport = CustomEndpoint(config) if isinstance(config, CustomModel) else ConfiguredEndpoint(config)
        super().__init__(_spec(config), role, self.transport)
        self._optional = {"cache_control"}

    def conversation(self, system: Sequence[str], tools: Sequence[ToolSpec] = (), *, seed: int) -> Spoken:
        """The config's own seed is sent, the same in every attempt."""
        match self._config:
            case ChatModel():
                return Chat(self._config, self.spec, system, tools)
            case ResponsesModel():
                return Responses(self._config, self.spec, system, tools)
            case AnthropicModel():
                return Messages(self._config, self.spec, system, tools)
            case CustomModel():
                return Custom(self.spec, system, tools, keeps_state=self.role == "agent")

    async def complete(self, conversation: Any, record: Callable[[Usage], None]) -> Reply:
        reply = await super().complete(conversation, record)
        if (kept := exchanges.get()) is not None:
            kept.append(Exchange(self.role, conversation, reply))
        return reply

    def _request(self, conversation: Any) -> Json:
        return {key: value for key, value in conversation.request().items() if key not in self._left_out}

    def _raise_unless_passing(self, refused: ProviderError, request: Json) -> None:
        if isinstance(self._config, CustomModel):
            raise self.fault(refused)  # it has had its own retries
        if refused.status in self._config.retryable_server_errors:
            return
        super()._raise_unless_passing(refused, request)
        if refused.status is not None and refused.status >= 500 and refused.status != 529:
            raise self.fault(refused)

    def _advice(self, refused: ProviderError) -> str:
        key = "orchestrator.agent_model" if self.role == "agent" else f"{self.role}_model"
        return f"check {key} in the config, and its address {self.spec.url()}"


def _spec(config: ModelConfig) -> ModelSpec:
    if isinstance(config, CustomModel):
        return _Spec("custom", config.factory, Settings(api="chat"))
    retries = config.max_retries_server_error if config.max_retries_server_error >= 0 else _MOST_RETRIES
    settings = Settings(base_url=without_credentials(config.url), retries=retries)
    if isinstance(config, AnthropicModel):
        return _Spec("anthropic", config.deployment, settings)
    settings = settings.model_copy(update={"api": "chat" if isinstance(config, ChatModel) else "responses"})
    return _Spec("openai" if config.endpoint_url else "azure", config.deployment, settings)


@asynccontextmanager
async def opened_models(config: Config, needed: Collection[Role]) -> AsyncIterator[dict[Role, Model]]:
    """Those that are not surely `needed` are checked when first asked, so a config may hold a stand-in for them."""
    async with AsyncExitStack() as stack:
        models: dict[Role, Model] = {}
        for role, described in config.models.items():
            models[role] = model = ConfiguredModel(described, role)
            stack.push_async_callback(model.close)
            try:
                if role in needed:
                    model.transport.prepare()
            except BadInput as problem:
                raise BadInput(f"the {role}'s model: {problem}") from None
        yield models
