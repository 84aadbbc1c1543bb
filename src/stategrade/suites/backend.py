"""Sets up and grades the tasks of a suite with Python tools on SQLite."""

import logging
import sqlite3
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.attempt import Check, Transcript, Verdict
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import BadInput, Fault, ToolError
from stategrade.core.events import calls_in, dialogue, last_reply, messages_in
from stategrade.core.protocols import Judge, Sandbox
from stategrade.core.task import Task, ToolStep
from stategrade.episode.playback import replayed
from stategrade.grading.findings import findings_for
from stategrade.sandbox.sqlite import SqliteSandbox, Template
from stategrade.sandbox.tools import Tool
from stategrade.suites.checks import CheckFunction, Evidence, run_check
from stategrade.suites.expectations import required_changes
from stategrade.suites.tasks import EndState, TaskRules

logger = logging.getLogger(__name__)


@dataclass
class SqliteBackend:
    template: Template
    tools: Mapping[str, Tool[..., Any]]
    error_key: str | None
    schema: Schema
    rules: Mapping[str, TaskRules]
    checks: Mapping[str, CheckFunction]
    _required: dict[str, list[list[Change]]] = field(default_factory=dict)

    @asynccontextmanager
    async def running(self, tasks: Sequence[Task]) -> AsyncIterator[Mapping[str, str]]:
        for task in tasks:
            if task.id not in self._required:
                self._required[task.id] = [await self._resolve(task, end) for end in self.rules[task.id].end_states]
        yield {"clock": self.template.now.isoformat()}

    @asynccontextmanager
    async def sandbox(self, task: Task) -> AsyncIterator[SqliteSandbox]:
        rules = self.rules[task.id]
        sandbox = SqliteSandbox(self.template, self.tools, self.error_key)
        try:
            try:
                sandbox.start_with(rules.start)
            except (sqlite3.Error, ToolError) as error:
                raise BadInput(f"{rules.start_place}: these rows do not fit the database: {error}") from None
            yield sandbox
        finally:
            sandbox.close()

    def restored(self, task: Task, transcript: Transcript) -> AbstractAsyncContextManager[Sandbox]:
        return replayed(self, task, transcript)

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        assert isinstance(sandbox, SqliteSandbox)
        rules, events = self.rules[task.id], transcript.events
        findings = findings_for(self.schema, self._required[task.id], transcript.changes)
        checks = []
        with sandbox.reading() as db:
            evidence = Evidence(
                task.id, db, transcript.changes, calls_in(events), messages_in(events), last_reply(events)
            )
            for name in rules.checks:
                try:
                    checks.append(await run_check(name, self.checks[name], evidence))
                except Fault as fault:
                    # A check often trips over the very row that is missing. That attempt has failed already.
                    if not findings:
                        raise
                    checks.append(Check("check", name, False, str(fault)))
        # No answer of the judge could save a wrong state, so it is not paid for one.
        if judge is not None and not findings and all(check.passed for check in checks):
            checks += [Check("rubric", rubric, await judge.holds(rubric, dialogue(events))) for rubric in rules.rubrics]
        return Verdict(not findings and all(check.passed for check in checks), findings, checks)

    async def _resolve(self, task: Task, end: EndState) -> list[Change]:
        async with self.sandbox(task) as sandbox:
            with sandbox.reading() as start:
                declared = None if end.expect is None else required_changes(end.expect, self.schema, start)
            for step, place in zip(end.solution or (), end.step_places, strict=True):
                if isinstance(step, ToolStep):
                    await _play(sandbox, step, f"{place}: the task {task.id} is refused")
            played = await sandbox.changes()
        if declared is None:
            return played
        if end.solution is not None and (findings := findings_for(self.schema, [declared], played)):
            differing = ", ".join(dict.fromkeys(".".join(filter(None, (f.table, f.field))) for f in findings))
            logger.warning("%s: the solution does not leave what `expect` requires, in %s", end.place, differing)
        return declared


async def _play(sandbox: SqliteSandbox, step: ToolStep, refusal: str) -> None:
    if step.fails and all(tool.name != step.tool for tool in sandbox.tools):
        return
    try:
        result = await sandbox.call(step.tool, step.arguments)
    except Fault as fault:
        raise BadInput(f"{refusal}, because {fault}") from None
    if result.error and not step.fails:
        raise BadInput(f"{refusal}, because {step.tool} fails: {result.text} (if it should, add `fails: true`)")
    if step.fails and not result.error:
        raise BadInput(f"{refusal}, because {step.tool} is declared to fail and does not")
