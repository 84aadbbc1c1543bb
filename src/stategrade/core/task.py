"""A task as plain data, whatever file it came from."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from stategrade.core.io.text import digest


# MERGED: Draws the tasks of `--sample`.
def sample_tasks(domains: Mapping[str, str | None], size: int) -> set[str]:
    """Return the first ids of one fixed order, in which each domain keeps its share. So samples are nested."""
    by_domain = defaultdict[str | None, list[str]](list)
    for task, domain in domains.items():
        by_domain[domain].append(task)
    places = {
        task: ((rank + 0.5) / len(ids), digest(task))
        for ids in by_domain.values()
        for rank, task in enumerate(sorted(ids, key=digest))
    }
    return set(sorted(places, key=places.__getitem__)[:size])


@dataclass(frozen=True, slots=True)
class ToolStep:
    tool: str
    arguments: dict[str, Any]
    fails: bool = False  # in a solution: the tool is meant to refuse
    by_user: bool = False  # the user calls one of their own tools
    returns: Any = field(default=None, repr=False)  # in a solution: labels for parts of the result


@dataclass(frozen=True, slots=True)
class SayStep:
    text: str


Step = ToolStep | SayStep


@dataclass(frozen=True, slots=True)
class UserBrief:
    """What only the simulated user knows."""

    goal: str = ""
    knows: Mapping[str, str] = field(default_factory=dict)
    background: str = ""
    may_leave: bool = True


@dataclass(frozen=True, slots=True)
class Limits:
    turns: int = 100  # replies of the agent's model
    replies: int = 10  # replies of the simulated user
    actions: int | None = None  # the agent's messages and its batches of calls, each counted as one


@dataclass(frozen=True, slots=True)
class Earlier:
    """A message of a recorded conversation that an attempt goes on from."""

    role: Literal["system", "user", "agent", "tool"]
    text: str = ""
    calls: tuple[tuple[str, ToolStep], ...] = ()  # the agent's, each with its id
    call_id: str = ""  # of the call that a tool answers


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    request: str
    policy: str = ""
    instructions: str | None = None  # the built-in loop's first system message, where the suite has its own
    user: UserBrief = UserBrief()
    solution: tuple[Step, ...] | None = None
    needs_judge: bool = False
    domain: str | None = None
    tags: tuple[str, ...] = ()
    limits: Limits = Limits()
    digest: str = ""  # changes when anything that the task's own file says changes
    content: str = ""  # the same for tasks that ask the same of the same records, whatever they are called
    history: tuple[Earlier, ...] = ()  # before the request; a new sandbox is in the state that it left
    fill: "Callable[[Task, Any], Task] | None" = field(default=None, compare=False, repr=False)
    start_digest: str = ""  # of the records that the task itself adds to the start

    def met_in(self, sandbox: object) -> "Task":
        """With its words filled in, where they name values that only an attempt's own sandbox knows."""
        return self if self.fill is None else replace(self.fill(self, sandbox), fill=None)
