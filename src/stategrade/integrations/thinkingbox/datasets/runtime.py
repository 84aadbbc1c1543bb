"""How the tasks of a ThinkingBox dataset are set up and graded."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from stategrade.core.attempt import Transcript, Verdict
from stategrade.core.changes import Row, Table
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import Event
from stategrade.core.protocols import AcceptedOutcome, AuditInfo, Judge, Sandbox
from stategrade.core.task import Task
from stategrade.episode.playback import replayed
from stategrade.integrations.thinkingbox.conversation import context_of
from stategrade.integrations.thinkingbox.datasets.case_runner import Outcome, Trial, fixtures_of
from stategrade.integrations.thinkingbox.datasets.dataset import yaml_file
from stategrade.integrations.thinkingbox.datasets.effects import tables_in
from stategrade.integrations.thinkingbox.datasets.fixtures import Fixture
from stategrade.integrations.thinkingbox.datasets.options import DatasetOptions
from stategrade.integrations.thinkingbox.datasets.sandbox import ServersSandbox, open_sandbox, table_label
from stategrade.integrations.thinkingbox.datasets.tasks import Case
from stategrade.integrations.thinkingbox.datasets.toolbox import Toolbox, toolbox_for
from stategrade.integrations.thinkingbox.provided.messages import TestContext, TestResult, ToolDef
from stategrade.integrations.thinkingbox.servers.hidden_tools import Started, initialised, wants_session
from stategrade.integrations.thinkingbox.servers.search import search_service
from stategrade.integrations.thinkingbox.servers.server import Server
from stategrade.integrations.thinkingbox.servers.server_list import ServerList
from stategrade.integrations.thinkingbox.servers.task_parents import PreparedTasks


@dataclass
class DatasetRuntime:
    root: Path
    cases: Mapping[str, Case]
    python: str
    options: DatasetOptions
    _servers: dict[tuple[str, datetime | None], Server] = field(default_factory=dict)
    _toolboxes: dict[str, Toolbox] = field(default_factory=dict)
    _fixtures: dict[str, list[Fixture]] = field(default_factory=dict)
    _prepared: PreparedTasks = field(default_factory=PreparedTasks)
    _shared_rows: dict[str, dict[str, list[Row]]] = field(default_factory=dict)  # by scenario
    _sandboxes: dict[str, ServersSandbox] = field(default_factory=dict)  # the open ones, by session

    @asynccontextmanager
    async def running(self, tasks: Sequence[Task], *, scripted: bool = False) -> AsyncIterator[Mapping[str, str]]:
        cases = [self.cases[task.id] for task in tasks]
        for case in cases:
            if case.function.test is None and self.options.needs_verdicts:
                raise BadInput(f"{case.function.place}: this case has no test_code, so nothing could grade it")
            self._fixtures[case.task.id] = fixtures_of(case.written, self.root)
        beside = yaml_file(self.root / "servers", "servers")
        file = self.options.servers_file or (beside if beside.is_file() else None)
        is_own = file is not None and file.absolute().parent.resolve().is_relative_to(self.root.resolve())
        listed = ServerList(file, self.root, is_datasets_own=is_own)
        with ExitStack() as stack:
            search = stack.enter_context(search_service(self.options.typesense))
            stack.callback(self._servers.clear)
            for name, now in dict.fromkeys((name, self._now(case)) for case in cases for name in case.world):
                self._servers[name, now] = listed.server(name, self.python, now, search.address)
                stack.callback(self._servers[name, now].stop)
            for problem in await asyncio.gather(*(s.start() for s in self._servers.values()), return_exceptions=True):
                if problem is not None:
                    raise problem
            shared: dict[tuple[str, ...], Toolbox] = {}
            for case in cases:
                agent, place = case.written.agent, f"the scenario {case.written.scenario_name}"
                if (setting := (agent.digest, case.scenario.digest, *case.world)) not in shared:
                    shared[setting] = toolbox_for(agent, case.scenario, self._servers_of(case), place)
                self._toolboxes[case.task.id] = shared[setting]
            async with PreparedTasks() as self._prepared:
                yield {"clock": self._clock_text(listed), "search": search.name}

    @asynccontextmanager
    async def sandbox(self, task: Task) -> AsyncIterator[Sandbox]:
        case = self.cases[task.id]

        @asynccontextmanager
        async def start(server: Server, session_id: str) -> AsyncIterator[Started]:
            world = case.world[server.name]
            async with (
                initialised(server, world, session_id)
                if wants_session(server)
                else self._prepared.start(server, task.id, world)
            ) as started:
                started.process.mcp.timeout = self.options.call_seconds or started.process.mcp.timeout
                yield started

        async with open_sandbox(self._toolboxes[task.id], self._servers_of(case), start, self.options) as sandbox:
            await sandbox.replay(case.written.history or (), case.written.agent)
            self._sandboxes[sandbox.session_id] = sandbox
            try:
                yield sandbox
            finally:
                del self._sandboxes[sandbox.session_id]

    def restored(self, task: Task, transcript: Transcript) -> AbstractAsyncContextManager[Sandbox]:
        return replayed(self, task, transcript)

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        assert isinstance(sandbox, ServersSandbox)
        has_records = await sandbox.has_records()
        outcome = await self._outcome(task, partial(self._context, task, sandbox, transcript), sandbox, judge)
        if outcome is None:
            raise InfrastructureError("task", "it has no test_code")
        check = outcome.as_check()
        findings, only_generated_ids = ([], False) if check.passed else await sandbox.findings()
        return Verdict(check.passed, findings, [check], only_generated_ids, outcome.reward, has_records)

    async def harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        """Leave every verdict to the dataset's own test."""
        return None

    async def context(self, task: Task, sandbox: Sandbox, transcript: Transcript | None) -> TestContext:
        """What the test is given. With no transcript, no agent has played."""
        assert isinstance(sandbox, ServersSandbox)
        await sandbox.has_records()  # which reads the effects, and raises if a server could not report them
        return self._context(task, sandbox, transcript)

    async def test(self, task: Task, context: TestContext, judge: Judge | None) -> TestResult | None:
        """None for a case with no test. A bug in the test is in the result, and a fault of the judge is raised."""
        test, sandbox = self.cases[task.id].function.test, self._sandboxes.get(context.session_id)
        runs_once = judge is not None or not (self._fixtures[task.id] or (test and test.uses_judge))
        copy = (lambda: context) if runs_once else partial(context.model_copy, deep=True)
        outcome = await self._outcome(task, copy, sandbox, judge)
        return outcome.as_result() if outcome else None

    def messages(self, task: Task, events: Sequence[Event]) -> list[dict[str, Any]]:
        return [message.model_dump() for message in self._conversation(task, events).messages]

    def tool_definitions(self, task: Task) -> list[dict[str, Any]]:
        return [
            ToolDef(
                name=tool.name,
                description=tool.description,
                input_schema=tool.parameters,
                direct_response=tool.direct_response,
                is_end_turn=tool.ends_conversation,
            ).model_dump()
            for tool in self._toolboxes[task.id].tools
        ]

    @asynccontextmanager
    async def audited(self, tasks: Sequence[Task], clock: datetime | None = None) -> AsyncIterator["DatasetRuntime"]:
        options = replace(self.options, clock=clock or self.options.clock)
        backend = replace(self, options=options, _servers={}, _toolboxes={})
        async with backend.running(tasks):
            yield backend

    async def audit_info(self, task: Task) -> AuditInfo:
        case = self.cases[task.id]
        servers, scenario = self._servers_of(case), case.scenario.digest
        if scenario not in self._shared_rows:
            self._shared_rows[scenario] = {}
            bare = {name: case.scenario.world_state.get(name) or {} for name in servers}
            with suppress(InfrastructureError):  # a server may not start without a task's own part
                async with open_sandbox(
                    self._toolboxes[task.id], servers, lambda s, session: initialised(s, bare[s.name], session)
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
        return AuditInfo(
            [AcceptedOutcome(task.solution)],
            self._toolboxes[task.id].tools,
            schema,
            records,
            lambda words: knowledge,
            grading=(scenario, _test_body(case)),
            now=self._now(case) or case.stated_time,
            holds_wall_clock=self._now(case) is not None,
        )

    def _now(self, case: Case) -> datetime | None:
        return None if isinstance(self.options.clock, str) else self.options.clock or case.stated_time

    def _clock_text(self, listed: ServerList) -> str:
        """Describe the whole dataset's clocks, so that a run of some tasks can be resumed with others."""
        used = {(name, self._now(case)) for case in self.cases.values() for name in case.world or [""]}
        times = {now.isoformat() if now and listed.can_hold_clock(name) else "real" for name, now in used}
        return ", ".join(sorted(times))

    def _servers_of(self, case: Case) -> dict[str, Server]:
        return {name: self._servers[name, self._now(case)] for name in case.world}

    async def _outcome(
        self, task: Task, context: Callable[[], TestContext], sandbox: ServersSandbox | None, judge: Judge | None
    ) -> Outcome | None:
        if (test := self.cases[task.id].function.test) is None:
            return None
        fixtures, call_server = self._fixtures.get(task.id, ()), sandbox.call_server if sandbox else None
        return await Trial(test, fixtures, self.options, context, call_server).outcome(judge)

    def _context(self, task: Task, sandbox: ServersSandbox, transcript: Transcript | None) -> TestContext:
        context = TestContext() if transcript is None else self._conversation(task.met_in(sandbox), transcript.events)
        context.effects, context.init_result = sandbox.take_effects(), json.loads(json.dumps(sandbox.init_result))
        context.session_id = sandbox.session_id
        return context

    def _conversation(self, task: Task, events: Sequence[Event]) -> TestContext:
        history, final_tools = self.cases[task.id].written.history or (), self._toolboxes[task.id].final_tools
        return context_of([task.instructions or "", task.policy], history, events, final_tools)


def _test_body(case: Case) -> Hashable:
    """The same for the tests of one file that differ only in their names and their YAML."""
    if case.function.test is None:
        return None
    module, name = case.function.test.module, case.function.test.name
    codes = [code for code in module.co_consts if isinstance(code, CodeType) and code.co_name == name]
    return module.co_filename, *((code.co_code, code.co_names, code.co_consts[1:]) for code in codes)
