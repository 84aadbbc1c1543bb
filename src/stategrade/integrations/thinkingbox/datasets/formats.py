"""The YAML of a ThinkingBox dataset. What stategrade does not support is refused by name."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from stategrade.core.io.text import digest
from stategrade.core.io.yaml_files import Document, Source, key_path


# MERGED: The tags of a scenario or a test: written as a list of words, and kept by kind.
class Tags(BaseModel):
    """ThinkingBox takes only the domains, categories and evals that its installation lists. Here any will do."""

    labels: list[str] = []
    category: list[str] = []
    domain: str | None = None
    eval_type: str | None = None
    skip: bool = False

    @model_validator(mode="before")
    @classmethod
    def _by_kind(cls, words: Any) -> Any:
        if not isinstance(words, list):
            return words
        kinds: dict[str, Any] = {"labels": [], "category": []}
        for word in words:
            if not isinstance(word, str):
                raise ValueError(f"a tag is one word, such as domain:misc, and {word!r} is not")
            match word.lower().split(":", 1):
                case ["skip"]:
                    kinds["skip"] = True
                case ["category", name]:
                    kinds["category"].append(name)
                case ["domain" | "eval" as kind, name]:
                    kinds["domain" if kind == "domain" else "eval_type"] = name
                case _:
                    kinds["labels"].append(word)
        return kinds

    def words(self) -> list[str]:
        kinds = [("domain", self.domain), ("eval", self.eval_type), *(("category", name) for name in self.category)]
        return [*(f"{kind}:{name}" for kind, name in kinds if name), *self.labels]

    def within(self, scenario: "Tags") -> "Tags":
        """A test's, as its results carry them. ThinkingBox drops `eval`, and a scenario's categories."""
        return Tags(
            labels=scenario.labels + self.labels,
            category=self.category,
            domain=self.domain or scenario.domain,
            skip=self.skip or scenario.skip,
        )


M = TypeVar("M", bound=BaseModel)

UNLIMITED = sys.maxsize


def _refuse_credential(value: object) -> None:
    if value:
        raise ValueError("stategrade does not support signing in through a browser; give a token under headers")


class BuiltinTool(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any]
    direct_response: str | None = None
    is_end_turn: bool = False


class AgentFile(BaseModel):
    system_instructions: str
    builtin_tools: list[BuiltinTool] = []

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump())


class ScenarioTool(BaseModel):
    name: str
    override_description: str | None = None
    override_arg_description: dict[str, str] | None = None
    direct_response: str | None = None
    is_end_turn: bool = False


class FixtureEntry(BaseModel, extra="allow"):
    type: str = Field(pattern=r"^\w+(\.\w+)+$")

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class Conftest(BaseModel):
    fixtures: dict[str, FixtureEntry] = {}

    @model_validator(mode="before")
    @classmethod
    def _may_be_empty(cls, written: Any) -> Any:
        return {} if written is None else written


class Scenario(BaseModel):
    world_state: dict[str, dict[str, Any] | None]
    tools: list[ScenarioTool]
    bot_instructions: str | None = None
    tags: Tags = Tags()
    fixtures: dict[str, FixtureEntry] = {}
    metadata: dict[str, Any] = {}

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump(mode="json"))


class HistoryRange(BaseModel):
    key: str
    start: int | str  # a position, or a message_id
    end: str = ""  # the message_id of the first message that is left out

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, written: Any) -> Any:
        if not isinstance(written, str):
            return written
        if not (parts := re.fullmatch(r"(.+):(?:(-?\d+)|([^:]+)):([^:]*)", written)):
            raise ValueError('expected key:start:end, as in "refund:0:" or "refund:t1:t3"')
        return {"key": parts[1], "start": parts[3] or int(parts[2]), "end": parts[4]}


class CaseSettings(BaseModel):
    """What every form of a test case has."""

    model_config = ConfigDict(extra="forbid")

    query: str
    bot_instructions: str | None = None
    user_context: str | None = None
    max_user_sim_turns: int = Field(10, ge=0)
    max_agent_sim_turns: Annotated[int, BeforeValidator(lambda n: UNLIMITED if n is None else n)] = Field(
        UNLIMITED, ge=0
    )
    init: dict[str, dict[str, Any]] = {}
    format_query: bool = False
    metadata: dict[str, Any] = {}
    tags: Tags = Tags()


class CaseConfig(CaseSettings):
    scenario: str
    history: HistoryRange | None = None


class YamlCase(CaseConfig):
    uid: str
    test_code: str


class YamlCases(BaseModel):
    test_cases: list[YamlCase]


class ServerEntry(BaseModel):
    type: Literal["mcp-process"] = "mcp-process"
    command: list[str] = Field(min_length=1)
    env: dict[str, str] = {}
    cwd: str | None = None
    transport: Literal["stdio"] = "stdio"


class RemoteEntry(BaseModel):
    type: Literal["mcp-remote"] = "mcp-remote"
    endpoint: str = Field(pattern=r"^https?://[^\s/]+\S*$", repr=False)
    headers: dict[Annotated[str, Field(pattern=r"^[!-9;-~]+$")], Annotated[str, Field(pattern=r"^[ -~]*$")]] = Field(
        {}, repr=False
    )
    timeout: float = Field(60.0, gt=0)
    transport: Literal["streamable-http", "sse"] = "streamable-http"
    credential: Annotated[None, BeforeValidator(_refuse_credential)] = None


class ServersFile(BaseModel):
    use_internal_servers: bool = True
    servers: dict[str, Any] = {}  # each is checked when a task needs it


def parse_yaml(text: str, path: Path, first_line: int = 1) -> Any:
    """With YAML's own typing of values, since that is what the dataset was written against."""
    return Document(path, typed=True, text=text, first_line=first_line).data


def read_file(model: type[M], path: Path) -> M:
    document = Document(path, typed=True)
    return document.validated(model, document.data)


@dataclass(frozen=True)
class _Part(Source):
    """Values with no lines of their own, such as a docstring's merged with its file's."""

    origin: str

    def place(self, where: Sequence[str | int]) -> str:
        return f"{self.origin}: {key_path(where)}" if where else self.origin


def validated(model: type[M], data: Any, place: str) -> M:
    return _Part(place).validated(model, data)
