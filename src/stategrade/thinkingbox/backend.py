"""A ThinkingBox dataset as a suite."""

import asyncio
import json
import os
import shutil
import sys
from collections.abc import AsyncIterator, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from types import CodeType
from typing import Any, Literal

from stategrade.core.attempt import Transcript, Verdict
from stategrade.core.changes import Row, Table
from stategrade.core.errors import BadInput, Fault, unknown
from stategrade.core.files import digest, read_bytes
from stategrade.core.protocols import Dossier, Judge, RightEnd, Sandbox, Suite, ToolSpec
from stategrade.core.task import Task
from stategrade.episode.playback import replayed
from stategrade.models.tool_schemas import self_contained
from stategrade.thinkingbox.case_api import TestContext
from stategrade.thinkingbox.case_runner import run_test
from stategrade.thinkingbox.dataset import Case, Dataset
from stategrade.thinkingbox.effects import tables_in
from stategrade.thinkingbox.formats import ScenarioTool
from stategrade.thinkingbox.hidden_tools import HIDDEN, initialised
from stategrade.thinkingbox.prepared import PreparedTasks
from stategrade.thinkingbox.sandbox import ServersSandbox, Toolbox, open_sandbox, table_label
from stategrade.thinkingbox.search import search_service
from stategrade.thinkingbox.servers import Server, ServerConfig

Clock = datetime | Literal["real"] | None  # None is the time that each scenario states


@dataclass
class DatasetBackend:
    dataset: Dataset
    cases: Mapping[str, Case]
    python: str
    clock: Clock
    typesense: str
    _servers: dict[tuple[str, datetime | None], Server] = field(default_factory=dict)
    _toolboxes: dict[str, Toolbox] = field(default_factory=dict)
    _prepared: PreparedTasks = field(default_factory=PreparedTasks)
    _shared_rows: dict[str, dict[str, list[Row]]] = field(default_factory=dict)  # by scenario

    @asynccontextmanager
    async def running(self, tasks: Sequence[Task]) -> AsyncIterator[Mapping[str, str]]:
        cases = [self.cases[task.id] for task in tasks]
        with ExitStack() as stack:
            search = stack.enter_context(search_service(self.typesense))
            stack.callback(self._servers.clear)
            for name, now in dict.fromkeys((name, self._now(case)) for case in cases for name in case.world):
                entry = self.dataset.server(name)
                config = ServerConfig(name, entry.command, entry.env, entry.cwd)
                self._servers[name, now] = Server(config, self.python, now, search.address, self.dataset.root)
                stack.callback(self._servers[name, now].stop)
            for problem in await asyncio.gather(*(s.start() for s in self._servers.values()), return_exceptions=True):
                if problem is not None:
                    raise problem
            shared: dict[tuple[str, ...], Toolbox] = {}
            for case in cases:
                if (setting := (case.function.config.scenario, *case.world)) not in shared:
                    shared[setting] = self._toolbox(case)
                self._toolboxes[case.task.id] = shared[setting]
            times = {now.isoformat() if (now := self._now(case)) else "real" for case in self.cases.values()}
            async with PreparedTasks() as self._prepared:
                yield {"clock": ", ".join(sorted(times)), "search": search.name}

    def sandbox(self, task: Task) -> AbstractAsyncContextManager[Sandbox]:
        case = self.cases[task.id]
        return open_sandbox(
            self._toolboxes[task.id],
            self._servers_of(case),
            lambda server: self._prepared.start(server, task.id, case.world[server.name]),
        )

    def restored(self, task: Task, transcript: Transcript) -> AbstractAsyncContextManager[Sandbox]:
        return replayed(self, task, transcript)

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        assert isinstance(sandbox, ServersSandbox)
        await sandbox.reported_effects()

        def context() -> TestContext:
            effects = sandbox.take_effects()
            return TestContext([task.instructions or "", task.policy], transcript.events, effects, sandbox.init_result)

        result = await run_test(self.cases[task.id].function, context, judge)
        findings, only_generated_ids = ([], False) if result.passed else await sandbox.findings()
        return Verdict(result.passed, findings, [result], only_generated_ids)

    @asynccontextmanager
    async def audited(self, tasks: Sequence[Task], clock: datetime | None = None) -> AsyncIterator["DatasetBackend"]:
        backend = replace(self, clock=clock or self.clock, _servers={}, _toolboxes={})
        async with backend.running(tasks):
            yield backend

    async def dossier(self, task: Task) -> Dossier:
        case = self.cases[task.id]
        servers, scenario = self._servers_of(case), case.function.config.scenario
        if scenario not in self._shared_rows:
            self._shared_rows[scenario] = {}
            bare = {name: case.scenario.world_state.get(name) or {} for name in servers}
            with suppress(Fault):  # a server may not start without a task's own part
                async with open_sandbox(
                    self._toolboxes[task.id], servers, lambda s: initialised(s, bare[s.name])
                ) as sandbox:
                    self._shared_rows[scenario] = await sandbox.start_rows()
        schema, records = {}, dict(self._shared_rows[scenario])
        for name, server in servers.items():
            for table, ungraded in server.ungraded.items():
                label = table_label(name, table, servers)
                schema[label] = Table(label, {}, ignored=frozenset(ungraded))
            for table, rows in tables_in(case.world[name].get("data_patch")).items():
                records[table_label(name, table, servers)] = rows
        knowledge = json.dumps([state.get("sources") for state in case.world.values()], ensure_ascii=False)
        return Dossier(
            [RightEnd(task.solution)],
            self._toolboxes[task.id].tools,
            schema,
            records,
            lambda words: knowledge,
            grading=(scenario, _test_body(case)),
            now=self._now(case) or case.stated_time,
            holds_wall_clock=self._now(case) is not None,
        )

    def _now(self, case: Case) -> datetime | None:
        return None if isinstance(self.clock, str) else self.clock or case.stated_time

    def _servers_of(self, case: Case) -> dict[str, Server]:
        return {name: self._servers[name, self._now(case)] for name in case.world}

    def _toolbox(self, case: Case) -> Toolbox:
        """Built-in tools first, then the servers' in their own order. Of two with one name, the later server's."""
        offered = {tool.name: tool for tool in case.scenario.tools if not tool.name.startswith(HIDDEN)}
        served = {spec.name: (name, spec) for name, server in self._servers_of(case).items() for spec in server.tools}
        if missing := [name for name in offered if name not in served]:
            raise BadInput(f"the scenario {case.function.config.scenario}: {unknown('tool', missing[0], served)}")
        builtin = [
            ToolSpec(tool.name, tool.description, tool.input_schema, ends_conversation=tool.is_end_turn)
            for tool in self.dataset.agent.builtin_tools
        ]
        tools = [_as_offered(spec, offered[name]) for name, (_, spec) in served.items() if name in offered]
        return Toolbox(builtin + tools, {name: served[name][0] for name in offered})


