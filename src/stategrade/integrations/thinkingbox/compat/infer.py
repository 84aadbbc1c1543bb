"""Run `tb run_inference`: schedule the attempts, and write their results to a ThinkingBox result file."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stategrade.agents.model import ModelAgent
from stategrade.core.attempt import Attempt, Role, Status
from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import check_output, write_output
from stategrade.core.processes.environment import allow_many_open_files
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.thinkingbox.compat.attempts import AttemptOptions, NoAgent, ResultExecutor
from stategrade.integrations.thinkingbox.compat.config import Config
from stategrade.integrations.thinkingbox.compat.models import open_models
from stategrade.integrations.thinkingbox.compat.result_file import (
    RUN_METADATA,
    ResultFile,
    as_yaml,
    is_yaml,
    open_result_file,
)
from stategrade.integrations.thinkingbox.compat.resume import SETUP_KEY, read_kept_results
from stategrade.integrations.thinkingbox.compat.setup import Setup, extract_setup, mask_config, metadata_path
from stategrade.integrations.thinkingbox.user import make_dataset_user
from stategrade.results.store.records import RunInfo
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import Participants
from stategrade.runner.progress import Progress
from stategrade.runner.scheduler import AttemptQueue, ProgressCallback, Scheduler
from stategrade.runner.workers.policy import WorkerPolicy


@dataclass(frozen=True, slots=True)
class InferRequest:
    """This class holds the arguments of `tb run_inference`."""

    config: Config
    output: Path
    attempt_options: AttemptOptions
    repeat: int = 1
    at_once: int = 5
    previous: Path | None = None


@dataclass(slots=True)
class ResultCounts:
    """This class counts results as they arrive, so that an interrupted run can be summarised too."""

    planned: int = 0
    kept: int = 0
    made: Counter[Status | None] = field(default_factory=Counter)  # the key is None if no test was run

    @property
    def unmade(self) -> int:
        return self.planned - self.kept - self.made.total()


async def run_inference(
    suite: Suite, request: InferRequest, counts: ResultCounts, watch: ProgressCallback, show: Callable[[Any], None]
) -> None:
    """Make the attempts that have no earlier result. `show` receives each new result."""
    config, attempt_options = request.config, request.attempt_options
    suite = replace(suite, tasks=tuple(_apply_user_settings(config, task) for task in suite.tasks))
    order = [(task.id, number) for task in suite.tasks for number in range(request.repeat)]
    counts.planned = len(order)
    if is_yaml(request.output) and len(order) > 1:
        raise BadInput(
            f"{request.output}: a YAML file holds one result, and this run has {len(order)}; name a .jsonl file"
        )
    allow_many_open_files()
    async with open_models(config, _list_needed_roles(suite, attempt_options)) as models:
        agent = NoAgent() if attempt_options.skip_agent else ModelAgent(models["agent"])
        participants = Participants(
            agent, models, partial(make_dataset_user, may_leave=config.user_can_end_conversation)
        )
        with open_result_file(request.output, order) as results:
            check_output(metadata_path(request.output), RUN_METADATA)
            sink = _ResultWriter(suite, participants, request, results, counts, show)
            if (previous := request.previous) is not None:
                in_place = previous.resolve() == request.output.resolve()
                for slot, kept in read_kept_results(
                    previous, {*order}, extract_setup(config), sink.setup, in_place=in_place
                ):
                    results.add(slot, kept)
                counts.kept = len(results)
            due = {task.id: [n for n in range(request.repeat) if (task.id, n) not in results] for task in suite.tasks}
            queue = AttemptQueue(due.items(), stop_at_first_failure=False, evenly=False)
            if tasks := [task for task in suite.tasks if due[task.id]]:
                async with suite.runtime.open_for_run(tasks) as conditions:
                    sink.conditions = dict(conditions)
                    options = RunOptions(jobs=request.at_once)
                    scheduler = Scheduler(suite, participants, sink, queue, options, watch, sink.executor)
                    await scheduler.run(WorkerPolicy(None))
            sink.publish()


def adapt_progress(progress: Progress, counts: ResultCounts) -> Progress:
    """Adapt the progress for display.

    Attempts without a test do not count as passed. The cost estimate is dropped, because `tb` has no cap on cost.
    """
    status_counts: Counter[Any] = Counter({status or "untested": n for status, n in counts.made.items()})
    return replace(progress, counts=status_counts, estimate_usd=None)


def _apply_user_settings(config: Config, task: Task) -> Task:
    """Apply the config's settings for the simulated user to a task."""
    if config.user_model is None or not task.user.background:
        return replace(task, limits=replace(task.limits, replies=0))
    if not config.user_can_end_conversation:
        return task
    one_more = replace(
        task.limits, replies=task.limits.replies + 1
    )  # an extra reply, in which the user can say goodbye
    return replace(task, limits=one_more)


