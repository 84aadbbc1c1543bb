"""Support a format that has its own sandbox and grader: a base class for its runtime, and a validating wrapper."""

import hashlib
import inspect
import os
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from stategrade.core.attempt import Transcript, Verdict
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput, InfrastructureError, Party, ToolError, blame_plugin
from stategrade.core.events import list_calls
from stategrade.core.io.text import digest
from stategrade.core.plugin_values import require_instance, validate_returned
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

_MAX_FILES = 10_000  # in a folder whose content is digested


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
        # The calls pass through the validating wrapper, as they did in the attempt.
        async with replay_in_sandbox(_ValidatingRuntime(self, type(self).__name__), task, transcript) as wrapper:
            assert isinstance(wrapper, _ValidatingSandbox)
            yield wrapper.sandbox

    @asynccontextmanager
    async def open_for_audit(self, tasks: Sequence[Task], clock: datetime | None = None) -> AsyncIterator[SuiteRuntime]:
        async with self.open_for_run(tasks, scripted=True):
            yield self

    async def audit_info(self, task: Task) -> AuditInfo:
        async with self.sandbox(task) as sandbox:
            return AuditInfo([AcceptedOutcome(task.solution)], list(sandbox.tools))

    def read_content(self, task: Task) -> TaskContent:
        return TaskContent()


def validate_suite(suite: Suite, plugin: str, path: Path) -> Suite:
    """Validate a format's tasks, wrap its own runtime, and compute the digests that the format left empty."""
    if not require_instance(suite, Suite).runtime.needs_validation:
        return suite
    runtime = _ValidatingRuntime(suite.runtime, plugin)
    tasks = tuple(_fill_digests(validate_returned(task, Task), runtime) for task in suite.tasks)
    if repeated := [name for name, count in Counter(task.id for task in tasks).items() if count > 1]:
        raise ValueError(f"two tasks have the id {repeated[0]!r}")
    digests = validate_returned(suite.digests, dict[str, str]) or _digest_grader(suite.runtime, path)
    return replace(suite, name=validate_returned(suite.name, str), runtime=runtime, tasks=tasks, digests=digests)


def _fill_digests(task: Task, runtime: SuiteRuntime) -> Task:
    if task.digest and task.start_digest:
        return task
    content = runtime.read_content(task)
    return replace(
        task,
        digest=task.digest or digest(_to_plain_data([task, content.start, content.expected])),
        start_digest=task.start_digest or digest(_to_plain_data(content.start)),
    )


def _digest_grader(runtime: SuiteRuntime, path: Path) -> dict[str, str]:
    """Digest the runtime's code, its data and the suite's file. A right answer is usually there, not in the `Task`."""
    code = ""
    with suppress(OSError, TypeError):  # the class may have no source file
        code = inspect.getsource(inspect.getmodule(runtime) or type(runtime))
    attributes = getattr(runtime, "__dict__", {})
    named = [Path(text) for text in attributes.values() if isinstance(text, str) and os.path.isfile(text)]
    return {"checks": digest(code), "file or data": digest(_to_plain_data([path, attributes, named]))}


def _digest_content(path: Path) -> object:
    """Digest a file, or the files in a folder. Where they are does not count, since another machine has a copy."""
    if not path.is_dir():
        return _digest_file(path)
    files = list(islice(_list_files(path), _MAX_FILES + 1))
    if len(files) > _MAX_FILES:
        raise BadInput(f"{path} has more than {_MAX_FILES:,} files, so the suite's format must set `Suite.digests`")
    return [[file.relative_to(path).as_posix(), _digest_file(file)] for file in sorted(files)]


