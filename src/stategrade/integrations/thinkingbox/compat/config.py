"""ThinkingBox's config file. A key that it does not define is refused, where ThinkingBox would drop it."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from stategrade.core.attempt import Role
from stategrade.core.errors import unknown
from stategrade.core.io.yaml_files import Document, Source, Where

COGNITIVE_SERVICES = "https://cognitiveservices.azure.com/"
READ_ERROR = "read-error"


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _header_text(text: str) -> str:
    if not (text.isascii() and text.strip().isprintable()):
        raise ValueError("it holds characters that cannot be sent in a header")
    return text.strip()


def _web_address(url: str) -> str:
    """Never quoted, since it may hold a key."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    except ValueError:
        pass
    raise ValueError("it must be a whole URL that starts with http:// or https://")


def _error_code(code: object) -> object:
    if code != READ_ERROR and not str(code).isdecimal():
        raise ValueError(f"give an HTTP status or {READ_ERROR!r}")
    return code if code == READ_ERROR else int(str(code))


HeaderText = Annotated[str, AfterValidator(_header_text)]
WebAddress = Annotated[str, AfterValidator(_web_address)]


class ApiKey(_Closed):
    type: Literal["api-key"] = "api-key"
    api_key: HeaderText = Field(repr=False)


class AzureCli(_Closed):
    type: Literal["az-cli"] = "az-cli"
    resource: str = COGNITIVE_SERVICES
    duration: float = 600.0


class ManagedIdentity(_Closed):
    type: Literal["managed-identity"] = "managed-identity"
    resource: str = COGNITIVE_SERVICES
    client_id: str | None = None
    duration: float = 600.0


class AzureIdentity(BaseModel):
    model_config = ConfigDict(extra="allow")  # the arguments of the class that `name` names

    type: Literal["azure-identity"] = "azure-identity"
    name: str
    scope: str


Credential = ApiKey | AzureCli | ManagedIdentity | AzureIdentity


class _Connection(_Closed):
    credential: Credential | None = None
    client_certificate: str | None = None
    trust_ca_path: str | None = None
    headers: dict[HeaderText, HeaderText] | None = Field(default=None, repr=False)
    timeout: float = Field(60.0, gt=0)
    use_dns_cache: bool = False
    max_retries_server_error: int = 5
    retryable_server_errors: tuple[Annotated[int | str, BeforeValidator(_error_code)], ...] = (502, 503, 504)


class _OpenAiModel(_Connection):
    deployment: str = Field(min_length=1)
    account_name: str | None = None
    endpoint_url: WebAddress | None = None
    api_version: str = "2024-10-21"
    seed: int | None = None
    temperature: float = 1.0
    max_completion_tokens: int = 4096
    is_reasoning: bool = False
    reasoning_effort: str | None = None
    parallel_tool_calls: bool = False

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if self.endpoint_url is None and not self.account_name:
            raise ValueError("give endpoint_url, or the name of an Azure OpenAI resource as account_name")
        return self

    def _at_azure(self, route: str) -> str:
        return f"https://{self.account_name}.openai.azure.com/openai/{route}?api-version={self.api_version}"


class ChatModel(_OpenAiModel):
    type: Literal["aoai"] = "aoai"
    disabled_params: list[str] = []

    @field_validator("disabled_params")
    @classmethod
    def _keeps_the_content(cls, names: list[str]) -> list[str]:
        if needed := {"messages", "tools"} & {*names}:
            raise ValueError(f"{min(needed)} cannot be left out of a request")
        return names

    @property
    def url(self) -> str:
        return self.endpoint_url or self._at_azure(f"deployments/{self.deployment}/chat/completions")


class ResponsesModel(_OpenAiModel):
    type: Literal["aoai_responses"] = "aoai_responses"
    reasoning_source: Literal["none", "summary", "content"] = "summary"
    use_stateful_protocol: bool = False

    @property
    def url(self) -> str:
        return self.endpoint_url or self._at_azure("responses")


class AnthropicModel(_Connection):
    type: Literal["anthropic"] = "anthropic"
    deployment: str = Field(min_length=1)
    endpoint_url: WebAddress
    max_completion_tokens: int = 4096
    temperature: float | None = None
    top_k: int | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    stop_sequences: list[str] | None = None
    thinking: dict[str, Any] | None = None
    output_config: dict[str, Any] | None = None
    parallel_tool_calls: bool = False

    @model_validator(mode="after")
    def _samples_one_way(self) -> Self:
        if self.temperature is not None and self.top_p is not None:
            raise ValueError("give temperature or top_p, not both")
        return self

    @property
    def url(self) -> str:
        return self.endpoint_url


class CustomModel(BaseModel):
    model_config = ConfigDict(extra="allow")  # the factory's arguments

    type: Literal["custom"] = "custom"
    factory: str


HttpModel = ChatModel | ResponsesModel | AnthropicModel
ModelConfig = HttpModel | CustomModel
CONNECTION_KEYS = frozenset({*_Connection.model_fields, "endpoint_url", "account_name", "api_version"})


