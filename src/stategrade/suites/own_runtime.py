"""Support a format that has its own sandbox and grader: a base class for its runtime, and a guard around it."""

import inspect
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any, TypeVar

from stategrade.core.attempt import Transcript, Verdict
from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError, Party, ToolError, blame_plugin
from stategrade.core.io.text import digest
from stategrade.core.protocols import (
    AcceptedOutcome,
    AuditInfo,
    DatabaseAddress,
    Judge,
    Sandbox,
    Suite,
    SuiteRuntime,
    TaskContent,
    ToolResult,
    ToolSpec,
)
from stategrade.core.task import Task
from stategrade.episode.playback import replay_in_sandbox

T = TypeVar("T")


class SimpleRuntime(SuiteRuntime):
    """This runtime needs only `sandbox` and `grade`. `SuiteRuntime` documents the methods."""

    @abstractmethod
    def sandbox(self, task: Task) -> AbstractAsyncContextManager[Sandbox]: ...

    @abstractmethod
    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict: ...

    async def grade_harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        return None

    def open_for_run(
        self, tasks: Sequence[Task], *, scripted: bool = False
    ) -> AbstractAsyncContextManager[Mapping[str, str]]:
        return nullcontext({})

    @asynccontextmanager
    async def restore_sandbox(self, task: Task, transcript: Transcript) -> AsyncIterator[Sandbox]:
        # The calls pass through a guard, as they did in the attempt.
        async with replay_in_sandbox(_GuardedRuntime(self, type(self).__name__), task, transcript) as guarded:
            assert isinstance(guarded, _GuardedSandbox)
            yield guarded.sandbox

    @asynccontextmanager
    async def open_for_audit(self, tasks: Sequence[Task], clock: datetime | None = None) -> AsyncIterator[SuiteRuntime]:
        async with self.open_for_run(tasks, scripted=True):
            yield self

    async def audit_info(self, task: Task) -> AuditInfo:
        async with self.sandbox(task) as sandbox:
            return AuditInfo([AcceptedOutcome(task.solution)], list(sandbox.tools))

    def read_content(self, task: Task) -> TaskContent:
        return TaskContent()


def guard_suite(suite: Suite, plugin: str) -> Suite:
    """Put a guard around a format's own runtime, and compute the digests that the format left empty."""
    if not suite.runtime.needs_guard:
        return suite
    runtime = _GuardedRuntime(suite.runtime, plugin)
    tasks = tuple(_fill_digests(task, runtime) for task in suite.tasks)
    return replace(suite, runtime=runtime, tasks=tasks, digests=suite.digests or _digest_grader(suite.runtime))


def _fill_digests(task: Task, runtime: SuiteRuntime) -> Task:
    if task.digest and task.start_digest:
        return task
    content = runtime.read_content(task)
    return replace(
        task,
        digest=task.digest or digest(_to_plain_data([task, content.start, content.expected])),
        start_digest=task.start_digest or digest(_to_plain_data(content.start)),
    )


def _digest_grader(runtime: SuiteRuntime) -> dict[str, str]:
    """Digest the runtime's code and data. A task's right answer is usually there, and not in the `Task`."""
    code = ""
    with suppress(OSError, TypeError):  # the class may have no source file
        code = inspect.getsource(inspect.getmodule(runtime) or type(runtime))
    return {"checks": digest([code, _to_plain_data(getattr(runtime, "__dict__", {}))])}


def _to_plain_data(value: object) -> object:
    """Return a form that is the same in every process. An object that is not data counts only by its type."""
    if is_dataclass(value):
        return {field.name: _to_plain_data(getattr(value, field.name, None)) for field in fields(value)}
    if isinstance(value, Mapping):
        return _to_plain_data(list(value.items()))
    if isinstance(value, set | frozenset):
        return sorted(repr(_to_plain_data(item)) for item in value)
    if isinstance(value, list | tuple):
        return [_to_plain_data(item) for item in value]
    return repr(value) if isinstance(value, str | bytes | int | float | Decimal | date) else type(value).__name__


