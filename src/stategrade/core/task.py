"""Define a task in a form that is independent of the file format that it came from."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from stategrade.core.events import Event
from stategrade.core.io.text import digest


@dataclass(frozen=True, slots=True)
class ToolStep:
    """A step of a solution or a replay that calls a tool."""

    tool: str
    arguments: dict[str, Any]
    fails: bool = False  # in a solution: the tool is expected to refuse the call
    by_user: bool = False  # the user calls one of their own tools
    returns: Any = field(default=None, repr=False)  # in a solution: labels for parts of the result


@dataclass(frozen=True, slots=True)
class SayStep:
    """A step of a solution or a replay that sends a message to the user."""

    text: str


Step = ToolStep | SayStep


@dataclass(frozen=True, slots=True)
class UserBrief:
    """The goal and facts that only the simulated user knows."""

    goal: str = ""
    knows: Mapping[str, str] = field(default_factory=dict)
    background: str = ""
    opens: bool = False  # a user that can write its own first message does so, in place of the task's request


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits on the length of one conversation."""

    turns: int = 100  # replies of the agent's model
    replies: int = 10  # replies of the simulated user
    # A format's own limit. It gets the events so far, and the number of extra turns that a difficult user has taken.
    is_reached: Callable[[Sequence[Event], int], bool] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class HistoryMessage:
    """A message of a recorded conversation that an attempt continues."""

    role: Literal["system", "user", "agent", "tool"]
    text: str = ""
    calls: tuple[tuple[str, ToolStep], ...] = ()  # the agent's tool calls, each with its id
    call_id: str = ""  # in a tool message: the id of the call that it answers


@dataclass(frozen=True, slots=True)
class Task:
    """One request from a user, with what is needed to simulate that user and to run an agent on it."""

    id: str
    request: str
    policy: str = ""
    instructions: str | None = None  # replaces the built-in loop's first system message
    user: UserBrief = UserBrief()
    solution: tuple[Step, ...] | None = None
    needs_judge: bool = False
    domain: str | None = None
    tags: tuple[str, ...] = ()
    limits: Limits = Limits()
    digest: str = ""  # changes when anything that the task's own file says changes
    content: str = ""  # a digest that is equal for tasks with the same request and records, whatever their ids
    history: tuple[HistoryMessage, ...] = ()  # the conversation before the request
    fill: "Callable[[Task, Any], Task] | None" = field(default=None, compare=False, repr=False)  # resolves placeholders
    start_digest: str = ""  # a digest of the records that the task adds to the starting state

    @property
    def has_fixed_request(self) -> bool:
        """Return whether every attempt starts with exactly `request`."""
        return self.fill is None and not self.user.opens

    def resolve_placeholders(self, sandbox: object) -> "Task":
        """Return the task with its placeholders resolved to values from this attempt's sandbox."""
        return self if self.fill is None else replace(self.fill(self, sandbox), fill=None)


def sample_tasks(domains: Mapping[str, str | None], size: int) -> set[str]:
    """Choose `size` task ids for `--sample`. `domains` maps each task's id to its domain.

    The ids are the start of one fixed order in which each domain keeps its share, so a larger sample contains every
    smaller one.
    """
    by_domain = defaultdict[str | None, list[str]](list)
    for task, domain in domains.items():
        by_domain[domain].append(task)
    positions = {
        task: ((rank + 0.5) / len(ids), digest(task))
        for ids in by_domain.values()
        for rank, task in enumerate(sorted(ids, key=digest))
    }
    return set(sorted(positions, key=positions.__getitem__)[:size])
