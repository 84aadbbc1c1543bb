"""What a worker is told, and how it makes sure that it runs the very same thing as the driver."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from stategrade.agents.inputs.watching import current_log
from stategrade.core.errors import BadInput
from stategrade.core.file_hooks.variables import suite_logs
from stategrade.core.phrases import some
from stategrade.core.prices import prices_by_role
from stategrade.core.protocols import Suite, SuiteLoader
from stategrade.results.store.records import RunInfo
from stategrade.runner.executor import LocalExecutor
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import casting
from stategrade.runner.plan import describe_run


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    recipe: SuiteLoader[Suite]
    agent: str
    options: RunOptions
    info: RunInfo
    tasks: Mapping[str, str]  # the digest of each that it may be given
    import_path: Sequence[str] = ()  # the driver's, on the same machine
    folder: Path | None = None  # where the suite was copied to, on another
    file_log: Path | None = field(default_factory=current_log.get)  # where the agent's use of files is logged
    suite_logs: Path | None = field(default_factory=suite_logs.get)  # and the suite's

    @asynccontextmanager
    async def carried_out(self) -> AsyncIterator[LocalExecutor]:
        """Raises `BadInput`."""
        suite = self.recipe.follow(self.folder)
        tasks = [task for task in suite.tasks if self.tasks.get(task.id) == task.digest]
        files = None if self.folder else suite.capabilities.files  # a copy's files are gone after the run
        with files.logging_to(self.suite_logs) if files else nullcontext():
            async with (
                casting(suite, self.agent, self.options) as participants,
                suite.runtime.running(tasks, scripted=participants.player.scripted) as conditions,
            ):
                info = describe_run(suite, participants, self.options, conditions)
                ours, theirs = ({**run.identity, "stategrade's version": run.version} for run in (info, self.info))
                differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
                if differing := differing + ["the tasks"] * (len(tasks) != len(self.tasks)):
                    raise BadInput(f"it differs from the run in {some(differing)}")
                yield LocalExecutor(
                    suite, participants, self.options.seed, prices_by_role(self.options.prices, info.models)
                )