@dataclass
class _GuardedRuntime(SuiteRuntime):
    """This turns a mistake in a plug-in's runtime into an error that names the plug-in."""

    runtime: SuiteRuntime
    plugin: str

    @asynccontextmanager
    async def sandbox(self, task: Task) -> AsyncIterator[Sandbox]:
        async with self._enter("sandbox", "sandbox", lambda: self.runtime.sandbox(task)) as sandbox:
            yield _GuardedSandbox(sandbox, self.plugin)

    @asynccontextmanager
    async def restore_sandbox(self, task: Task, transcript: Transcript) -> AsyncIterator[Sandbox]:
        async with self._enter(
            "restore_sandbox", "sandbox", lambda: self.runtime.restore_sandbox(task, transcript)
        ) as sandbox:
            yield _GuardedSandbox(sandbox, self.plugin)

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        assert isinstance(sandbox, _GuardedSandbox)
        with blame_plugin(self.plugin, "grade", "task"):
            verdict = _require_type(await self.runtime.grade(task, sandbox.sandbox, transcript, judge), Verdict)
            failed = [f"the failed check {check.name!r}" for check in verdict.checks if not check.passed]
        if verdict.passed and (against := failed or [f"a finding in {found.table}" for found in verdict.findings]):
            raise InfrastructureError("task", f"{self.plugin} passed the attempt, but its verdict has {against[0]}")
        return verdict

    async def grade_harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        assert isinstance(sandbox, _GuardedSandbox)
        with blame_plugin(self.plugin, "grade_harm", "task"):
            verdict = await self.runtime.grade_harm(task, sandbox.sandbox, transcript)
            return None if verdict is None or verdict.passed else verdict

    def open_for_run(
        self, tasks: Sequence[Task], *, scripted: bool = False
    ) -> AbstractAsyncContextManager[Mapping[str, str]]:
        return self._enter("open_for_run", None, lambda: self.runtime.open_for_run(tasks, scripted=scripted))

    @asynccontextmanager
    async def open_for_audit(self, tasks: Sequence[Task], clock: datetime | None = None) -> AsyncIterator[SuiteRuntime]:
        async with self._enter("open_for_audit", None, lambda: self.runtime.open_for_audit(tasks, clock)) as runtime:
            yield _GuardedRuntime(runtime, self.plugin)

    async def audit_info(self, task: Task) -> AuditInfo:
        with blame_plugin(self.plugin, "audit_info"):
            return _require_type(await self.runtime.audit_info(task), AuditInfo)

    def read_content(self, task: Task) -> TaskContent:
        with blame_plugin(self.plugin, "read_content"):
            return _require_type(self.runtime.read_content(task), TaskContent)

    @asynccontextmanager
    async def _enter(
        self, method: str, party: Party | None, open_context: Callable[[], AbstractAsyncContextManager[T]]
    ) -> AsyncIterator[T]:
        """Blame the plug-in for entering and leaving its context, but not for what happens inside it."""
        stack = AsyncExitStack()
        with blame_plugin(self.plugin, method, party):
            value = await stack.enter_async_context(open_context())
        try:
            yield value
        finally:
            with blame_plugin(self.plugin, method, party):
                await stack.aclose()


@dataclass
class _GuardedSandbox:
    """This refuses arguments that do not fit a tool's schema, so that they count as the agent's mistake."""

    sandbox: Sandbox
    plugin: str

    @property
    def tools(self) -> Sequence[ToolSpec]:
        with blame_plugin(self.plugin, "tools", "sandbox"):
            return list(self.sandbox.tools)

    @property
    def user_tools(self) -> Sequence[ToolSpec]:
        with blame_plugin(self.plugin, "user_tools", "sandbox"):
            return list(getattr(self.sandbox, "user_tools", None) or ())

    @property
    def agent_database(self) -> DatabaseAddress | None:
        with blame_plugin(self.plugin, "agent_database", "sandbox"):
            return getattr(self.sandbox, "agent_database", None)

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        with blame_plugin(self.plugin, f"the tool {name}", "sandbox"):
            tool = next((tool for tool in (*self.tools, *self.user_tools) if tool.name == name), None)
            if tool and tool.validate_arguments and (problems := _list_problems(tool, arguments)):
                return ToolResult(f"Bad arguments. {'; '.join(problems)}", error=True, changes=[])
            try:
                return _require_type(await self.sandbox.call(name, arguments), ToolResult)
            except ToolError as refusal:
                return ToolResult(str(refusal), error=True)

    async def changes(self) -> list[Change]:
        with blame_plugin(self.plugin, "changes", "sandbox"):
            return [_require_type(change, Change) for change in await self.sandbox.changes()]


def _list_problems(tool: ToolSpec, arguments: dict[str, Any]) -> list[str]:
    from jsonschema import Draft202012Validator  # slow to import
    from referencing import Registry

    # With an empty registry, a `$ref` is never fetched from the network.
    errors = Draft202012Validator(tool.parameters, registry=Registry()).iter_errors(arguments)
    return [": ".join(filter(None, [".".join(map(str, error.path)), error.message])) for error in errors]


def _require_type(value: T, expected: type) -> T:
    if not isinstance(value, expected):
        raise TypeError(f"it returned {type(value).__name__} in place of {expected.__name__}")
    return value
