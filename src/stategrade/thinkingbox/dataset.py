"""Reads a ThinkingBox dataset into tasks."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import digest, read_text
from stategrade.core.task import Limits, Step, Task, ToolStep, UserBrief
from stategrade.suites.formats import parse_instant
from stategrade.thinkingbox.case_files import CaseFunction, read_functions
from stategrade.thinkingbox.formats import (
    AgentFile,
    Scenario,
    ServerEntry,
    ServersFile,
    parse_yaml,
    read_file,
    validated,
)

BENCHMARK = "thinkingbox_bench_v1"
DOMAINS = {
    "sandbox_external_retail": "retail",
    "external_booking_v1": "travel",
    "sandbox_auto_insurance": "auto insurance",
    "sandbox_neobank_support_v1": "neobank",
    "sandbox_consulting": "consulting",
}
_INSTANT = r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:Z|[+-]\d\d:\d\d)?)"
_STATED_TIME = re.compile(rf"\b(?:current (?:date|time)|today|now|it is)\b[^\n]{{0,120}}?{_INSTANT}", re.IGNORECASE)
_ENVIRONMENT = re.compile(r"\{env\[(\w+)\]\}")


@dataclass(frozen=True)
class Case:
    task: Task
    function: CaseFunction
    scenario: Scenario
    world: dict[str, dict[str, Any]]  # what each server is initialised with
    stated_time: datetime | None


def find_dataset(path: Path) -> Path | None:
    """The folder with `scenario` and `test_case`, from a checkout's root, that folder, or tests or a list in them."""
    is_inside = path.is_file() or "test_case" in path.resolve().parts
    folders = [path, *(path.resolve().parents if is_inside else ())]
    candidates = (candidate for folder in folders for candidate in (folder / "dataset", folder))
    return next((c.resolve() for c in candidates if (c / "scenario").is_dir() and (c / "test_case").is_dir()), None)


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder if (folder / "servers").is_dir() else folder.parent
        self._scenarios: dict[str, Scenario] = {}

    @cached_property
    def agent(self) -> AgentFile:
        files = sorted((self.folder / "agent").glob("*.yaml"))
        return read_file(AgentFile, files[0] if len(files) == 1 else self.folder / "agent" / "think.yaml")

    @cached_property
    def _servers(self) -> ServersFile:
        return read_file(ServersFile, self.root / "servers" / "servers.yaml")

    def server(self, name: str) -> ServerEntry:
        place, entries = self.root / "servers" / "servers.yaml", self._servers.servers
        if name not in entries:
            raise BadInput(f"{place}: {unknown('server', name, entries)}")
        entry = validated(ServerEntry, entries[name], f"{place}: {name}")
        variables = {"THINKINGBOX_DATA": str(self.root), **os.environ}
        try:
            entry.command = [_ENVIRONMENT.sub(lambda match: variables[match[1]], part) for part in entry.command]
        except KeyError as missing:
            raise BadInput(f"{place}: {name}: its command needs the variable {missing}") from None
        return entry

    def selection(self, path: Path) -> Path:
        """What `path` stands for. The root of a checkout means its released test list."""
        if path.resolve() != self.root:
            return path
        released = sorted((self.root / "releases").glob("*/testlist*.yaml"))
        released = [file for file in released if file.parent.name == BENCHMARK] or released
        if len(released) > 1:
            raise BadInput(f"{path} has several released test lists; name one: {', '.join(map(str, released))}")
        return released[0] if released else self.folder

    def cases(self, selection: Path) -> list[Case]:
        if selection.is_dir() or selection.suffix == ".py":
            top = self.folder / "test_case"
            within = selection if selection.resolve().is_relative_to(top) else top
            files = [selection] if selection.is_file() else sorted(within.rglob("*.py"))
            found = [(file, function) for file in files for function in read_functions(file).values()]
        else:
            found = list(self._listed(selection))
        cases = [self._case(file, function) for file, function in found]
        return [case for case in cases if "skip" not in map(str.lower, case.task.tags)]

    def _listed(self, test_list: Path) -> Iterator[tuple[Path, CaseFunction]]:
        ids = parse_yaml(read_text(test_list), test_list)
        if isinstance(ids, dict) and "test_cases" in ids:
            raise BadInput(f"{test_list}: stategrade does not support test_cases written in YAML, only in Python")
        if not isinstance(ids, list) or not all(isinstance(entry, str) and entry.count(":") == 1 for entry in ids):
            raise BadInput(f"{test_list}: expected a list of ids such as file.py:function")
        listed = [entry.split(":") for entry in dict.fromkeys(ids)]
        names = defaultdict(set)
        for file_name, name in listed:
            names[file_name].add(name)
        files = {file_name: self._test_file(file_name, test_list) for file_name in names}
        functions = {file_name: read_functions(file, names[file_name]) for file_name, file in files.items()}
        for file_name, name in listed:
            if name not in functions[file_name]:
                raise BadInput(f"{test_list}: {files[file_name]} has no test named {name}")
            yield files[file_name], functions[file_name][name]

    def _test_file(self, name: str, test_list: Path) -> Path:
        """At the top, or else in the folder whose name is the longest start of the file's."""
        top = self.folder / "test_case"
        found = [file for file in top.rglob("*.py") if name in (file.name, file.relative_to(top).as_posix())]
        if not found:
            raise BadInput(f"{test_list}: there is no {name} under {top}")
        return max(found, key=lambda f: (f.parent == top, name.startswith(f.parent.name), len(f.parent.name), f))

    def _case(self, file: Path, function: CaseFunction) -> Case:
        config = function.config
        if config.scenario not in self._scenarios:
            self._scenarios[config.scenario] = read_file(Scenario, self.folder / "scenario" / f"{config.scenario}.yaml")
        scenario = self._scenarios[config.scenario]
        base = {server: state or {} for server, state in scenario.world_state.items()}
        world = _merged(base, to_jsonable_python(config.init))
        policy = "\n".join(text for text in (scenario.bot_instructions, config.bot_instructions) if text is not None)
        tags = tuple(dict.fromkeys(scenario.tags + config.tags))
        tagged = [tag.partition(":")[2] for tag in tags if tag.lower().startswith("domain:")]
        turns = Limits().turns if config.max_agent_sim_turns is None else config.max_agent_sim_turns
        task = Task(
            id=f"{file.name}:{function.name}",
            request=config.query,
            policy=policy,
            instructions=self.agent.system_instructions,
            user=UserBrief(background=config.user_context or "", may_leave=False),
            solution=_solution(world, function.place),
            needs_judge=function.uses_judge,
            domain=tagged[-1] if tagged else DOMAINS.get(config.scenario, config.scenario),
            tags=tags,
            limits=Limits(turns, config.max_user_sim_turns if config.user_context else 0),
            digest=digest([function.digest, scenario.digest]),
        )
        return Case(task, function, scenario, world, _stated_time(policy))


def _merged(base: Any, addition: Any) -> Any:
    if isinstance(base, dict) and isinstance(addition, dict):
        return base | {key: _merged(base.get(key), value) for key, value in addition.items()}
    return base + addition if isinstance(base, list) and isinstance(addition, list) else addition


def _solution(world: dict[str, dict[str, Any]], place: str) -> tuple[Step, ...] | None:
    golden = [state["golden_test_case"] for state in world.values() if state.get("golden_test_case")]
    try:
        steps = [step for case in golden for step in case.get("tool_interactions") or () if step.get("tool")]
        return tuple(ToolStep(step["tool"], dict(step.get("parameters") or {})) for step in steps) if golden else None
    except (AttributeError, TypeError, ValueError):
        raise BadInput(f"{place}: golden_test_case.tool_interactions must list tools with their parameters") from None


@lru_cache(maxsize=32)
def _stated_time(policy: str) -> datetime | None:
    """The time that the agent is told it is: the one that is called current, or else the only one named."""
    stated = _STATED_TIME.findall(policy)[:1] or list(set(re.findall(_INSTANT, policy)))
    try:
        return parse_instant(stated[0]) if len(stated) == 1 else None
    except ValueError:
        return None
