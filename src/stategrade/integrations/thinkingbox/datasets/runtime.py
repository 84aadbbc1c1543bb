"""Set up and grade the tasks of a ThinkingBox dataset."""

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
from stategrade.core.io.text import digest
from stategrade.core.protocols import AcceptedOutcome, AuditInfo, Judge, Sandbox, SuiteRuntime, TaskContent
from stategrade.core.task import Task
from stategrade.episode.playback import replay_in_sandbox
from stategrade.integrations.thinkingbox.conversation import build_conversation
from stategrade.integrations.thinkingbox.datasets.case_runner import CaseRunner, Outcome
from stategrade.integrations.thinkingbox.datasets.dataset import find_yaml_file
from stategrade.integrations.thinkingbox.datasets.effects import extract_tables
from stategrade.integrations.thinkingbox.datasets.fixtures import Fixture, resolve_fixtures
from stategrade.integrations.thinkingbox.datasets.options import DatasetOptions
from stategrade.integrations.thinkingbox.datasets.sandbox import ServersSandbox, open_sandbox, table_label
from stategrade.integrations.thinkingbox.datasets.tasks import Case
from stategrade.integrations.thinkingbox.datasets.toolbox import Toolbox, build_toolbox
from stategrade.integrations.thinkingbox.messages import MessageT, TestContext, TestResult, ToolDef
from stategrade.integrations.thinkingbox.servers.hidden_tools import (
    InitialisedProcess,
    needs_session_id,
    open_initialised_process,
)
from stategrade.integrations.thinkingbox.servers.search import open_search_service
from stategrade.integrations.thinkingbox.servers.server import Server
from stategrade.integrations.thinkingbox.servers.server_list import ServerList
from stategrade.integrations.thinkingbox.servers.task_parents import TaskParents


