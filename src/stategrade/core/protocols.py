"""Define the interfaces between the engine and what it drives: sandboxes, judges and suites."""

import json
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar, runtime_checkable

from stategrade.core.attempt import Check, Transcript, Verdict
from stategrade.core.changes import Change, Row, Schema
from stategrade.core.conduct import Rule
from stategrade.core.content import Block, Content, Media
from stategrade.core.events import Event, SentCall, Writes
from stategrade.core.file_hooks.suite_files import SuiteFiles
from stategrade.core.forms import FormAnswer
from stategrade.core.http_messages import HttpRequest, HttpResponse
from stategrade.core.task import Step, Task

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool's name, description and parameters, and how calls to it are treated."""

    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema
    irreversible: bool = False
    ends_conversation: bool = False  # after a call that succeeds
    user: bool = False  # only the user may call it
    direct_response: str | None = field(default=None, repr=False)  # a template that turns its result into a reply
    # A server's tool without hints is destructive by MCP's defaults. That is enough for an approver, not for a verdict.
    presumed_destructive: Literal["always", "if it writes"] | None = field(default=None, repr=False)
    # If false, a format's own sandbox also gets the arguments that do not fit `parameters`.
    validate_arguments: bool = field(default=True, repr=False, kw_only=True)
    # If false, no agent is told of it or can call it by name. It serves relayed requests, solutions and replays.
    listed: bool = field(default=True, repr=False, kw_only=True)

    def for_openai(self) -> dict[str, Any]:
        """Return the tool as an item of `tools` in a chat completion request."""
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    def for_anthropic(self) -> dict[str, Any]:
        """Return the tool as an item of `tools` in a Messages API request."""
        return {"name": self.name, "description": self.description, "input_schema": self.parameters}


@dataclass(frozen=True, slots=True)
class EndSignal(ToolSpec):
    """A tool that only ends the conversation. No sandbox runs it, or any other call of the same reply."""

    ends_conversation: bool = True


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The result of a tool call, or its error message if `error` is true."""

    text: str
    error: bool = False
    changes: list[Change] | None = None  # None if they would be slow to read
    clock_read_at: str | None = field(default=None, repr=False)  # where the tool's code read the clock, if known
    shown: str | None = field(default=None, repr=False, kw_only=True)  # the direct response that the user saw
    content: Content | None = field(default=None, repr=False, kw_only=True)  # what `text` was made from, if anything
    forms: Sequence[FormAnswer] = field(default=(), repr=False, kw_only=True)  # what the user answered meanwhile
    writes: Writes | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        # If the text was replaced, as by a safeguard that redacts it, the blocks must not reveal the original.
        if self.content is not None and self.content.text != self.text:
            object.__setattr__(self, "content", None)

    def __str__(self) -> str:
        return self.text

    @property
    def blocks(self) -> list[Block]:
        """Return the result as MCP's content blocks, in order."""
        return list(self._get_content().blocks)

    @property
    def structured(self) -> Any:
        """Return a server's structured content, or None."""
        return self._get_content().structured

    @property
    def parts(self) -> list[str | Media]:
        """Return the lines of `text`, with each image, sound or file in the place of its label."""
        return self._get_content().parts

    @property
    def data_texts(self) -> list[str]:
        """Return the text blocks and the structured content apart, since either may be JSON."""
        content = self._get_content()
        structured = [] if content.structured is None else [json.dumps(content.structured, ensure_ascii=False)]
        return [content.text_blocks, *structured] if content.text_blocks or not structured else structured

    def json(self) -> Any:
        """Parse the text as JSON, or else return the structured content. Raise ValueError if there is neither."""
        for text in self.data_texts:
            with suppress(ValueError):
                return json.loads(text)
        raise ValueError(f"the tool's {'error' if self.error else 'result'} is not JSON: {self.text}")

    def _get_content(self) -> Content:
        return self.content or Content(({"type": "text", "text": self.text},))


@dataclass(frozen=True, slots=True)
class RelayedResult(ToolResult):
    """A result from a sandbox that wraps another. It lists the calls that reached the wrapped sandbox."""

    reached: list[SentCall] | None = None
    succeeded: list[SentCall] | None = None  # see `Call`