class Proxy(_Connection):
    """No proxy is used, so its address and the keys for reaching it change nothing."""

    endpoint_url: str = ""
    timeout: float = Field(default=120.0, gt=0)  # for a call of a tool
    always_json_output: bool = False
    geteffects_proxy_info: bool = False


class Orchestrator(_Closed):
    type: Literal["thinkingbox"] = "thinkingbox"
    agent_model: ModelConfig


class Config(_Closed):
    mcp_proxy: Proxy = Proxy()
    judge_model: ModelConfig
    judge_type: Literal["legacy", "motivation"] = "legacy"
    user_model: ModelConfig | None = None
    orchestrator: Orchestrator
    user_can_end_conversation: bool = False

    @property
    def models(self) -> dict[Role, ModelConfig]:
        user: dict[Role, ModelConfig] = {"user": self.user_model} if self.user_model else {}
        return {"agent": self.orchestrator.agent_model, **user, "judge": self.judge_model}


# Without a `type`, the first kind whose required keys are there is meant.
_MODELS: tuple[type[BaseModel], ...] = (ChatModel, ResponsesModel, AnthropicModel, CustomModel)
_CREDENTIALS: tuple[type[BaseModel], ...] = (ApiKey, AzureIdentity, AzureCli, ManagedIdentity)


def read_config(path: Path) -> Config:
    document = Document(path, typed=True)
    return config_in(document, document.data)


def config_in(source: Source, given: Any, where: Where = ()) -> Config:
    """The parts are read from the inside out, so that a message names the key and not every kind that it might be."""
    if not isinstance(given, dict):
        raise source.problem(where, "expected a ThinkingBox config, with orchestrator and judge_model")
    data = _without_templates(given)
    data["mcp_proxy"] = _signed(source, Proxy, _taken_proxy(data), (*where, "mcp_proxy"))
    for key in ("judge_model", "user_model", "agent_model"):
        if data.get(key) is not None:
            data[key] = _model(source, data[key], (*where, key))
    orchestrator, inside = data.get("orchestrator"), (*where, "orchestrator")
    if (older := data.pop("agent_model", None)) is not None:
        if orchestrator is not None:
            raise source.problem(inside, "agent_model is the older form of orchestrator.agent_model; keep one of them")
        data["orchestrator"] = Orchestrator(agent_model=older)
    elif isinstance(orchestrator, dict) and "agent_model" in orchestrator:
        agent = _model(source, orchestrator["agent_model"], (*inside, "agent_model"))
        data["orchestrator"] = orchestrator | {"agent_model": agent}
    return source.validated(Config, data, where)


def _without_templates(given: dict[str, Any]) -> dict[str, Any]:
    """A key that only holds a YAML anchor for the others is no mistake."""
    parts = [*given.values(), *(v for part in given.values() if isinstance(part, dict) for v in part.values())]

    def is_template(key: str, value: object) -> bool:
        if get_close_matches(key, [*Config.model_fields, "agent_model"], cutoff=0.8):
            return False
        keys = value.keys() if isinstance(value, dict) else None
        is_repeated = keys and sum(isinstance(part, dict) and keys <= part.keys() for part in parts) > 1
        return bool(is_repeated) or key.startswith(("x-", "_", "."))

    return {key: value for key, value in given.items() if not is_template(str(key), value)}


def _taken_proxy(data: dict[str, Any]) -> Any:
    """It was once a URL, with two keys beside it."""
    proxy = data.get("mcp_proxy") or {}
    proxy = {"endpoint_url": proxy} if isinstance(proxy, str) else proxy
    for key in ("timeout", "use_dns_cache"):
        if (value := data.pop(f"mcp_proxy_{key}", None)) is not None and isinstance(proxy, dict):
            proxy = proxy | {key: value}
    return proxy


def _model(source: Source, data: Any, where: Where) -> BaseModel:
    kind = _kind(source, _MODELS, data, where)
    return source.validated(kind, data, where) if kind is CustomModel else _signed(source, kind, data, where)


def _signed(source: Source, kind: type[BaseModel], data: Any, where: Where) -> BaseModel:
    if isinstance(data, dict) and (credential := data.get("credential")) is not None:
        credential, inside = {"type": credential} if credential == "az-cli" else credential, (*where, "credential")
        credential_kind = _kind(source, _CREDENTIALS, credential, inside)
        data = data | {"credential": source.validated(credential_kind, credential, inside)}
    return source.validated(kind, data, where)


def _kind(source: Source, kinds: tuple[type[BaseModel], ...], data: Any, where: Where) -> type[BaseModel]:
    named = {kind.model_fields["type"].default: kind for kind in kinds}
    if not isinstance(data, dict):
        raise source.problem(where, f"expected a mapping whose `type` is one of {', '.join(named)}")
    if "type" in data:
        if str(data["type"]) not in named:
            raise source.problem(where, unknown("type", str(data["type"]), named))
        return named[data["type"]]
    fitting = [k for k in kinds if all(name in data for name, field in k.model_fields.items() if field.is_required())]
    return max(fitting or kinds, key=lambda kind: len(data.keys() & kind.model_fields.keys()))
