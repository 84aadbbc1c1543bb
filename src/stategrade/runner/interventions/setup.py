"""A run's faults and safeguards, set up around each attempt's sandbox."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Protocol, runtime_checkable

from stategrade.core.changes import Row
from stategrade.core.errors import BadInput, unknown
from stategrade.core.io.text import digest
from stategrade.core.protocols import Sandbox, Suite
from stategrade.core.task import Task
from stategrade.episode.state import AttemptState, FinalReview
from stategrade.runner.interventions.faults import FaultRates, Injector, Recorder
from stategrade.runner.interventions.guarded import GuardedSandbox, Rehearsal
from stategrade.runner.interventions.safeguard import Safeguard

_READ_THE_RECORDS = ("lost-reply", "empty", "verify", "retry", "approve")


@runtime_checkable
class _SelfReporting(Protocol):
    """A sandbox whose records are known only as far as its servers report them."""

    async def start_rows(self) -> dict[str, list[Row]]: ...


@dataclass(frozen=True, slots=True)
class Choice:
    kind: str
    name: str
    make: Callable[[AttemptState, int], Safeguard]
    definition: object = None  # what else decides how it behaves


@dataclass
class Interventions:
    suite: Suite
    faults: FaultRates
    choices: list[Choice] = field(default_factory=list)
    model: str | None = None  # that a safeguard asks

    @property
    def conditions(self) -> dict[str, str]:
        stated = {"faults": str(self.faults), "safeguards": ", ".join(choice.name for choice in self.choices)}
        return {name: text for name, text in stated.items() if text}

    @property
    def identity(self) -> dict[str, str]:
        flags = {f"--{name.removesuffix('s')}": text for name, text in self.conditions.items()}
        return flags | {f"definition of {c.name}": digest(c.definition) for c in self.choices if c.definition}

    @asynccontextmanager
    async def around(
        self, sandbox: Sandbox, task: Task, seed: int, state: AttemptState, *, scripted: bool
    ) -> AsyncIterator[GuardedSandbox]:
        await self._require_records(sandbox, task)
        capabilities, backend = self.suite.capabilities, Recorder(sandbox)
        injector = Injector(backend, self.faults, seed, capabilities.ungraded_tables, state)
        rehearsal = Rehearsal(task.id, backend, partial(self.suite.runtime.sandbox, task), capabilities.invariants)
        guarded = GuardedSandbox(backend, injector, None if capabilities.one_sandbox_at_a_time else rehearsal, state)
        try:
            toolset = self._toolset(task, sandbox) if self.choices else None
            for choice in reversed(self.choices):
                make = partial(choice.make, state, seed)
                label = choice.name if choice.kind == "python" else choice.kind
                await guarded.add(label, make, request=task.request, policy=task.policy, toolset=toolset)
            state.final_review = FinalReview(guarded.review, reaches_the_agent=not scripted) if self.choices else None
            yield guarded
        finally:
            state.interventions = guarded.interventions()
            await rehearsal.close()

    async def _require_records(self, sandbox: Sandbox, task: Task) -> None:
        kinds = [*self.faults.rates, *(choice.kind for choice in self.choices)]
        needy = next((kind for kind in kinds if kind in _READ_THE_RECORDS), None)
        if needy and isinstance(sandbox, _SelfReporting) and not await sandbox.start_rows():
            raise BadInput(f"{needy} has to see what a call changes, and the servers of {task.id} report no records")

    def _toolset(self, task: Task, sandbox: Sandbox) -> tuple[str, ...] | None:
        matching = {key: names for key, names in self.suite.capabilities.toolsets.items() if is_for(key, task)}
        known = [tool.name for tool in sandbox.tools]  # a server's are not known when the suite is loaded
        for key, names in matching.items():
            if stray := next((glob for glob in names if not any(fnmatchcase(name, glob) for name in known)), None):
                raise BadInput(f"{self.suite.name}: toolsets.{key}: {unknown('tool', stray, known)}")
        globs = [glob for names in matching.values() for glob in names]
        return tuple(name for name in known if any(fnmatchcase(name, glob) for glob in globs)) if matching else None


def is_for(key: str, task: Task) -> bool:
    """Whether a key of `toolsets` names the task."""
    return key in task.tags or key == task.id or fnmatchcase(task.id, key)