def _test_body(case: Case) -> Hashable:
    """The same for the tests of one file that differ only in their names and their YAML."""
    module = case.function.module
    codes = [code for code in module.co_consts if isinstance(code, CodeType) and code.co_name == case.function.name]
    return module.co_filename, *((code.co_code, code.co_names, code.co_consts[1:]) for code in codes)


def _as_offered(spec: ToolSpec, offer: ScenarioTool) -> ToolSpec:
    """Without the titles that ThinkingBox leaves out too, and with the scenario's own descriptions."""

    def untitled(schema: Any) -> Any:
        return {key: value for key, value in schema.items() if key != "title"} if isinstance(schema, dict) else schema

    parameters = untitled(self_contained(spec.parameters))
    for name, schema in parameters.get("properties", {}).items():
        parameters["properties"][name] = untitled(schema)
        if name in (offer.override_arg_description or {}):
            parameters["properties"][name]["description"] = (offer.override_arg_description or {})[name]
    description = spec.description if offer.override_description is None else offer.override_description
    return ToolSpec(spec.name, description, parameters, ends_conversation=offer.is_end_turn)


def load_dataset(folder: Path, path: Path, server_python: str | None, clock: Clock, typesense: str) -> Suite:
    dataset = Dataset(folder)
    selection = dataset.selection(path)
    cases: dict[str, Case] = {}
    for case in dataset.cases(selection):
        if (first := cases.setdefault(case.task.id, case)) is not case:
            raise BadInput(f"{case.function.place}: the id {case.task.id} is already used at {first.function.place}")
    if not cases:
        raise BadInput(f"{selection}: there is no test here")
    python = shutil.which(os.path.expanduser(server_python or sys.executable))
    if python is None:
        raise BadInput(f"--server-python: {server_python} is not a program that can be run")
    # Links are not followed: a virtual environment's interpreter is one.
    backend = DatasetBackend(dataset, cases, os.path.abspath(python), clock, typesense)
    server_files = sorted(dataset.root.glob("servers/**/*"))
    sources = [
        digest(read_bytes(f))
        for f in server_files
        if f.suffix in (".py", ".json", ".yaml") and _is_source(f, dataset.root)
    ]
    digests = {"agent prompt": digest(dataset.agent.model_dump()), "servers": digest(sources)}
    name = dataset.root.name if selection.is_dir() else selection.stem.removeprefix("testlist_")
    return Suite(name, tuple(case.task for case in cases.values()), backend, str(path.resolve()), digests)


def _is_source(file: Path, root: Path) -> bool:
    """Installing the servers leaves copies of them in the checkout."""
    return not any(part == "build" or part.startswith(".") for part in file.relative_to(root).parts)
