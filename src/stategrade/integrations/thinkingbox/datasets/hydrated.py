"""A test case with all that it refers to filled in, and the line of `tb dump-tests` that holds one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field
from pydantic_core import to_jsonable_python

from stategrade.core.io.json_files import json_records
from stategrade.integrations.thinkingbox.datasets.case_files import CaseFunction, with_code
from stategrade.integrations.thinkingbox.datasets.formats import (
    AgentFile,
    CaseSettings,
    FixtureEntry,
    Scenario,
    validated,
)
from stategrade.integrations.thinkingbox.datasets.tags import Tags
from stategrade.integrations.thinkingbox.provided.messages import MessageT


@dataclass(frozen=True)
class Hydrated:
    uid: str
    function: CaseFunction
    agent: AgentFile
    scenario: Scenario
    history: Sequence[MessageT] | None
    fixtures: Mapping[str, FixtureEntry]
    tags: Tags  # its own and its scenario's
    metadata: Mapping[str, Any]

    @property
    def scenario_name(self) -> str:
        return str(self.metadata.get("scenario", ""))

    def as_json(self) -> dict[str, Any]:
        config = self.function.config
        line = {
            "uid": self.uid,
            "agent": self.agent,
            "scenario": self.scenario,
            "history": self.history,
            "query": config.query,
            "test_code": self.function.code(),
            **{name: getattr(config, name) for name in CaseSettings.model_fields},
            "metadata": self.metadata,
            "tags": self.tags,
            "fixtures": self.fixtures,
        }
        plain: dict[str, Any] = to_jsonable_python(line)
        return plain


class _Line(CaseSettings):
    uid: str
    agent: AgentFile
    scenario: Scenario
    history: list[MessageT] | None = None
    test_code: str
    fixtures: dict[str, FixtureEntry] = Field(default_factory=dict)


def read_hydrated(path: Path) -> Iterator[Hydrated]:
    scenarios: dict[str, Scenario] = {}  # every line repeats its own
    for place, record in json_records(path):
        line = validated(_Line, record, place)
        line.scenario = scenarios.setdefault(line.scenario.digest, line.scenario)
        function = with_code(line.uid.rpartition(":")[2], place, line, line.test_code)
        yield Hydrated(
            line.uid, function, line.agent, line.scenario, line.history, line.fixtures, line.tags, line.metadata
        )