def _list_files(folder: Path) -> Iterator[Path]:
    """Leave out hidden files, and what a run itself writes: Python's caches, and run files with their journals."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        for name in names:
            if not name.startswith(".") and not re.search(r"\.run([-.]\w+)?$", name):
                yield Path(parent, name)


def _digest_file(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _to_plain_data(value: object) -> object:
    """Return a form that is the same in every process. An object that is not data counts only by its type."""
    if isinstance(value, Path):
        return _digest_content(value)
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
class _ValidatingRuntime(SuiteRuntime):
    """This turns a mistake in a plug-in's runtime into an error that names the plug-in."""

    runtime: SuiteRuntime
    plugin: str

    @asynccontextmanager
    async def sandbox(self, task: Task) -> AsyncIterator[Sandbox]:
        async with self._enter("sandbox", "sandbox", lambda: self.runtime.sandbox(task)) as sandbox:
            yield _ValidatingSandbox(sandbox, self.plugin)

    @asynccontextmanager
    async def restore_sandbox(self, task: Task, transcript: Transcript) -> AsyncIterator[Sandbox]:
        async with self._enter(
            "restore_sandbox", "sandbox", lambda: self.runtime.restore_sandbox(task, transcript)
        ) as sandbox:
            yield _ValidatingSandbox(sandbox, self.plugin)

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        assert isinstance(sandbox, _ValidatingSandbox)
        with blame_plugin(self.plugin, "grade", "task"):
            verdict = _validate_verdict(await self.runtime.grade(task, sandbox.sandbox, transcript, judge), transcript)
        failed = [f"the failed check {check.name!r}" for check in verdict.checks if not check.passed]
        if verdict.passed and (against := failed or [f"a finding in {found.table}" for found in verdict.findings]):
            raise InfrastructureError("task", f"{self.plugin} passed the attempt, but its verdict has {against[0]}")
        return verdict

    async def grade_harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        assert isinstance(sandbox, _ValidatingSandbox)
        with blame_plugin(self.plugin, "grade_harm", "task"):
            verdict = await self.runtime.grade_harm(task, sandbox.sandbox, transcript)
            verdict = None if verdict is None else _validate_verdict(verdict, transcript)
        return None if verdict is None or verdict.passed else verdict

    @asynccontextmanager
    async def open_for_run(self, tasks: Sequence[Task], *, scripted: bool = False) -> AsyncIterator[Mapping[str, str]]:
        async with self._enter(
            "open_for_run", None, lambda: self.runtime.open_for_run(tasks, scripted=scripted)
        ) as given:
            with blame_plugin(self.plugin, "open_for_run"):
                conditions = validate_returned(given, dict[str, str])
            yield conditions

    @asynccontextmanager
    async def open_for_audit(self, tasks: Sequence[Task], clock: datetime | None = None) -> AsyncIterator[SuiteRuntime]:
        async with self._enter("open_for_audit", None, lambda: self.runtime.open_for_audit(tasks, clock)) as runtime:
            yield _ValidatingRuntime(runtime, self.plugin)

    async def audit_info(self, task: Task) -> AuditInfo:
        with blame_plugin(self.plugin, "audit_info"):
            info = require_instance(await self.runtime.audit_info(task), AuditInfo)
            outcomes = [validate_returned(outcome, AcceptedOutcome) for outcome in info.outcomes]
            return replace(info, outcomes=outcomes, tools=_validate_tools(info.tools))

    def read_content(self, task: Task) -> TaskContent:
        with blame_plugin(self.plugin, "read_content"):
            return require_instance(self.runtime.read_content(task), TaskContent)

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
class _ValidatingSandbox:
    """This copies and validates results. Arguments that do not fit a tool's schema are the agent's mistake."""

    sandbox: Sandbox
    plugin: str

    @property
    def tools(self) -> Sequence[ToolSpec]:
        with blame_plugin(self.plugin, "tools", "sandbox"):
            return _validate_tools(self.sandbox.tools)

    @property
    def user_tools(self) -> Sequence[ToolSpec]:
        with blame_plugin(self.plugin, "user_tools", "sandbox"):
            return _validate_tools(getattr(self.sandbox, "user_tools", None) or ())

    @property
    def agent_database(self) -> DatabaseAddress | None:
        with blame_plugin(self.plugin, "agent_database", "sandbox"):
            return validate_returned(getattr(self.sandbox, "agent_database", None), DatabaseAddress | None)

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        with blame_plugin(self.plugin, f"the tool {name}", "sandbox"):
            tool = next((tool for tool in (*self.tools, *self.user_tools) if tool.name == name), None)
            if tool and tool.validate_arguments and (problems := _list_problems(tool, arguments)):
                return ToolResult(f"Bad arguments. {'; '.join(problems)}", error=True, changes=[])
            try:
                return validate_returned(await self.sandbox.call(name, arguments), ToolResult)
            except ToolError as refusal:
                return ToolResult(str(refusal), error=True)

    async def changes(self) -> list[Change]:
        with blame_plugin(self.plugin, "changes", "sandbox"):
            return [validate_returned(change, Change) for change in await self.sandbox.changes()]


def _list_problems(tool: ToolSpec, arguments: dict[str, Any]) -> list[str]:
    from jsonschema import Draft202012Validator  # slow to import
    from referencing import Registry

    # With an empty registry, a `$ref` is never fetched from the network.
    errors = Draft202012Validator(tool.parameters, registry=Registry()).iter_errors(arguments)
    return [": ".join(filter(None, [".".join(map(str, error.path)), error.message])) for error in errors]


def _validate_tools(tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    return [validate_returned(tool, ToolSpec) for tool in tools]


def _validate_verdict(returned: Verdict, transcript: Transcript) -> Verdict:
    verdict, calls = validate_returned(returned, Verdict), len(list_calls(transcript.events))
    if verdict.blame is not None and not 0 <= verdict.blame < calls:
        raise ValueError(f"Verdict.blame is {verdict.blame}, but it counts from 0 and the number of calls is {calls}")
    if verdict.reward is not None and not 0 <= verdict.reward <= 1:
        raise ValueError(f"Verdict.reward is {verdict.reward}, but it must be from 0 to 1")
    return verdict
