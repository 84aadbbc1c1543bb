"""`tb infer`: a campaign whose attempts go to a file of ThinkingBox results."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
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
from stategrade.integrations.thinkingbox.compat.attempts import Manner, NoAgent, ResultExecutor
from stategrade.integrations.thinkingbox.compat.config import Config
from stategrade.integrations.thinkingbox.compat.models import opened_models
from stategrade.integrations.thinkingbox.compat.result_file import (
    RUN_METADATA,
    ResultFile,
    as_yaml,
    is_yaml,
    result_file,
)
from stategrade.integrations.thinkingbox.compat.resume import SETUP_KEY, kept_results
from stategrade.integrations.thinkingbox.compat.setup import Setup, beside, setup_of, without_secrets
from stategrade.results.store.records import RunInfo
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import Participants
from stategrade.runner.progress import Progress
from stategrade.runner.scheduler import Queue, Scheduler, Watch
from stategrade.runner.workers.policy import WorkerPolicy


@dataclass(frozen=True, slots=True)
class Inference:
    config: Config
    output: Path
    manner: Manner
    repeat: int = 1
    at_once: int = 5
    previous: Path | None = None


@dataclass(slots=True)
class Tally:
    """Kept up to date, so that it also tells of a run that was stopped."""

    planned: int = 0
    kept: int = 0
    made: Counter[Status | None] = field(default_factory=Counter)  # None where no test was run

    @property
    def unmade(self) -> int:
        return self.planned - self.kept - self.made.total()


async def infer(suite: Suite, asked: Inference, tally: Tally, watch: Watch, show: Callable[[Any], None]) -> None:
    config, manner = asked.config, asked.manner
    suite = replace(suite, tasks=tuple(_with_user_of(config, task) for task in suite.tasks))
    order = [(task.id, number) for task in suite.tasks for number in range(asked.repeat)]
    tally.planned = len(order)
    if is_yaml(asked.output) and len(order) > 1:
        raise BadInput(
            f"{asked.output}: a YAML file holds one result, and this run has {len(order)}; name a .jsonl file"
        )
    allow_many_open_files()
    async with opened_models(config, _needed_roles(suite, manner)) as models:
        participants = Participants(NoAgent() if manner.skip_agent else ModelAgent(models["agent"]), models)
        with result_file(asked.output, order) as results:
            check_output(beside(asked.output), RUN_METADATA)
            sink = _Keeper(suite, participants, asked, results, tally, show)
            if (previous := asked.previous) is not None:
                in_place = previous.resolve() == asked.output.resolve()
                for slot, kept in kept_results(previous, {*order}, setup_of(config), sink.setup, in_place=in_place):
                    results.add(slot, kept)
                tally.kept = len(results)
            due = {task.id: [n for n in range(asked.repeat) if (task.id, n) not in results] for task in suite.tasks}
            queue = Queue(due.items(), stop_at_first_failure=False, evenly=False)
            if tasks := [task for task in suite.tasks if due[task.id]]:
                async with suite.runtime.running(tasks) as conditions:
                    sink.conditions = dict(conditions)
                    options = RunOptions(jobs=asked.at_once)
                    await Scheduler(suite, participants, sink, queue, options, watch, sink.executor).run(
                        WorkerPolicy(None)
                    )
            sink.publish()


def as_shown(progress: Progress, tally: Tally) -> Progress:
    """With no pass rate where attempts have no test, and no estimate, which is of use only beside a cap on cost."""
    counts: Counter[Any] = Counter({status or "untested": n for status, n in tally.made.items()})
    return replace(progress, counts=counts, estimate_usd=None)


def _with_user_of(config: Config, task: Task) -> Task:
    if config.user_model is None or not task.user.background:
        return replace(task, limits=replace(task.limits, replies=0))
    if not config.user_can_end_conversation:
        return task
    one_more = replace(task.limits, replies=task.limits.replies + 1)  # to take leave in
    return replace(task, user=replace(task.user, may_leave=True), limits=one_more)


def _needed_roles(suite: Suite, manner: Manner) -> list[Role]:
    needs: dict[Role, bool] = {
        "agent": not manner.skip_agent,
        "user": not manner.skip_agent and any(task.limits.replies for task in suite.tasks),
        "judge": manner.run_tests and any(task.needs_judge for task in suite.tasks),
    }
    return [role for role, is_needed in needs.items() if is_needed]


class _Keeper:
    def __init__(
        self,
        suite: Suite,
        participants: Participants,
        asked: Inference,
        results: ResultFile,
        tally: Tally,
        show: Callable[[Any], None],
    ) -> None:
        self._suite, self._participants, self._asked = suite, participants, asked
        self._results, self._tally, self._show = results, tally, show
        self._started, self._began = datetime.now(UTC), time.monotonic()
        self._digests = {task.id: task.digest for task in suite.tasks}
        flags = {"--no-test": not asked.manner.run_tests, "--skip-agent": asked.manner.skip_agent, "--now": suite.now}
        self._setup = setup_of(asked.config) | {flag: value for flag, value in flags.items() if value}
        self._setup["the agent's prompt"] = suite.digests.get("agent prompt")
        self.executor = ResultExecutor(suite, participants, asked.manner)
        self.conditions: dict[str, str] = {}

    def setup(self, task: str) -> Setup:
        return self._setup | {"the test": self._digests[task]}

    def info(self) -> RunInfo:
        participants = self._participants
        return RunInfo(
            self._suite.name,
            participants.player.name,
            user=participants.name_of("user"),
            judge=participants.name_of("judge"),
        )

    def attempts(self, *, transcripts: bool) -> Iterable[Attempt]:
        return ()  # progress is of this sitting alone

    def replaced(self) -> Iterable[Attempt]:
        return ()

    def save(self, attempt: Attempt, encoded: tuple[str, bytes]) -> None:
        result = self.executor.made.pop(slot := (attempt.task, attempt.number))
        result["metadata"][SETUP_KEY] = self.setup(attempt.task)
        self._results.add(slot, result)
        if not self._results.is_published:
            self.publish()
        self._tally.made[attempt.status if result["test_result"] or result["is_system_error"] else None] += 1
        self._show(result)

    def publish(self) -> None:
        """At the first result, and again at the end with the run's length."""
        if not self._results.is_published:
            self._results.publish()
        record = {
            "setup_config": without_secrets(self._asked.config),
            "agent_config": self.executor.runtime.cases[self._suite.tasks[0].id].written.agent.model_dump(mode="json"),
            "user_config": {"system_instructions": self._participants.prompts.get("user")},
            "run_start_dt": self._started.isoformat(),
            "run_duration (sec)": time.monotonic() - self._began,
            "stategrade": {"version": version("stategrade"), **self.conditions},
        }
        write_output(beside(self._asked.output), RUN_METADATA, as_yaml(record))
