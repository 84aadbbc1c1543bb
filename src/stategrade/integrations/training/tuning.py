"""Run a whole training: evaluate, warm-start, GRPO, and evaluate again. A stage whose result exists is not repeated."""

import asyncio
import gc
import glob
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from stategrade.agents.local.agent import HF_PREFIX, digest_weights, resolve_model
from stategrade.agents.local.extra import require_train_extra
from stategrade.agents.local.token_loop import LocalSettings
from stategrade.agents.scripted import IdleAgent
from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_count
from stategrade.core.io.text import digest
from stategrade.episode.prompts import read_prompt
from stategrade.integrations.training.collapse import check_for_collapse
from stategrade.integrations.training.curve import RewardCurve, Step
from stategrade.integrations.training.demonstrations import collect_demonstrations
from stategrade.integrations.training.folder import TrainingFolder
from stategrade.integrations.training.recipe import TrainingRecipe, option_name
from stategrade.integrations.training.split import Split
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import open_participants
from stategrade.runner.plan import plan_attempts
from stategrade.runner.scheduler import ProgressCallback, run_suite

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    """This class holds everything that one `stategrade train` command needs."""

    split: Split
    model: str
    folder: TrainingFolder
    recipe: TrainingRecipe
    warm_start: str | None
    options: RunOptions
    tell: Callable[[str], None]
    progress: Callable[[str], AbstractContextManager[ProgressCallback]]

    def run(self) -> list[Path]:
        """Run the stages, and return the run files of the evaluations, in order.

        Raise `InfrastructureError` if every rollout of a step ends in a system error, and `ModelCollapsed` if the
        model settles on one answer.
        """
        split, folder, start = self.split, self.folder, resolve_model(self.model)
        settings = self._check_settings()
        identity = asyncio.run(self._identity(settings))
        require_train_extra("train")
        examples = []
        if self.warm_start and not (folder.warm_start.exists() or folder.model.exists()):
            examples = asyncio.run(collect_demonstrations(self.warm_start, split.suite, split.tasks))
        record = {
            "training_tasks": [task.id for task in split.tasks],
            "evaluation_tasks": [task.id for task in split.evaluation_tasks],
            "overlap": split.overlap.as_json(),
        }
        with folder.locked(identity, record):
            held_out = format_count(len(split.evaluation_tasks), "held-out task")
            self.tell(f"Training on {format_count(len(split.tasks), 'task')}, and evaluating on {held_out}.")
            runs = [self._evaluate("before", start)]
            warmed = folder.warm_start if self.recipe.steps else folder.model
            if examples:
                from stategrade.integrations.training.warm_start import warm_start

                warm_start(start, examples, self.recipe, settings, warmed, self.tell)
            if self.warm_start and self.recipe.steps:
                start = str(warmed.resolve())
                runs.append(self._evaluate("warm-start", start))
            if not folder.model.exists():
                self._run_grpo(start)
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
            return [*runs, self._evaluate("after", str(folder.model.resolve()))]

    def _check_settings(self) -> LocalSettings:
        settings = LocalSettings.split(self.options.given_settings)[0]
        if not (self.recipe.steps or self.warm_start):
            raise BadInput("--steps 0 without --warm-start would change nothing")
        if self.recipe.steps and not settings.temperature:
            raise BadInput("the setting agent.temperature: at 0 a group's rollouts are all alike, and teach nothing")
        if os.environ.get("WORLD_SIZE", "1") != "1":
            raise BadInput("train runs in one process, on one device; for several, see docs/training.md")
        return settings

    async def _identity(self, settings: LocalSettings) -> dict[str, str]:
        """Return what must stay the same to resume.

        This also refuses an unusable user or judge before a model loads.
        """
        split, options = self.split, replace(self.options, settings=LocalSettings.split(self.options.given_settings)[1])
        async with open_participants(split.suite, IdleAgent(), options) as participants:
            for suite, tasks in ((split.suite, split.tasks), (split.evaluation_suite, split.evaluation_tasks)):
                plan_attempts(replace(suite, tasks=tuple(tasks)), participants, options)
            others = participants.identity()
        return {
            **others,
            "agent": self.model,
            "the model's digest": digest_weights(resolve_model(self.model)),
            "the suite's digest": digest([dict(split.suite.digests), split.suite.now]),
            "the training tasks' digest": digest([[task.id, task.digest] for task in split.tasks]),
            "--warm-start": str(self.warm_start),
            **{option_name(key): str(value) for key, value in self.recipe.model_dump(exclude={"save_every"}).items()},
            **{f"agent.{key}": str(value) for key, value in settings.model_dump().items()},
            "agent.prompt": digest(read_prompt("agent", settings.prompt)),
        }

    def _evaluate(self, stage: str, model: str) -> Path:
        gc.collect()  # free the previous stage's model
        split, out = self.split, self.folder.run_file(stage)
        is_whole = len(split.evaluation_tasks) == len(split.evaluation_suite.tasks)
        options = replace(self.options, tasks=[] if is_whole else [glob.escape(t.id) for t in split.evaluation_tasks])
        self.tell(f"Evaluating {model}, into {out}")
        with self.progress(stage) as watch:
            asyncio.run(run_suite(split.evaluation_suite, f"{HF_PREFIX}{model}", out, options, watch))
        gc.collect()
        return out

    def _run_grpo(self, start: str) -> None:
        split, folder, curve = self.split, self.folder, RewardCurve(self.folder.path)
        if folder.has_checkpoints:  # otherwise training starts again, and the stored steps are dropped
            check_for_collapse(curve.steps, self.recipe.scale_by)

        from stategrade.integrations.training.grpo import run_grpo

        def watch(step: Step) -> None:
            curve.add(step)
            self.tell(step.format_line(self.recipe.steps))
            check_for_collapse(curve.steps, self.recipe.scale_by)
            if advice := curve.advice():
                logger.warning("%s", advice)

        run_grpo(start, split.suite, split.tasks, self.recipe, self.options, folder.checkpoints, folder.model, watch)