@dataclass
class DatasetRuntime(SuiteRuntime):
    """This implements `SuiteRuntime` for a dataset: it runs the servers, and grades with each task's own test."""

    needs_validation = False

    root: Path
    cases: Mapping[str, Case]
    python: str
    options: DatasetOptions
    _servers: dict[tuple[str, datetime | None], Server] = field(default_factory=dict)
    _toolboxes: dict[str, Toolbox] = field(default_factory=dict)
    _fixtures: dict[str, list[Fixture]] = field(default_factory=dict)
    _task_parents: TaskParents = field(default_factory=TaskParents)
    _shared_rows: dict[str, dict[str, list[Row]]] = field(default_factory=dict)  # by scenario
    _shared_digests: dict[str, str] = field(default_factory=dict)  # by scenario
    _sandboxes: dict[str, ServersSandbox] = field(default_factory=dict)  # the open sandboxes, by session id

    @asynccontextmanager
    async def open_for_run(self, tasks: Sequence[Task], *, scripted: bool = False) -> AsyncIterator[Mapping[str, str]]:
        """Start the servers that these tasks need, and yield the conditions to record with the run."""
        cases = [self.cases[task.id] for task in tasks]
        for case in cases:
            if case.function.test is None and self.options.needs_verdicts:
                raise BadInput(f"{case.function.place}: this case has no test_code, so nothing could grade it")
            self._fixtures[case.task.id] = resolve_fixtures(case.hydrated, self.root)
        server_list = self._read_server_list()
        with ExitStack() as stack:
            search = stack.enter_context(open_search_service(self.options.typesense))
            stack.callback(self._servers.clear)
            for name, now in dict.fromkeys((name, self._frozen_time(case)) for case in cases for name in case.world):
                self._servers[name, now] = server_list.create_server(name, self.python, now, search.address)
                stack.callback(self._servers[name, now].stop)
            starts = (server.start() for server in self._servers.values())
            for error in await asyncio.gather(*starts, return_exceptions=True):
                if error is not None:
                    raise error
            self._build_toolboxes(cases)
            async with TaskParents() as self._task_parents:
                yield {"clock": self._describe_clocks(server_list), "search": search.name}

    @asynccontextmanager
    async def sandbox(self, task: Task) -> AsyncIterator[ServersSandbox]:
        """Give an attempt its own process of each server, with the task's history replayed."""
        case = self.cases[task.id]

        @asynccontextmanager
        async def start(server: Server, session_id: str) -> AsyncIterator[InitialisedProcess]:
            world = case.world[server.name]
            if needs_session_id(server):
                starting = open_initialised_process(server, world, session_id)
            else:
                starting = self._task_parents.start(server, task.id, world)
            async with starting as started:
                started.process.mcp.timeout = self.options.call_seconds or started.process.mcp.timeout
                yield started

        async with open_sandbox(self._toolboxes[task.id], self._servers_of(case), start, self.options) as sandbox:
            await sandbox.replay(case.hydrated.history or (), case.hydrated.agent)
            self._sandboxes[sandbox.session_id] = sandbox
            try:
                yield sandbox
            finally:
                del self._sandboxes[sandbox.session_id]

    def restore_sandbox(self, task: Task, transcript: Transcript) -> AbstractAsyncContextManager[Sandbox]:
        return replay_in_sandbox(self, task, transcript)

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        assert isinstance(sandbox, ServersSandbox)
        has_records = await sandbox.has_records()
        outcome = await self._run_case(task, partial(self._make_context, task, sandbox, transcript), sandbox, judge)
        if outcome is None:
            raise InfrastructureError("task", "it has no test_code")
        check = outcome.as_check()
        findings, only_generated_ids = ([], False) if check.passed else await sandbox.findings()
        return Verdict(
            check.passed, findings, [check], only_generated_ids, outcome.reward, has_records, requires_no_change=False
        )

    async def grade_harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        """Return None, because only the dataset's own test can give a verdict."""
        return None

    async def build_context(self, task: Task, sandbox: Sandbox, transcript: Transcript | None) -> TestContext:
        """Return the context that the test receives. `transcript` is None if no agent has played."""
        assert isinstance(sandbox, ServersSandbox)
        await sandbox.has_records()  # reads the effects, and raises if a server cannot report them
        return self._make_context(task, sandbox, transcript)

    async def run_test(self, task: Task, context: TestContext, judge: Judge | None) -> TestResult | None:
        """Run the task's test, or return None if it has none.

        A crash of the test is recorded in the result. A failure of the judge is raised.
        """
        test, sandbox = self.cases[task.id].function.test, self._sandboxes.get(context.session_id)
        # Without a judge the test may run several times, and each run needs an unmodified context.
        runs_once = judge is not None or not (self._fixtures[task.id] or (test and test.uses_judge))
        copy = (lambda: context) if runs_once else partial(context.model_copy, deep=True)
        outcome = await self._run_case(task, copy, sandbox, judge)
        return outcome.as_result() if outcome else None

    def messages(self, task: Task, events: Sequence[Event]) -> list[MessageT]:
        """Return an attempt's whole conversation, including the system prompts and the history."""
        return self._conversation(task, events).messages

    def tool_definitions(self, task: Task) -> list[dict[str, Any]]:
        """Return the task's tools as `tb infer --dump tools` stores them."""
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
    async def open_for_audit(
        self, tasks: Sequence[Task], clock: datetime | None = None
    ) -> AsyncIterator["DatasetRuntime"]:
        options = replace(self.options, clock=clock or self.options.clock)
        runtime = replace(self, options=options, _servers={}, _toolboxes={})
        async with runtime.open_for_run(tasks):
            yield runtime

    async def audit_info(self, task: Task) -> AuditInfo:
        """Return what `audit` needs to know about a task, including the rows of its scenario."""
        case = self.cases[task.id]
        servers, scenario = self._servers_of(case), case.scenario.digest
        if scenario not in self._shared_rows:
            self._shared_rows[scenario] = {}
            bare = {name: case.scenario.world_state.get(name) or {} for name in servers}
            with suppress(InfrastructureError):  # a server may need the task's own state in order to start
                async with open_sandbox(
                    self._toolboxes[task.id],
                    servers,
                    lambda s, session: open_initialised_process(s, bare[s.name], session),
                ) as sandbox:
                    self._shared_rows[scenario] = await sandbox.start_rows()
        schema, records = {}, dict(self._shared_rows[scenario])
        for name, server in servers.items():
            for table, ungraded in server.ungraded.items():
                label = table_label(name, table, servers)
                schema[label] = Table(label, {}, ignored=frozenset(ungraded))
            for table, rows in extract_tables(case.world[name].get("data_patch")).items():
                records[table_label(name, table, servers)] = rows
        knowledge = json.dumps([state.get("sources") for state in case.world.values()], ensure_ascii=False)
        return AuditInfo(
            [AcceptedOutcome(task.solution)],
            self._toolboxes[task.id].tools,
            schema,
            records,
            lambda words: knowledge,
            grading=(scenario, _grading_key(case)),
            now=self._frozen_time(case) or case.stated_time,
            holds_wall_clock=self._frozen_time(case) is not None,
        )

    def read_content(self, task: Task) -> TaskContent:
        case = self.cases[task.id]
        states = [state for state in case.function.config.init.values() if isinstance(state, Mapping)]
        start = [{key: part for key, part in state.items() if key != "golden_test_case"} for state in states]
        if case.scenario.digest not in self._shared_digests:
            self._shared_digests[case.scenario.digest] = digest(case.scenario.world_state)
        return TaskContent(start, [], self._shared_digests[case.scenario.digest])

    def _read_server_list(self) -> ServerList:
        default = find_yaml_file(self.root / "servers", "servers")
        file = self.options.servers_file or (default if default.is_file() else None)
        is_own = file is not None and file.absolute().parent.resolve().is_relative_to(self.root.resolve())
        return ServerList(file, self.root, is_datasets_own=is_own)

    def _build_toolboxes(self, cases: Sequence[Case]) -> None:
        """Give each case its toolbox. Cases with the same agent, scenario and servers share one."""
        shared: dict[tuple[str, ...], Toolbox] = {}
        for case in cases:
            agent = case.hydrated.agent
            key = (agent.digest, case.scenario.digest, *case.world)
            if key not in shared:
                place = f"the scenario {case.hydrated.scenario_name}"
                shared[key] = build_toolbox(agent, case.scenario, self._servers_of(case), place)
            self._toolboxes[case.task.id] = shared[key]

    def _frozen_time(self, case: Case) -> datetime | None:
        """Return the time to freeze the servers' clocks at, or None for the real clock."""
        return None if isinstance(self.options.clock, str) else self.options.clock or case.stated_time

    def _describe_clocks(self, server_list: ServerList) -> str:
        """Describe the clocks of all the dataset's tasks, so that a run can be resumed with other tasks."""
        used = {(name, self._frozen_time(case)) for case in self.cases.values() for name in case.world or [""]}
        times = {now.isoformat() if now and server_list.can_hold_clock(name) else "real" for name, now in used}
        return ", ".join(sorted(times))

    def _servers_of(self, case: Case) -> dict[str, Server]:
        return {name: self._servers[name, self._frozen_time(case)] for name in case.world}

    async def _run_case(
        self, task: Task, context: Callable[[], TestContext], sandbox: ServersSandbox | None, judge: Judge | None
    ) -> Outcome | None:
        if (test := self.cases[task.id].function.test) is None:
            return None
        fixtures, call_server = self._fixtures.get(task.id, ()), sandbox.call_server if sandbox else None
        return await CaseRunner(test, fixtures, self.options, context, call_server).run(judge)

    def _make_context(self, task: Task, sandbox: ServersSandbox, transcript: Transcript | None) -> TestContext:
        context = (
            TestContext()
            if transcript is None
            else self._conversation(task.resolve_placeholders(sandbox), transcript.events)
        )
        context.effects = sandbox.take_effects()
        context.init_result = json.loads(json.dumps(sandbox.init_result))
        context.session_id = sandbox.session_id
        return context

    def _conversation(self, task: Task, events: Sequence[Event]) -> TestContext:
        history, final_tools = self.cases[task.id].hydrated.history or (), self._toolboxes[task.id].final_tools
        return build_conversation([task.instructions or "", task.policy], history, events, final_tools)


def _grading_key(case: Case) -> Hashable:
    """Return a key that is equal for tests in one file that differ only in their names and their YAML."""
    if case.function.test is None:
        return None
    module, name = case.function.test.module, case.function.test.name
    codes = [code for code in module.co_consts if isinstance(code, CodeType) and code.co_name == name]
    return module.co_filename, *((code.co_code, code.co_names, code.co_consts[1:]) for code in codes)
