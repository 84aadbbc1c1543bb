"""Define the records that a run file stores in addition to its attempts."""

from dataclasses import dataclass, field
from typing import Any

from stategrade.core.attempt import Role, SettingInForce

TASKS_CHOSEN = "tasks chosen"  # the condition of a run whose tasks are those that failed in another


@dataclass(frozen=True, slots=True)
class RunInfo:
    """Describes how a run was set up."""

    suite: str
    agent: str  # its --label, if it has one
    scripted: bool = False
    user: str | None = None
    judge: str | None = None
    state_only: bool = False
    seed: int | None = None
    source: str | None = None  # where the suite was loaded from
    now: str | None = None  # the value of --now, which overrides the suite's time
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by role; never contains an API key
    conditions: dict[str, str] = field(default_factory=dict)  # such as the clock and the search engine
    identity: dict[str, str] = field(default_factory=dict)  # what must not change for a resume, by readable name
    stop_at_first_failure: bool = False  # if true, the number of attempts at a task depends on their results
    imported_from: str | None = None  # the format, for results that another harness made
    started: str | None = None
    regraded: str | None = None
    version: str | None = None  # of stategrade
    safeguard_model: str | None = None  # the model that a safeguard calls, if any
    suite_tasks: int | None = None  # the size of the whole suite; the run may cover only a part
    agent_inputs: dict[str, str] | None = None  # digests of an external agent's files and environment variables
    suite_inputs: dict[str, dict[str, str]] | None = None  # digests of files that tools, servers and checks load
    utc_offset: int | None = None  # of the local time zone when the run began, in seconds
    in_force: dict[str, dict[str, SettingInForce]] = field(default_factory=dict)  # by role; with the defaults
    agent_spec: str | None = None  # what --agent named, if `agent` is a label
    commits: dict[str, str] = field(default_factory=dict)  # of the suite and the agent, where git tracks them

    @property
    def unlabelled_agent(self) -> str:
        return self.agent_spec or self.agent

    @property
    def models(self) -> dict[Role, str | None]:
        return {
            "agent": self.unlabelled_agent,
            "user": self.user,
            "judge": self.judge,
            "safeguard": self.safeguard_model,
        }


@dataclass(frozen=True, slots=True)
class TaskInfo:
    """Describes one task of a run."""

    id: str
    planned: int  # the number of attempts; 0 for a task that the agent skipped
    domain: str | None = None
    tags: tuple[str, ...] = ()
    needs_judge: bool = False
    digest: str = ""
    system: tuple[str, ...] = ()  # the digests of the agent's system messages, which are stored once
    start: dict[str, str] = field(default_factory=dict)  # digests of the state that its attempts started from