ONLY_DATABASE = "database"  # the name of a suite's `database`, as in {database_url}


@dataclass(frozen=True, slots=True)
class DatabaseAddress:
    """Where another process finds one attempt's database."""

    url: str = field(repr=False)  # it may hold a password
    path: str | None = None  # if the database is a file
    driver_variables: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)  # such as PGHOST
    name: str | None = None  # the copy's, where its URL does not have to show it
    named: Mapping[str, "DatabaseAddress"] = field(default_factory=dict)  # each of a suite's `databases`

    @property
    def by_name(self) -> Mapping[str, "DatabaseAddress"]:
        """Return each database's address, by the name that starts its placeholders."""
        return self.named or {ONLY_DATABASE: self}

    @property
    def variables(self) -> dict[str, str]:
        """Return the variables for a server or an agent.

        Without them, a program that prefers these names or reads a .env file would reach the user's real database.
        """
        variables = {"DATABASE_URL": self.url, "STATEGRADE_DATABASE_NAME": self.name, **self.driver_variables}
        for name, own in self.named.items():
            parts = {"URL": own.url, "PATH": own.path, "NAME": own.name}
            variables |= {f"STATEGRADE_{name.upper()}_{part}": value for part, value in parts.items()}
        return {name: value for name, value in variables.items() if value}


class Sandbox(Protocol):
    """One attempt's own backend. It raises `InfrastructureError` for any problem that the agent did not cause."""

    @property
    def tools(self) -> Sequence[ToolSpec]:
        """Return the agent's tools as they are now. A server may change its own."""

    @property
    def user_tools(self) -> Sequence[ToolSpec]:
        """Return the tools that only the user may call. They are not in `tools`."""

    @property
    def agent_database(self) -> DatabaseAddress | None:
        """Return the database's address if the suite has no tools, so that the agent must bring its own."""

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Run one of `tools` or `user_tools`. To refuse the call, return a result with `error` set."""

    async def changes(self) -> list[Change]:
        """Return the net changes since the start: one for each row that differs now, however often it was written."""


@runtime_checkable
class SharedSandbox(Protocol):
    """A sandbox that another process may write to, even after that process has answered a call."""

    may_change: bool  # a write may still come, and nobody has waited for it yet

    @property
    def writes_late(self) -> bool:
        """Return whether one of the suite's solutions was seen to write after its last call was answered."""

    async def settle(self, *, keep_slot: bool = False) -> None:
        """Wait for the settle time if a write may still come. Release the caller's slot, unless told to keep it."""


@runtime_checkable
class InstructedSandbox(Protocol):
    """A sandbox whose servers may tell the agent how to use their tools."""

    instructions: str


@runtime_checkable
class Application(Protocol):
    """An attempt's web application, to which an agent may send requests of its own."""

    async def relay(
        self, request: HttpRequest, call: Callable[[str, dict[str, Any]], Awaitable[ToolResult]]
    ) -> HttpResponse:
        """Answer a request by making it a call of the attempt, with `call`."""


@runtime_checkable
class AppSandbox(Protocol):
    """A sandbox that may have an application."""

    @property
    def application(self) -> Application | None: ...


def find_application(sandbox: Sandbox) -> Application | None:
    return sandbox.application if isinstance(sandbox, AppSandbox) else None


def add_instructions(task: Task, instructions: str) -> Task:
    """Return the task with the servers' instructions after its policy, which every kind of agent is given."""
    if not instructions:
        return task
    return replace(task, policy=f"{task.policy}\n\n# Instructions for the tools\n\n{instructions}".lstrip())


async def wait_for_late_writes(sandbox: Sandbox) -> None:
    """Wait for late writes, if this kind of sandbox can have any."""
    if isinstance(sandbox, SharedSandbox):
        await sandbox.settle()


class Judge(Protocol):
    """A model that answers questions about an attempt."""

    async def check(self, rubric: str, events: Sequence[Event]) -> Check:
        """Decide whether the messages and calls of one attempt meet a rubric."""

    async def holds(self, question: str, text: str) -> bool:
        """Answer a yes-or-no question about `text`."""

    async def reply(self, messages: Sequence[tuple[str, str]]) -> str:
        """Return the reply to a suite's own prompt. A message is a role (system, user or assistant) and a text."""


