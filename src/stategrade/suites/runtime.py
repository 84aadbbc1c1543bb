"""Set up and grade a suite's tasks, for any store and any source of tools."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from stategrade.core.attempt import Transcript, Verdict
from stategrade.core.changes import Change, Row, Schema
from stategrade.core.column_names import is_write_time_name
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import list_calls
from stategrade.core.forms import filling_forms
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.protocols import AcceptedOutcome, AuditInfo, Judge, Sandbox, SuiteRuntime, TaskContent
from stategrade.core.task import Task
from stategrade.episode.users.scripted.forms import ScriptedFormFiller
from stategrade.sandbox.attempt import AttemptSandbox, Leak
from stategrade.sandbox.stores.base import READS_CLOCK, RowsRejected
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE
from stategrade.sandbox.tools.mcp.config import ServerConfig
from stategrade.suites.conduct.leaks import find_stored_leaks, watch_services
from stategrade.suites.conduct.reading import find_wrong_name
from stategrade.suites.grader import AttemptGrader
from stategrade.suites.grading_rules import add_links
from stategrade.suites.required.context import SuiteContext
from stategrade.suites.required.records import current_records
from stategrade.suites.required.resolve import Requirements, resolve_task
from stategrade.suites.required.rows import BrokenSolution
from stategrade.suites.required.varying import UnrepeatableSolution
from stategrade.suites.sandboxes import Sandboxes
from stategrade.suites.secret_values import remember_source_secrets
from stategrade.suites.tasks import TaskReader, TaskRules, coerce_solution_arguments

logger = logging.getLogger(__name__)

_NOTHING_WRITTEN = (
    "the solution changes nothing in the attempt's database, so an agent that does nothing passes. If it should write, "
    "the server uses another database or does not commit. If not, add `expect: []`"
)
_MOST_SHARED_ROWS_FOR_AUDIT = 1000  # of each table

DescribeAttempt = Callable[[Task, Transcript], Mapping[str, str]]


@dataclass
class FolderRuntime(SuiteRuntime):
    """Implements `SuiteRuntime` for a folder with a suite.yaml. The protocol documents the public methods."""

    needs_validation = False

    sandboxes: Sandboxes
    schema: Schema
    rules: dict[str, TaskRules]
    tasks: Sequence[Task]
    reader: TaskReader
    tasks_path: Path  # the file or folder of the tasks, which need not exist
    database_digest: str
    checks_see_tools: bool = False
    describe: DescribeAttempt | None = None  # gives the details that a format adds to a verdict
    _required: dict[str, Requirements] = field(default_factory=dict)
    _conditions: Mapping[str, str] = field(default_factory=dict)
    _is_audited: bool = False
    _writing_tools: Sequence[str] = ()
    _shared_rows: Mapping[str, list[Row]] | None = None

    @asynccontextmanager
    async def open_for_run(self, tasks: Sequence[Task], *, scripted: bool = False) -> AsyncIterator[Mapping[str, str]]:
        async with self.sandboxes.running() as conditions:
            if conditions != self._conditions:
                self._required, self._conditions = {}, conditions
                remember_source_secrets(self.sandboxes.store)
            unresolved = [task for task in tasks if task.id not in self._required]
            if (records := current_records.get()) and any(task.solution for task in unresolved):
                records.load(self.sandboxes.digest_state)
            await self._resolve(unresolved)
            await self._check_tool_names()
            for task in tasks:
                self._refuse_ungradable(task, scripted)
            await self._check_servers_write(tasks)
            if records and self.sandboxes.has_learnt_from_calls:  # which a record would not teach it
                records.by_end_state.clear()
            yield conditions

    @asynccontextmanager
    async def sandbox(self, task: Task) -> AsyncIterator[AttemptSandbox]:
        async with self.sandboxes.open(self.rules[task.id]) as sandbox:
            watch_services(sandbox, self.rules[task.id].conduct)
            yield sandbox

    @asynccontextmanager
    async def restore_sandbox(self, task: Task, transcript: Transcript) -> AsyncIterator[Sandbox]:
        leaks = await self._find_new_leaks(task, transcript)
        async with self.sandboxes.open(self.rules[task.id], with_tools=False) as sandbox:
            sandbox.leaks = leaks
            try:
                await sandbox.serial.call(sandbox.copy.apply_changes, *self._split_changes(transcript.changes))
            except RowsRejected as error:
                raise InfrastructureError(
                    "task", f"the task's start no longer fits the changes that were stored: {error}"
                ) from None
            sandbox.restored_changes = transcript.changes
            yield sandbox

    async def _find_new_leaks(self, task: Task, transcript: Transcript) -> dict[str, Leak]:
        """Look for the texts of `never_says` that a stored attempt has not been searched for."""
        rules, searched = self.rules[task.id], {check.name for check in transcript.checks}
        new = [rule for rule in rules.conduct if rule.kind == "never_says" and rule.name not in searched]
        if not (new and self.sandboxes.services):
            return {}
        async with self.sandboxes.open(rules) as sandbox:
            return await find_stored_leaks(sandbox, new, list_calls(transcript.events))

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        verdict = await self._build_grader(task, sandbox, transcript).grade(judge)
        if self.describe is None:
            return verdict
        return replace(
            verdict, details={str(name): str(text) for name, text in self.describe(task, transcript).items()}
        )

    async def grade_harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        return self._build_grader(task, sandbox, transcript).grade_unfinished()

    def _build_grader(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> AttemptGrader:
        assert isinstance(sandbox, AttemptSandbox)
        return AttemptGrader(
            task,
            self.rules[task.id],
            self._required[task.id],
            self.schema,
            self.sandboxes,
            sandbox,
            transcript,
            is_audited=self._is_audited,
            checks_see_tools=self.checks_see_tools,
        )

    @asynccontextmanager
    async def open_for_audit(
        self, tasks: Sequence[Task], clock: datetime | None = None
    ) -> AsyncIterator["FolderRuntime"]:
        async with self.open_for_run([]):
            if self._shared_rows is None:
                self._shared_rows = await self.sandboxes.read_shared_rows(_MOST_SHARED_ROWS_FOR_AUDIT)
            yield replace(self, _is_audited=True, _writing_tools=self.sandboxes.list_writing_tools())

    async def audit_info(self, task: Task) -> AuditInfo:
        rules = self.rules[task.id]
        refusal = None
        try:
            if not self.sandboxes.servers:  # a server's tools are checked while the solution is played
                coerce_solution_arguments(rules, {tool.name: tool for tool in self.sandboxes.tools})
        except BadInput as unknown_tool:
            refusal = unknown_tool
        else:
            try:
                await self._resolve([task])
            except BrokenSolution as broken:
                refusal = broken
        known = Requirements() if refusal else self._required[task.id]
        required = [None] * len(rules.end_states) if refusal else [end_state.changes for end_state in known.end_states]
        declared = (
            None
            if end.expect is None
            else tuple(
                (entry.action, entry.table, *entry.values, *(c.column for c in entry.conditions))
                for entry in end.expect
            )
            for end in rules.end_states
        )
        return AuditInfo(
            [AcceptedOutcome(end.solution, changes) for end, changes in zip(rules.end_states, required, strict=True)],
            self.sandboxes.tools,
            self._build_audit_schema(known),
            {table: [*rules.start.get(table, ()), *rows] for table, rows in (self._shared_rows or {}).items()},
            self.sandboxes.search_knowledge,
            grading=(*declared, rules.checks, tuple(r for r in rules.conduct if not r.is_about_text)),
            now=datetime.fromisoformat(self._conditions["clock"]),
            tools_on_suite_clock=self.sandboxes.list_tools_with_set_clock(),
            other_processes=not self.sandboxes.store.repeatable,
            refusal=None if refusal is None else str(refusal),
            objections=[
                *(("solution_fails", text) for text in known.refusals),
                *(("graded_free_text", text.advice) for text in known.graded_free_text),
            ],
            unrepeatable=isinstance(refusal, UnrepeatableSolution),
            conduct=rules.conduct,
            writing_tools=self._writing_tools,
            workflow=rules.workflow,
            clock_columns={(row.table, name) for end in known.end_states for row in end.rows for name in row.times},
        )

    def read_content(self, task: Task) -> TaskContent:
        rules = self.rules[task.id]
        changes = [change for end in rules.end_states for change in end.expect or ()]
        expected = [{c.action: c.table, "where": c.where, "values": c.values} for c in changes]
        return TaskContent(rules.start, expected, self.database_digest, rules.workflow)

    def add_task(self, document: YamlDocument) -> Task:
        """Read a task that is not in the suite's files, so that it can be played. It replaces one of the same id."""
        task, rules = self.reader.read_task(document, (), document.data, document.path.stem)
        self.rules[task.id] = rules
        self._required.pop(task.id, None)
        return task

    def build_context(self) -> SuiteContext:
        """Return the facts about the suite that `required` needs. Call it only after the suite has been started."""
        sandboxes = self.sandboxes
        now = datetime.fromisoformat(self._conditions["clock"])
        return SuiteContext(
            self.schema, sandboxes.store, sandboxes.tools, sandboxes.search_knowledge, now, bool(sandboxes.servers)
        )

    def _build_audit_schema(self, required: Requirements) -> Schema:
        """Return the schema with the links that the task follows, and with the times of writes ignored.

        A run grades those times, but every tool writes them, so they tell an audit nothing.
        """
        tables, declared = dict(self.schema), self.sandboxes.store.declared
        for end_state in required.end_states:
            for row in (row for row in end_state.rows if not tables[row.table].is_service):
                table = tables[row.table]
                times = {
                    column
                    for column in row.times
                    if is_write_time_name(column) or READS_CLOCK.search(declared[row.table].defaults.get(column, ""))
                }
                links = [key for key in end_state.schema[row.table].foreign_keys if key not in table.foreign_keys]
                if times or links:
                    tables[row.table] = replace(add_links(table, links), ignored=table.ignored | times)
        return tables

    def _refuse_ungradable(self, task: Task, scripted: bool) -> None:
        required = self._required[task.id]
        if required.refusals:
            raise BadInput(required.refusals[0])
        for text in required.graded_free_text:
            if not scripted:
                raise BadInput(f"{text.place}: the task {task.id} is refused, because {text.advice}")
            logger.warning("%s: only scripted agents can run this task, because %s", text.place, text.advice)

    async def _check_tool_names(self) -> None:
        """Refuse a name in the suite that is no tool. A server may add it later, so try every solution first."""
        for task in self.tasks:
            if self._find_unknown_name() is None:
                return
            if task.id not in self._required:
                with suppress(BadInput):  # this task is not in the run, so its mistakes do not matter
                    await self._resolve([task])
        if problem := self._find_unknown_name():
            raise BadInput(problem)

    def _find_unknown_name(self) -> str | None:
        conduct = dict.fromkeys(rule for rules in self.rules.values() for rule in rules.conduct)
        tools = {tool.name: tool for tool in self.sandboxes.tools}
        return self.sandboxes.find_unknown_name() or find_wrong_name(conduct, tools)

    async def _check_servers_write(self, tasks: Sequence[Task]) -> None:
        """Refuse a task whose solution wrote nothing, unless some solution in the suite shows that the server writes.

        A task that has checks, rubrics or `says` only gets a warning.
        """
        idle = [(task, place) for task in tasks for place in self._required[task.id].idle_solutions]
        for other in self.tasks if idle else ():
            if other.id not in self._required:
                with suppress(BadInput):  # this task is not in the run, so its mistakes do not matter
                    await self._resolve([other])
            if other.id in self._required and self._required[other.id].a_solution_wrote:
                return
        for task, place in idle:
            if not self.rules[task.id].grades_conversation:
                raise BadInput(f"{place}: the task {task.id} is refused, because {_NOTHING_WRITTEN}")
            logger.warning("%s: %s", place, _NOTHING_WRITTEN)

    async def _resolve(self, tasks: Sequence[Task]) -> None:
        """Work out and store what each task requires. Tasks run concurrently if they may have to wait."""
        context = self.build_context()

        async def resolve_one(task: Task) -> None:
            servers = [server for server in self.sandboxes.servers if isinstance(server, ServerConfig)]
            eras = [server.era.has_handshake for server in servers]
            try:
                with filling_forms(ScriptedFormFiller(task) if servers else None):
                    self._required[task.id] = await resolve_task(task, self.rules[task.id], context, self.sandboxes)
            except BrokenSolution as broken:
                if eras == [server.era.has_handshake for server in servers]:
                    if self.sandboxes.reuses_processes and not self._is_audited:
                        raise type(broken)(f"{broken}. If `reuse` is the cause, `audit` will show it") from None
                    raise
                await resolve_one(task)  # a server has just shown that it needs a later protocol

        if not (self.sandboxes.store.is_blocking or self.sandboxes.services):
            for task in tasks:
                await resolve_one(task)
            return
        jobs = [asyncio.create_task(resolve_one(task)) for task in tasks]
        try:
            for job in jobs:  # in order, so that the same task is refused first every time
                await job
        finally:
            for job in jobs:
                job.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)

    def _split_changes(self, changes: Sequence[Change]) -> tuple[dict[str, list[Row]], dict[str, list[Row]]]:
        """Return the rows to remove and to add, by table, to restore stored changes."""
        removed: dict[str, list[Row]] = defaultdict(list)
        added: dict[str, list[Row]] = defaultdict(list)
        for change in changes:
            if change.table not in self.schema:
                raise RowsRejected(f"there is no table {change.table}")
            for rows, row in ((removed, change.before), (added, change.after)):
                if row is None or change.table == SCHEMA_TABLE.name or self.schema[change.table].is_service:
                    continue
                if row.keys() != self.schema[change.table].columns.keys():
                    raise RowsRejected(f"{change.table} has other columns")
                rows[change.table].append(row)
        return removed, added