def _list_needed_roles(suite: Suite, attempt_options: AttemptOptions) -> list[Role]:
    needs: dict[Role, bool] = {
        "agent": not attempt_options.skip_agent,
        "user": not attempt_options.skip_agent and any(task.limits.replies for task in suite.tasks),
        "judge": attempt_options.run_tests and any(task.needs_judge for task in suite.tasks),
    }
    return [role for role, is_needed in needs.items() if is_needed]


class _ResultWriter:
    """This class receives finished attempts from the scheduler, and writes the results and the metadata file."""

    def __init__(
        self,
        suite: Suite,
        participants: Participants,
        request: InferRequest,
        results: ResultFile,
        counts: ResultCounts,
        show: Callable[[Any], None],
    ) -> None:
        self._suite, self._participants, self._request = suite, participants, request
        self._results, self._counts, self._show = results, counts, show
        self._started, self._began = datetime.now(UTC), time.monotonic()
        self._digests = {task.id: task.digest for task in suite.tasks}
        flags = {
            "--no-test": not request.attempt_options.run_tests,
            "--skip-agent": request.attempt_options.skip_agent,
            "--now": suite.now,
        }
        self._setup = extract_setup(request.config) | {flag: value for flag, value in flags.items() if value}
        self._setup["the agent's prompt"] = suite.digests.get("agent prompt")
        self.executor = ResultExecutor(
            suite, participants, request.attempt_options, user_may_leave=request.config.user_can_end_conversation
        )
        self.conditions: dict[str, str] = {}

    def setup(self, task: str) -> Setup:
        """Return what must be unchanged for a later run to keep this task's results."""
        return self._setup | {"the test": self._digests[task]}

    def info(self) -> RunInfo:
        participants = self._participants
        return RunInfo(
            self._suite.name,
            participants.agent.name,
            user=participants.name_of("user"),
            judge=participants.name_of("judge"),
        )

    def attempts(self, *, transcripts: bool) -> Iterable[Attempt]:
        return ()  # the progress display counts only the attempts of this command

    def replaced_attempts(self) -> Iterable[Attempt]:
        return ()

    def save(self, attempt: Attempt, encoded: tuple[str, bytes]) -> None:
        slot = (attempt.task, attempt.number)
        result = self.executor.results.pop(slot)
        result["metadata"][SETUP_KEY] = self.setup(attempt.task)
        self._results.add(slot, result)
        if not self._results.is_published:
            self.publish()
        self._counts.made[attempt.status if result["test_result"] or result["is_system_error"] else None] += 1
        self._show(result)

    def publish(self) -> None:
        """Put the result file in place, and write the metadata file.

        This is called at the first result, and again at the end to record the run's duration.
        """
        if not self._results.is_published:
            self._results.publish()
        record = {
            "setup_config": mask_config(self._request.config),
            "agent_config": self.executor.runtime.cases[self._suite.tasks[0].id].hydrated.agent.model_dump(mode="json"),
            "user_config": {"system_instructions": self._participants.prompts.get("user")},
            "run_start_dt": self._started.isoformat(),
            "run_duration (sec)": time.monotonic() - self._began,
            "stategrade": {"version": version("stategrade"), **self.conditions},
        }
        write_output(metadata_path(self._request.output), RUN_METADATA, as_yaml(record))