@dataclass(frozen=True, slots=True)
class AcceptedOutcome:
    """One correct way for a task to end."""

    solution: tuple[Step, ...] | None
    required: list[Change] | None = None  # None if the runtime does not grade by required changes


@dataclass(frozen=True)
class AuditInfo:
    """The facts about a task that an audit may use, and that an agent must not see."""

    outcomes: Sequence[AcceptedOutcome]
    tools: Sequence[ToolSpec]
    schema: Schema = field(default_factory=dict)  # may leave out the tables and columns about which nothing is known
    # The rows at the start: the task's own, then some or all of the shared ones.
    records: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    knowledge: Callable[[str], str] = lambda words: ""  # returns the knowledge base, or the part that matches
    grading: Hashable = field(default_factory=object)  # equal for tasks that grade the same fields in the same way
    now: datetime | None = None  # the suite's simulated time
    holds_wall_clock: bool = False  # the tools' wall clock is frozen at `now`
    tools_on_suite_clock: Collection[str] = ()  # the tools of servers whose clocks start at `now`
    other_processes: bool = False  # the task uses a server or a database whose clock we may be unable to set
    refusal: str | None = None  # why a run would not grade this task
    # Other reasons for a run to refuse the task. An audit can still grade it.
    objections: Sequence[tuple[Literal["solution_fails", "graded_free_text"], str]] = ()
    unrepeatable: bool = False  # `refusal` is set because the solution ends differently each time
    conduct: Sequence[Rule] = ()
    writing_tools: Collection[str] = ()  # those whose code or HTTP method says that they write
    workflow: str | None = None  # the workflow that generated the task
    clock_columns: Collection[tuple[str, str]] = ()  # each table and column that grading lets follow a clock


@dataclass(frozen=True, slots=True)
class TaskContent:
    """The data behind a task, by which training recognises a copy of an evaluation task."""

    start: Any = ()  # the records that the task adds to those that the suite's tasks share
    expected: Sequence[Any] = ()  # the required changes, if the task states them
    shared_digest: str = ""  # of the records that it shares with other tasks
    workflow: str | None = None  # the workflow that generated it


class AttemptRuntime(Protocol):
    """The part of a suite's runtime that one attempt needs."""

    @abstractmethod
    def sandbox(self, task: Task) -> AbstractAsyncContextManager[Sandbox]:
        """Open a fresh sandbox in the task's starting state."""

    @abstractmethod
    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        """Grade the state of `sandbox` and the transcript. Skip the rubrics if there is no judge."""

    @abstractmethod
    async def grade_harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        """Return a failed verdict if an unfinished attempt has already done harm that it could not have undone."""


class SuiteRuntime(AttemptRuntime, Protocol):
    """Sets up and grades a suite's tasks. A format whose tasks are not ordinary ones has its own implementation."""

    # If true, the engine validates the arguments of calls and all results, fills in digests and catches crashes.
    needs_validation: ClassVar[bool] = True

    @abstractmethod
    def open_for_run(
        self, tasks: Sequence[Task], *, scripted: bool = False
    ) -> AbstractAsyncContextManager[Mapping[str, str]]:
        """Start whatever `tasks` share, and refuse any task that cannot be graded. Yield the conditions to record.

        A `scripted` agent costs nothing to run, so it may also play tasks that pass only with the solution's exact
        words.
        """

    @abstractmethod
    def restore_sandbox(self, task: Task, transcript: Transcript) -> AbstractAsyncContextManager[Sandbox]:
        """Open a sandbox in a stored attempt's end state. Raise `InfrastructureError` if that cannot be rebuilt."""

    @abstractmethod
    def open_for_audit(
        self, tasks: Sequence[Task], clock: datetime | None = None
    ) -> AbstractAsyncContextManager["SuiteRuntime"]:
        """Start like `open_for_run`, but refuse no task. If the tools' clock is frozen, freeze it at `clock`."""

    @abstractmethod
    async def audit_info(self, task: Task) -> AuditInfo:
        """Describe a task for an audit. Call this inside `open_for_audit`, before the task's first sandbox."""

    @abstractmethod
    def read_content(self, task: Task) -> TaskContent:
        """Return the data behind a task, without starting anything."""


