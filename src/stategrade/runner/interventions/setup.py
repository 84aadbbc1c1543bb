"""Wrap each attempt's sandbox in the run's faults and safeguards."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Protocol, runtime_checkable

from stategrade.core.changes import Row
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.io.text import digest
from stategrade.core.protocols import Sandbox, Suite
from stategrade.core.task import Task
from stategrade.episode.state import AttemptState, FinalReview
from stategrade.runner.interventions.faults import FaultInjector, FaultRates
from stategrade.runner.interventions.guarded import GuardedSandbox
from stategrade.runner.interventions.preview import Previewer
from stategrade.runner.interventions.recorder import CallRecorder
from stategrade.runner.interventions.safeguard import Safeguard

_KINDS_THAT_READ_RECORDS = ("lost-reply", "empty", "verify", "retry", "approve")


@runtime_checkable
class _SelfReporting(Protocol):
    """This is a sandbox whose records are known only if its servers report them."""

    async def start_rows(self) -> dict[str, list[Row]]: ...


@dataclass(frozen=True, slots=True)
class SafeguardSpec:
    """This describes one `--safeguard`, and makes an instance of it for each attempt."""

    kind: str
    name: str
    make: Callable[[AttemptState, int], Safeguard]  # takes the attempt's state and seed
    definition: object = None  # whatever else decides its behavior, such as its source code or its prompt


@dataclass
class Interventions:
    """These are the faults and safeguards of a run. The safeguards are ordered from the agent to the backend."""

    suite: Suite
    faults: FaultRates
    safeguards: list[SafeguardSpec] = field(default_factory=list)
    model: str | None = None  # the model that safeguards ask, if any

    @property
    def conditions(self) -> dict[str, str]:
        """Return the faults and safeguards as reports show them."""
        stated = {"faults": str(self.faults), "safeguards": ", ".join(spec.name for spec in self.safeguards)}
        return {name: text for name, text in stated.items() if text}

    @property
    def identity(self) -> dict[str, str]:
        """Return the values that must stay the same for a run to be resumed."""
        flags = {f"--{name.removesuffix('s')}": text for name, text in self.conditions.items()}
        return flags | {
            f"definition of {spec.name}": digest(spec.definition) for spec in self.safeguards if spec.definition
        }

    @asynccontextmanager
    async def wrap(
        self, sandbox: Sandbox, task: Task, seed: int, state: AttemptState, *, scripted: bool
    ) -> AsyncIterator[GuardedSandbox]:
        """Yield the wrapped sandbox for one attempt, and store the counts of interventions in `state` on exit."""
        await self._require_records(sandbox, task)
        capabilities = self.suite.capabilities
        backend = CallRecorder(sandbox)
        injector = FaultInjector(backend, self.faults, seed, capabilities.ungraded_tables, state)
        previewer = Previewer(task.id, backend, partial(self.suite.runtime.sandbox, task), capabilities.invariants)
        guarded = GuardedSandbox(backend, injector, None if capabilities.one_sandbox_at_a_time else previewer, state)
        try:
            toolset = self._find_toolset(task, sandbox) if self.safeguards else None
            for spec in reversed(self.safeguards):
                make = partial(spec.make, state, seed)
                label = spec.name if spec.kind == "python" else spec.kind
                await guarded.add(label, make, request=task.request, policy=task.policy, toolset=toolset)
            state.final_review = FinalReview(guarded.review, reaches_agent=not scripted) if self.safeguards else None
            yield guarded
        finally:
            state.interventions = guarded.count_interventions()
            await previewer.close()

    async def _require_records(self, sandbox: Sandbox, task: Task) -> None:
        kinds = [*self.faults.rates, *(spec.kind for spec in self.safeguards)]
        reader = next((kind for kind in kinds if kind in _KINDS_THAT_READ_RECORDS), None)
        if reader and isinstance(sandbox, _SelfReporting) and not await sandbox.start_rows():
            raise BadInput(f"{reader} has to see what a call changes, and the servers of {task.id} report no records")

    def _find_toolset(self, task: Task, sandbox: Sandbox) -> tuple[str, ...] | None:
        """Return the tools that the suite's `toolsets` give the task, or None if no entry matches it."""
        matching = {key: names for key, names in self.suite.capabilities.toolsets.items() if matches_task(key, task)}
        known = [tool.name for tool in sandbox.tools]  # A server's tools are not known until it has started.
        known += [name for name in self.suite.capabilities.later_tools if name not in known]
        for key, names in matching.items():
            if unmatched := next((glob for glob in names if not any(fnmatchcase(name, glob) for name in known)), None):
                raise BadInput(f"{self.suite.name}: toolsets.{key}: {describe_unknown('tool', unmatched, known)}")
        globs = [glob for names in matching.values() for glob in names]
        return tuple(name for name in known if any(fnmatchcase(name, glob) for glob in globs)) if matching else None


def matches_task(key: str, task: Task) -> bool:
    """Return whether a key of `toolsets` matches the task's id or one of its tags."""
    return key in task.tags or key == task.id or fnmatchcase(task.id, key)
