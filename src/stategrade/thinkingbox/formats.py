"""The YAML of a ThinkingBox dataset. What stategrade does not support is refused by name."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import digest, read_text
from stategrade.suites.document import FAST_LOADER, yaml_problem

M = TypeVar("M", bound=BaseModel)


def _refuse(value: object) -> None:
    if value:
        raise ValueError("stategrade does not support this feature of ThinkingBox")


def _refuse_remote(kind: object) -> object:
    if kind == "mcp-remote":
        raise ValueError("stategrade does not support mcp-remote servers")
    return kind


Unsupported = Annotated[None, BeforeValidator(_refuse)]


class BuiltinTool(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any]
    is_end_turn: bool = False
    direct_response: Unsupported = None


class AgentFile(BaseModel):
    system_instructions: str
    builtin_tools: list[BuiltinTool] = []


class ScenarioTool(BaseModel):
    name: str
    override_description: str | None = None
    override_arg_description: dict[str, str] | None = None
    is_end_turn: bool = False
    direct_response: Unsupported = None


class Scenario(BaseModel):
    world_state: dict[str, dict[str, Any] | None]
    tools: list[ScenarioTool]
    bot_instructions: str | None = None
    tags: list[str] = []

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump())


class CaseConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    scenario: str
    query: str
    user_context: str | None = None
    bot_instructions: str | None = None
    init: dict[str, dict[str, Any]] = {}
    max_user_sim_turns: int = Field(10, ge=0)
    max_agent_sim_turns: int | None = Field(None, ge=0)
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    history: Unsupported = None
    format_query: Unsupported = None


class ServerEntry(BaseModel):
    type: Annotated[Literal["mcp-process"], BeforeValidator(_refuse_remote)] = "mcp-process"
    command: list[str] = Field(min_length=1)
    env: dict[str, str] = {}
    cwd: str | None = None


class ServersFile(BaseModel):
    servers: dict[str, Any] = {}  # each is checked when a task needs it


class _Loader(FAST_LOADER):  # type: ignore[valid-type, misc]
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Most of a dataset is plain text, which needs none of the bookkeeping."""
        if node.tag == "tag:yaml.org,2002:str" and isinstance(node.value, str):
            return node.value
        return super().construct_object(node, deep)


def parse_yaml(text: str, path: Path, first_line: int = 1) -> Any:
    """With YAML's own typing of values, since that is what the dataset was written against."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise yaml_problem(path, error, first_line) from None


def read_file(model: type[M], path: Path) -> M:
    return validated(model, parse_yaml(read_text(path), path), str(path))


def validated(model: type[M], data: Any, place: str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = unknown("key", str(problem["loc"][-1]), model.model_fields)
    raise BadInput(": ".join(filter(None, [place, ".".join(map(str, problem["loc"])), cause])))
