"""What a run file holds beside its attempts."""

from dataclasses import dataclass, field
from typing import Any

from stategrade.core.attempt import Role


@dataclass(frozen=True, slots=True)
class RunInfo:
    suite: str
    agent: str
    scripted: bool = False
    user: str | None = None
    judge: str | None = None
    state_only: bool = False
    seed: int | None = None
    source: str | None = None  # where the suite was loaded from
    now: str | None = None  # the time that was given in place of the suite's
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by role; never a key
    conditions: dict[str, str] = field(default_factory=dict)  # the clock, the search, and the like
    identity: dict[str, str] = field(default_factory=dict)  # what must be the same to resume, by its name in words
    stop_at_first_failure: bool = False  # so a task's number of attempts depends on their results
    imported_from: str | None = None  # the format, for results that another harness made
    started: str | None = None
    regraded: str | None = None
    version: str | None = None  # of stategrade
    safeguard_model: str | None = None  # where a safeguard asks one
    suite_tasks: int | None = None  # of which the run may have only some
    agent_inputs: dict[str, str] | None = None  # digests of an own agent's files and variables
    suite_inputs: dict[str, dict[str, str]] | None = None  # of the files that its tools, servers and checks load
    utc_offset: int | None = None  # of the local time zone when the run began, in seconds

    @property
    def models(self) -> dict[Role, str | None]:
        return {"agent": self.agent, "user": self.user, "judge": self.judge, "safeguard": self.safeguard_model}


@dataclass(frozen=True, slots=True)
class TaskInfo:
    id: str
    planned: int  # attempts; 0 for a task that the agent skipped
    domain: str | None = None
    tags: tuple[str, ...] = ()
    needs_judge: bool = False
    digest: str = ""
    system: tuple[str, ...] = ()  # the digests of the agent's system messages, which are stored once
    start: dict[str, str] = field(default_factory=dict)  # digests of what its attempts met