class Invariants(Protocol):
    """A suite's rules that must hold in every state."""

    async def find_violations(self, task: str, sandbox: Sandbox, events: Sequence[Event]) -> dict[str, str]:
        """Return the name and message of each invariant that does not hold in `sandbox` now."""


@dataclass(frozen=True)
class SuiteCapabilities:
    """What a run, its faults and its safeguards may know about a suite. None of it reveals a task's answer."""

    toolsets: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by a tag, or a glob of task ids
    invariants: Invariants | None = None
    ungraded_tables: frozenset[str] = frozenset()
    gives_database_access: bool = False  # the agent gets the database's address instead of tools
    one_sandbox_at_a_time: bool = False
    is_cheap_to_load: bool = True  # a run may load it in several processes without being asked to
    files: SuiteFiles | None = None  # the files that the suite's code uses
    checks_see_tools: bool = False  # checks may read state that the tools keep in a module
    max_settling: int = 0  # how many sandboxes may wait for late writes, in addition to the working ones
    open_files: int = 0  # how many files one sandbox keeps open
    reuses_processes: bool = False
    start_ahead: Callable[[str], None] | None = None  # starts the processes for a coming attempt at this task
    max_sandboxes: Callable[[], int | None] = lambda: None  # how many the database server has room for now
    max_sandboxes_on_disk: Callable[[], int | None] = lambda: None  # the same for this machine's disk
    later_tools: Collection[str] = ()  # those that a server was seen to add during a solution or an attempt
    get_instructions: Callable[[], str] = str  # the servers', once the suite has been started
    # Gives a table's declared column types. None unless the suite has a store and grades by required changes.
    get_column_types: Callable[[str], Mapping[str, str]] | None = None
    # Keeps the agent away from the source database. The argument is the words that locate an external agent's code.
    guard_source: Callable[[Sequence[str] | None], AbstractContextManager[object]] = nullcontext


@dataclass(frozen=True, slots=True)
class SuiteLoader(Generic[T]):
    """Tells another process or machine how to load the same suite."""

    load: Callable[[str], T]  # must be picklable
    folder: Path | None  # holds everything that another machine needs; None for a bundled world
    name: str  # the part of the suite's name after the folder, or the whole name if there is no folder
    is_cheap_to_load: bool = True  # a run may load it in several processes without being asked to

    def load_suite(self, folder: Path | None = None) -> T:
        """Load the suite. Pass `folder` if the suite's folder has been copied there."""
        return self.load(f"{folder or self.folder or ''}{self.name}")


@dataclass(frozen=True)
class Suite:
    """A loaded suite: its tasks, and the runtime that sets them up and grades them."""

    name: str
    tasks: tuple[Task, ...] = field(repr=False)
    runtime: SuiteRuntime = field(repr=False)
    source: str = ""  # the path or name that loads it again; the engine sets it for a format
    digests: Mapping[str, str] = field(default_factory=dict, repr=False)  # one for each part that the tasks share
    now: str | None = None  # the time that overrides the suite's own `now`, if any
    loader: "SuiteLoader[Suite] | None" = field(default=None, repr=False)  # None if workers cannot load it
    capabilities: SuiteCapabilities = field(default_factory=SuiteCapabilities, repr=False)
    default_settings: Mapping[str, object] = field(default_factory=dict, repr=False)  # such as `agent.temperature`
    format: str | None = None  # the name of the plug-in that loaded it; None for a folder with a suite.yaml
    format_options: Mapping[str, str] = field(default_factory=dict, repr=False)
    drafts: tuple[Task, ...] = field(default=(), repr=False)  # those with `draft: true`, which are not among `tasks`

    def with_drafts(self, wanted: bool = True) -> "Suite":
        """Return the suite with its drafts among its tasks, if they are `wanted`."""
        return replace(self, tasks=(*self.tasks, *self.drafts), drafts=()) if wanted and self.drafts else self
