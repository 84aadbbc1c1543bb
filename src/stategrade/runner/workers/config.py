"""Define what a worker is told, and check that it runs exactly the same suite, agent and models as the driver."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from stategrade.agents.inputs.agent_tracker import current_log
from stategrade.core.concurrency import set_context_var
from stategrade.core.errors import BadInput
from stategrade.core.file_hooks.variables import suite_logs
from stategrade.core.formatting import format_names
from stategrade.core.prices import find_role_prices
from stategrade.core.protocols import Suite, SuiteLoader
from stategrade.results.store.records import RunInfo
from stategrade.runner.executor import LocalExecutor
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import open_participants
from stategrade.runner.plan import describe_run
from stategrade.suites.required.records import SolutionRecords, current_records


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    """This is all that a worker needs to set up the run for itself. It is pickled."""

    recipe: SuiteLoader[Suite]
    agent: str
    options: RunOptions
    info: RunInfo
    tasks: Mapping[str, str]  # the digest of each task that the worker may be sent, by id
    import_path: Sequence[str] = ()  # the driver's `sys.path`, for a worker on the same machine
    folder: Path | None = None  # the suite's copy, for a worker on another machine
    file_log: Path | None = field(default_factory=current_log.get)  # where the agent's use of files is logged
    suite_logs: Path | None = field(default_factory=suite_logs.get)  # where the suite's use of files is logged
    solutions: dict[str, bytes] = field(default_factory=dict)  # the driver's records, which spare playing them again

    @asynccontextmanager
    async def open_executor(self) -> AsyncIterator[LocalExecutor]:
        """Load the suite and the participants in the worker. Raise `BadInput` if they differ from the driver's."""
        suite = self.recipe.load_suite(self.folder).with_drafts(self.options.drafts)
        tasks = [task for task in suite.tasks if self.tasks.get(task.id) == task.digest]
        # A copy of the suite is deleted after the run, so its files are not recorded.
        files = None if self.folder else suite.capabilities.files
        with (
            files.logging_to(self.suite_logs) if files else nullcontext(),
            set_context_var(current_records, SolutionRecords(self.solutions)),
        ):
            async with (
                open_participants(suite, self.agent, self.options) as participants,
                suite.runtime.open_for_run(tasks, scripted=participants.agent.scripted) as conditions,
            ):
                info = describe_run(suite, participants, self.options, conditions)
                ours, theirs = ({**run.identity, "stategrade's version": run.version} for run in (info, self.info))
                differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
                if len(tasks) != len(self.tasks):
                    differing.append("the tasks")
                if differing:
                    raise BadInput(f"it differs from the run in {format_names(differing)}")
                yield LocalExecutor(
                    suite, participants, self.options.seed, find_role_prices(self.options.price_table, info.models)
                )
