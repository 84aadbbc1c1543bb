"""Read ThinkingBox's config file. An unknown key is refused, where ThinkingBox would ignore it."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from stategrade.core.attempt import Role
from stategrade.core.errors import describe_unknown
from stategrade.core.io.yaml_files import KeyPath, LocatedData, YamlDocument
from stategrade.models.spec import is_http_url

COGNITIVE_SERVICES = "https://cognitiveservices.azure.com/"
READ_ERROR = "read-error"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _check_header_text(text: str) -> str:
    if not (text.isascii() and text.strip().isprintable()):
        raise ValueError("it contains characters that cannot be sent in a header")
    return text.strip()


def _check_url(url: str) -> str:
    if not is_http_url(url):
        raise ValueError("it must be a whole URL that starts with http:// or https://")  # the URL may contain a key
    return url


def _parse_error_code(code: object) -> object:
    if code != READ_ERROR and not str(code).isdecimal():
        raise ValueError(f"give an HTTP status or {READ_ERROR!r}")
    return code if code == READ_ERROR else int(str(code))


HeaderText = Annotated[str, AfterValidator(_check_header_text)]
HttpUrl = Annotated[str, AfterValidator(_check_url)]


class ApiKey(_Strict):
    type: Literal["api-key"] = "api-key"
    api_key: HeaderText = Field(repr=False)


class AzureCli(_Strict):
    type: Literal["az-cli"] = "az-cli"
    resource: str = COGNITIVE_SERVICES
    duration: float = 600.0


class ManagedIdentity(_Strict):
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


class _Connection(_Strict):
    credential: Credential | None = None
    client_certificate: str | None = None
    trust_ca_path: str | None = None
    headers: dict[HeaderText, HeaderText] | None = Field(default=None, repr=False)
    timeout: float = Field(60.0, gt=0)
    use_dns_cache: bool = False
    max_retries_server_error: int = 5
    retryable_server_errors: tuple[Annotated[int | str, BeforeValidator(_parse_error_code)], ...] = (502, 503, 504)


class _OpenAiModel(_Connection):
    deployment: str = Field(min_length=1)
    account_name: str | None = None
    endpoint_url: HttpUrl | None = None
    api_version: str = "2024-10-21"
    seed: int | None = None
    temperature: float = 1.0
    max_completion_tokens: int = 4096
    is_reasoning: bool = False
    reasoning_effort: str | None = None
    parallel_tool_calls: bool = False

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if self.endpoint_url is None and not self.account_name:
            raise ValueError("give endpoint_url, or the name of an Azure OpenAI resource as account_name")
        return self

    def _azure_url(self, route: str) -> str:
        return f"https://{self.account_name}.openai.azure.com/openai/{route}?api-version={self.api_version}"


class ChatModel(_OpenAiModel):
    type: Literal["aoai"] = "aoai"
    disabled_params: list[str] = []

    @field_validator("disabled_params")
    @classmethod
    def _check_disabled_params(cls, names: list[str]) -> list[str]:
        if needed := {"messages", "tools"} & {*names}:
            raise ValueError(f"{min(needed)} cannot be left out of a request")
        return names

    @property
    def url(self) -> str:
        return self.endpoint_url or self._azure_url(f"deployments/{self.deployment}/chat/completions")


class ResponsesModel(_OpenAiModel):
    type: Literal["aoai_responses"] = "aoai_responses"
    reasoning_source: Literal["none", "summary", "content"] = "summary"
    use_stateful_protocol: bool = False

    @property
    def url(self) -> str:
        return self.endpoint_url or self._azure_url("responses")


class AnthropicModel(_Connection):
    type: Literal["anthropic"] = "anthropic"
    deployment: str = Field(min_length=1)
    endpoint_url: HttpUrl
    max_completion_tokens: int = 4096
    temperature: float | None = None
    top_k: int | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    stop_sequences: list[str] | None = None
    thinking: dict[str, Any] | None = None
    output_config: dict[str, Any] | None = None
    parallel_tool_calls: bool = False

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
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
    """stategrade uses no proxy, so the proxy's address and credentials are accepted and ignored."""

    endpoint_url: str = ""
    timeout: float = Field(default=120.0, gt=0)  # for one tool call
    always_json_output: bool = False
    geteffects_proxy_info: bool = False


class Orchestrator(_Strict):
    type: Literal["thinkingbox"] = "thinkingbox"
    agent_model: ModelConfig


class Config(_Strict):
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


