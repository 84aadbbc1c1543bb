"""The seams between an episode and the things that it drives."""

import json
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar, runtime_checkable

from stategrade.core.attempt import Check, Transcript, Verdict
from stategrade.core.changes import Change, Row, Schema
from stategrade.core.events import Event, Sent
from stategrade.core.file_hooks.suite_files import SuiteFiles
from stategrade.core.task import Step, Task

# MERGED: How another process loads a suite.
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class SuiteLoader(Generic[T]):
    load: Callable[[str], T]  # it must pickle
    folder: Path | None  # all that another machine needs; None for a bundled world
    name: str  # what follows the folder in the name to load, or else that whole name
    copies_are_light: bool = True  # so a run may load it in several processes unasked

    def follow(self, folder: Path | None = None) -> T:
        """`folder` is where the suite's own has been copied to."""
        return self.load(f"{folder or self.folder or ''}{self.name}")


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema
    irreversible: bool = False
    ends_conversation: bool = False
    user: bool = False  # it belongs to the user
    direct_response: str | None = field(default=None, repr=False)  # a template over its result, shown to the user

    def for_openai(self) -> dict[str, Any]:
        """An item of `tools` in a chat completion."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    def for_anthropic(self) -> dict[str, Any]:
        """An item of `tools` in a request to the Messages API."""
        return {"name": self.name, "description": self.description, "input_schema": self.parameters}


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    error: bool = False
    changes: list[Change] | None = None  # None where they are costly to read
    clock_read_at: str | None = field(default=None, repr=False)  # a place in the tool's code, where that can be seen
    shown: str | None = field(default=None, repr=False, kw_only=True)  # its direct response, which the user has seen

    def __str__(self) -> str:
        return self.text

    def json(self) -> Any:
        """The text, parsed. Raises ValueError if it is not JSON, as that of an error seldom is."""
        try:
            return json.loads(self.text)
        except ValueError:
            raise ValueError(f"the tool's {'error' if self.error else 'result'} is not JSON: {self.text}") from None


@dataclass(frozen=True, slots=True)
class RelayedResult(ToolResult):
    """From a sandbox that stands in front of another, with what reached that one."""

    reached: list[Sent] | None = None


@dataclass(frozen=True, slots=True)
class DatabaseAddress:
    url: str = field(repr=False)  # it may hold a password
    path: str | None = None  # of a SQLite file


class Sandbox(Protocol):
    """One attempt's own backend. It raises `InfrastructureError` for anything that is not the agent's doing."""

    @property
    def tools(self) -> Sequence[ToolSpec]: ...

    @property
    def user_tools(self) -> Sequence[ToolSpec]:
        """Those that only the user may call. They are not among `tools`."""

    @property
    def handed_database(self) -> DatabaseAddress | None:
        """Only where the suite has no tools, so that the agent brings its own."""

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult: ...

    async def changes(self) -> list[Change]:
        """The net changes since the start."""


@runtime_checkable
class SharedSandbox(Protocol):
    """A sandbox that another process may write to, also after it has answered."""

    may_change: bool  # something may still write, and has not been waited for

    @property
    def writes_late(self) -> bool:
        """Whether a solution of the suite was seen to write after its last answer."""

    async def settle(self, *, keep_turn: bool = False) -> None:
        """Wait for the settle time if something may still write. The caller's turn goes to other work meanwhile."""


async def settle(sandbox: Sandbox) -> None:
    """Wait for late writes, in a sandbox that can have any."""
    if isinstance(sandbox, SharedSandbox):
        await sandbox.settle()


class Judge(Protocol):
    async def check(self, rubric: str, events: Sequence[Event]) -> Check:
        """Decide a rubric on the messages and calls of one attempt."""

    async def holds(self, question: str, text: str) -> bool:
        """The yes or no of `question`, asked about `text`."""

    async def reply(self, messages: Sequence[tuple[str, str]]) -> str:
        """Its words after a prompt that is not ours. Each message has the role system, user or assistant."""


@dataclass(frozen=True, slots=True)
class AcceptedOutcome:
    """One right way for a task to end."""

    solution: tuple[Step, ...] | None
    required: list[Change] | None = None  # None where the backend grades in a way of its own


