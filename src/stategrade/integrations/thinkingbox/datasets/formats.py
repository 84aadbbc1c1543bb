"""Define and read the YAML formats of a ThinkingBox dataset.

A feature that stategrade does not support is an error that names the feature.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from stategrade.core.io.text import digest
from stategrade.core.io.yaml_files import LocatedData, YamlDocument, format_key_path
from stategrade.integrations.thinkingbox.messages import ToolDef

M = TypeVar("M", bound=BaseModel)
UNLIMITED = sys.maxsize
_TurnLimit = Annotated[int, BeforeValidator(lambda turns: UNLIMITED if turns is None else turns)]


class Tags(BaseModel):
    """This class holds the tags of a scenario or a test, grouped by kind. In YAML they are a flat list of words.

    ThinkingBox accepts only the domains, categories and evals that its installation lists. Here any value is accepted.
    """

    labels: list[str] = []
    category: list[str] = []
    domain: str | None = None
    eval_type: str | None = None
    skip: bool = False

    @model_validator(mode="before")
    @classmethod
    def _group_by_kind(cls, words: Any) -> Any:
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
        """Return the tags as the flat list that a YAML file has."""
        kinds = [("domain", self.domain), ("eval", self.eval_type), *(("category", name) for name in self.category)]
        return [*(f"{kind}:{name}" for kind, name in kinds if name), *self.labels]

    def merge_with_scenario(self, scenario: "Tags") -> "Tags":
        """Return a test's tags combined with its scenario's, as a result stores them.

        Like ThinkingBox, this drops the `eval` tag and the scenario's categories.
        """
        return Tags(
            labels=scenario.labels + self.labels,
            category=self.category,
            domain=self.domain or scenario.domain,
            skip=self.skip or scenario.skip,
        )


class AgentFile(BaseModel):
    """This class describes a file in the dataset's `agent` folder."""

    system_instructions: str
    builtin_tools: list[ToolDef] = []

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump())


class ScenarioTool(BaseModel):
    """This class names a server's tool that a scenario offers, and changes how the agent sees it."""

    name: str
    override_description: str | None = None
    override_arg_description: dict[str, str] | None = None
    direct_response: str | None = None
    is_end_turn: bool = False


class FixtureEntry(BaseModel, extra="allow"):
    """This class names the factory of a fixture. All other keys are arguments for that factory."""

    type: str = Field(pattern=r"^\w+(\.\w+)+$")

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class Conftest(BaseModel):
    fixtures: dict[str, FixtureEntry] = {}

    @model_validator(mode="before")
    @classmethod
    def _allow_empty(cls, raw: Any) -> Any:
        return {} if raw is None else raw


class Scenario(BaseModel):
    """This describes a file in the `scenario` folder: the initial state and the tools that several tests share."""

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
    """This class selects part of a recorded conversation. In YAML it is written as `key:start:end`."""

    key: str
    start: int | str  # a position, or a message_id
    end: str = ""  # the message_id of the first message that is left out

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, raw: Any) -> Any:
        if not isinstance(raw, str):
            return raw
        if not (parts := re.fullmatch(r"(.+):(?:(-?\d+)|([^:]+)):([^:]*)", raw)):
            raise ValueError('expected key:start:end, as in "refund:0:" or "refund:t1:t3"')
        return {"key": parts[1], "start": parts[3] or int(parts[2]), "end": parts[4]}


class CaseSettings(BaseModel):
    """This class holds the settings that a test case has in all of its forms: Python, YAML and hydrated."""

    model_config = ConfigDict(extra="forbid")

    query: str
    bot_instructions: str | None = None
    user_context: str | None = None
    max_user_sim_turns: int = Field(10, ge=0)
    max_agent_sim_turns: _TurnLimit = Field(UNLIMITED, ge=0)
    init: dict[str, dict[str, Any]] = {}
    format_query: bool = False
    metadata: dict[str, Any] = {}
    tags: Tags = Tags()


class CaseConfig(CaseSettings):
    """This class adds the references to other files, which a hydrated case does not need."""

    scenario: str
    history: HistoryRange | None = None


class YamlCase(CaseConfig):
    uid: str
    test_code: str


class YamlCases(BaseModel):
    test_cases: list[YamlCase]


def parse_yaml(text: str, path: Path, first_line: int = 1) -> Any:
    """Parse text with YAML's own rules for types, which are the rules that datasets are written for."""
    return YamlDocument(path, typed=True, text=text, first_line=first_line).data


def read_yaml_model(model: type[M], path: Path) -> M:
    document = YamlDocument(path, typed=True)
    return document.validate(model, document.data)


@dataclass(frozen=True)
class _SourceWithoutLines(LocatedData):
    """This locates errors in values that have no line numbers, such as a docstring's YAML merged with its file's."""

    origin: str

    def place(self, where: Sequence[str | int]) -> str:
        return f"{self.origin}: {format_key_path(where)}" if where else self.origin


def validate_model(model: type[M], data: Any, place: str) -> M:
    """Return `data` as a `model`. Raise `BadInput`, starting with `place`, if it does not fit."""
    return _SourceWithoutLines(place).validate(model, data)