# If a mapping has no `type` and fits several of these equally well, the first is chosen.
_MODELS: tuple[type[BaseModel], ...] = (ChatModel, ResponsesModel, AnthropicModel, CustomModel)
_CREDENTIALS: tuple[type[BaseModel], ...] = (ApiKey, AzureIdentity, AzureCli, ManagedIdentity)


def read_config(path: Path) -> Config:
    document = YamlDocument(path, typed=True)
    return parse_config(document, document.data)


def parse_config(source: LocatedData, given: Any, where: KeyPath = ()) -> Config:
    """Validate a config that is already loaded.

    The inner parts are validated first, so that an error names one key and not every type that the part might have.
    """
    if not isinstance(given, dict):
        raise source.make_error(where, "expected a ThinkingBox config, with orchestrator and judge_model")
    data = _drop_templates(given)
    data["mcp_proxy"] = _parse_with_credential(source, Proxy, _pop_proxy(data), (*where, "mcp_proxy"))
    for key in ("judge_model", "user_model", "agent_model"):
        if data.get(key) is not None:
            data[key] = _parse_model(source, data[key], (*where, key))
    orchestrator = data.get("orchestrator")
    inside = (*where, "orchestrator")
    if (older := data.pop("agent_model", None)) is not None:
        if orchestrator is not None:
            raise source.make_error(
                inside, "agent_model is the older form of orchestrator.agent_model; keep one of them"
            )
        data["orchestrator"] = Orchestrator(agent_model=older)
    elif isinstance(orchestrator, dict) and "agent_model" in orchestrator:
        agent = _parse_model(source, orchestrator["agent_model"], (*inside, "agent_model"))
        data["orchestrator"] = orchestrator | {"agent_model": agent}
    return source.validate(Config, data, where)


def _drop_templates(given: dict[str, Any]) -> dict[str, Any]:
    """Drop the top-level keys that only hold a YAML anchor for other keys to use."""
    nested = [value for part in given.values() if isinstance(part, dict) for value in part.values()]
    mappings = [part for part in (*given.values(), *nested) if isinstance(part, dict)]

    def is_template(key: str, value: object) -> bool:
        if get_close_matches(key, [*Config.model_fields, "agent_model"], cutoff=0.8):
            return False  # a real key, or a misspelt one that must be reported
        if key.startswith(("x-", "_", ".")):
            return True
        # A mapping that was merged into another leaves all its keys there.
        return isinstance(value, dict) and bool(value) and sum(value.keys() <= other.keys() for other in mappings) > 1

    return {key: value for key, value in given.items() if not is_template(str(key), value)}


def _pop_proxy(data: dict[str, Any]) -> Any:
    """Return `mcp_proxy` as a mapping. Its older form is a URL with two more top-level keys, which are removed."""
    proxy = data.get("mcp_proxy") or {}
    proxy = {"endpoint_url": proxy} if isinstance(proxy, str) else proxy
    for key in ("timeout", "use_dns_cache"):
        if (value := data.pop(f"mcp_proxy_{key}", None)) is not None and isinstance(proxy, dict):
            proxy = proxy | {key: value}
    return proxy


def _parse_model(source: LocatedData, data: Any, where: KeyPath) -> BaseModel:
    kind = _choose_class(source, _MODELS, data, where)
    if kind is CustomModel:
        return source.validate(kind, data, where)
    return _parse_with_credential(source, kind, data, where)


def _parse_with_credential(source: LocatedData, kind: type[BaseModel], data: Any, where: KeyPath) -> BaseModel:
    if isinstance(data, dict) and (credential := data.get("credential")) is not None:
        if credential == "az-cli":  # the older form
            credential = {"type": credential}
        inside = (*where, "credential")
        credential_kind = _choose_class(source, _CREDENTIALS, credential, inside)
        data = data | {"credential": source.validate(credential_kind, credential, inside)}
    return source.validate(kind, data, where)


def _choose_class(
    source: LocatedData, kinds: tuple[type[BaseModel], ...], data: Any, where: KeyPath
) -> type[BaseModel]:
    """Return the class that `type` names. Without a `type`, return the class whose keys fit the data best."""
    named = {kind.model_fields["type"].default: kind for kind in kinds}
    if not isinstance(data, dict):
        raise source.make_error(where, f"expected a mapping whose `type` is one of {', '.join(named)}")
    if "type" in data:
        if str(data["type"]) not in named:
            raise source.make_error(where, describe_unknown("type", str(data["type"]), named))
        return named[data["type"]]
    fitting = [k for k in kinds if all(name in data for name, field in k.model_fields.items() if field.is_required())]
    return max(fitting or kinds, key=lambda kind: len(data.keys() & kind.model_fields.keys()))