@dataclass(frozen=True)
class AuditInfo:
    """What an audit may know about a task, and an agent may not."""

    ends: Sequence[AcceptedOutcome]
    tools: Sequence[ToolSpec]
    schema: Schema  # it may leave out tables and columns that it has nothing to say about
    records: Mapping[str, Sequence[Row]]  # at the start: the task's own rows, then some or all of the shared ones
    knowledge: Callable[[str], str]  # the knowledge base, or the part of it that is about some words
    grading: Hashable  # equal for tasks that grade the same fields in the same way
    now: datetime | None = None  # the suite's own time
    holds_wall_clock: bool = False  # at `now`
    tools_on_its_clock: Collection[str] = ()  # those of servers whose clocks a run starts at `now`
    other_processes: bool = False  # a server or a database, with a clock that may be out of reach
    refusal: str | None = None  # why a run would not grade this task
    # Further reasons for a run to refuse the task, which do not keep an audit from grading it.
    objections: Sequence[tuple[Literal["solution_fails", "graded_free_text"], str]] = ()
    unrepeatable: bool = False  # the refusal is that its solution ends differently each time


class SuiteRuntime(Protocol):
    """How a suite's tasks are set up and graded."""

    def running(
        self, tasks: Sequence[Task], *, scripted: bool = False
    ) -> AbstractAsyncContextManager[Mapping[str, str]]:
        """Start what `tasks` share, and refuse any that cannot be graded. Yields the conditions to record.

        A `scripted` agent costs nothing, so it may also play the tasks that only its very words would pass.
        """

    def sandbox(self, task: Task) -> AbstractAsyncContextManager[Sandbox]: ...

    def restored(self, task: Task, transcript: Transcript) -> AbstractAsyncContextManager[Sandbox]:
        """A sandbox to grade a stored attempt in. Raises `InfrastructureError` if its end state cannot be had again."""

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        """The verdict on what is in `sandbox`. With no judge, rubrics are left out."""

    async def harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        """Return a failed verdict if an unfinished attempt has done wrong that nothing could have mended."""

    def audited(
        self, tasks: Sequence[Task], clock: datetime | None = None
    ) -> AbstractAsyncContextManager["SuiteRuntime"]:
        """As `running`, but it refuses no task. If it holds its tools' wall clock, it holds it at `clock`."""

    async def audit_info(self, task: Task) -> AuditInfo:
        """Inside `audited`, and before the task's first sandbox."""


class Invariants(Protocol):
    async def broken(self, task: str, sandbox: Sandbox, events: Sequence[Event]) -> dict[str, str]:
        """Those that do not hold in `sandbox` now, each with its message."""


@dataclass(frozen=True)
class SuiteCapabilities:
    """What a run, its faults and its safeguards may know of a suite. None of it says how any task should end."""

    toolsets: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by a tag, or a glob of task ids
    invariants: Invariants | None = None
    ungraded_tables: frozenset[str] = frozenset()
    hands_database: bool = False
    one_sandbox_at_a_time: bool = False
    is_in_memory: bool = False
    files: SuiteFiles | None = None  # that its code uses
    checks_see_tools: bool = False  # they may read state that the tools keep in a module
    most_settling: int = 0  # the sandboxes that may wait for late writes at once, beside those that work
    open_files: int = 0  # that one sandbox holds
    most_sandboxes: Callable[[], int | None] = lambda: None  # that a database server has room for now
    # Keeps an agent from the suite's source. It takes the words that say where an own agent's code is.
    guard_source: Callable[[Sequence[str] | None], AbstractContextManager[object]] = nullcontext


@dataclass(frozen=True)
class Suite:
    name: str
    tasks: tuple[Task, ...] = field(repr=False)
    runtime: SuiteRuntime = field(repr=False)
    source: str  # what loads it again
    digests: Mapping[str, str] = field(repr=False)  # one for each part that the tasks share
    now: str | None = None  # the time that was given in place of its own
    recipe: "SuiteLoader[Suite] | None" = field(default=None, repr=False)  # None if only one process may use it
    capabilities: SuiteCapabilities = field(default_factory=SuiteCapabilities, repr=False)
