"""Run GRPO. TRL provides the advantages, loss, optimizer and checkpoints, and stategrade provides the rollouts."""

import asyncio
import shutil
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from stategrade.agents.local.agent import DEFAULT_JOBS
from stategrade.agents.local.sampler import Sampler
from stategrade.agents.local.token_loop import LocalSettings, Trajectory
from stategrade.agents.local.weights import LocalModel, has_bfloat16, load_model, report_out_of_memory, save_model
from stategrade.core.concurrency import JobSlots
from stategrade.core.errors import InfrastructureError
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.training.curve import Step
from stategrade.integrations.training.recipe import TrainingRecipe
from stategrade.integrations.training.rollouts import Rollout, Rollouts, divide_by_mean, is_uniform
from stategrade.integrations.training.schedule import cycle_evenly, task_kind
from stategrade.integrations.training.scoring import logprobs, make_tunable, split_micro_batches
from stategrade.runner.attempt import attempt_seed
from stategrade.runner.options import RunOptions

_ROWS = ("prompt_ids", "prompt_mask", "completion_ids", "completion_mask", "tool_mask", "advantages")


def run_grpo(
    name: str,
    suite: Suite,
    tasks: Sequence[Task],
    recipe: TrainingRecipe,
    options: RunOptions,
    checkpoints: Path,
    out: Path,
    watch: Callable[[Step], None],
) -> None:
    """Train the model, resuming from the last complete checkpoint, and save it to `out`.

    Raise `InfrastructureError` if every rollout of a step ends in a system error.
    """
    local = load_model(name, for_full_tuning=recipe.lora is None)
    trainer = EpisodeTrainer(local, suite, tasks, recipe, options, checkpoints, watch)
    with report_out_of_memory():
        trainer.train(resume_from_checkpoint=_find_last_checkpoint(checkpoints))
    save_model(trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False), local.tokenizer, out)


def _find_last_checkpoint(folder: Path) -> str | None:
    """Return the last complete checkpoint, after deleting any incomplete ones that follow it."""
    found = sorted(folder.glob("checkpoint-*"), key=lambda path: int(path.name.rpartition("-")[2]))
    while found and not (found[-1] / "trainer_state.json").exists():  # it is written last
        shutil.rmtree(found.pop())
    return str(found[-1]) if found else None


def reward(earned: list[float | None], **_: object) -> list[float | None]:
    """Return the precomputed rewards. TRL leaves a None out of its group's statistics, and gives it no advantage."""
    return earned


class EpisodeTrainer(GRPOTrainer):
    """This class makes one update for each batch of rollouts, so that training is strictly on-policy."""

    def __init__(
        self,
        local: LocalModel,
        suite: Suite,
        tasks: Sequence[Task],
        recipe: TrainingRecipe,
        options: RunOptions,
        checkpoints: Path,
        watch: Callable[[Step], None],
    ) -> None:
        self._local, self._recipe, self._watch = local, recipe, watch
        self._tasks, self._jobs = {task.id: task for task in tasks}, options.jobs or DEFAULT_JOBS
        self._rollouts = Rollouts(suite, local.chat, local.context, options, recipe.reward)
        self._batch_rollouts: list[Rollout] = []
        self._micro_batch: list[Trajectory] = []
        config = GRPOConfig(
            str(checkpoints),
            max_steps=recipe.steps,
            learning_rate=recipe.learning_rate,
            lr_scheduler_type="constant",
            num_generations=recipe.group_size,
            per_device_train_batch_size=recipe.tasks_per_step * recipe.group_size,
            temperature=LocalSettings.split(options.given_settings)[0].temperature,
            beta=0.0,
            scale_rewards="group" if recipe.scale_by == "spread" else "none",
            loss_type="dapo",  # the mean over the agent's tokens in the whole batch
            router_aux_loss_coef=0.0,
            shuffle_dataset=False,
            seed=recipe.seed,
            use_cpu=not torch.cuda.is_available(),
            bf16=has_bfloat16(),
            activation_checkpointing=False,  # `make_tunable` decides
            dataloader_pin_memory=False,
            save_steps=recipe.save_every,
            save_total_limit=1,
            logging_steps=1,
            disable_tqdm=True,
            report_to="none",
        )
        config._n_gpu = min(config.n_gpu, 1)
        order = islice(cycle_evenly(tasks, task_kind, recipe.seed), recipe.steps * recipe.tasks_per_step)
        torch.manual_seed(recipe.seed)
        super().__init__(
            make_tunable(local.model, recipe.lora),
            reward,
            config,
            train_dataset=Dataset.from_dict({"prompt": [task.id for task in order]}),
            processing_class=local.tokenizer,
            rollout_func=lambda prompts, _: self._sample_batch(prompts),
        )
        self.remove_callback(PrinterCallback)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        """Accumulate the gradient of one batch.

        This replaces TRL's shuffled micro-batches, which would separate rollouts that share a prefix.
        """
        started = time.monotonic()
        model.train()
        batch = self._generate_and_score_completions(inputs)
        # With no KL term, a rollout that has no advantage has no gradient.
        rows = [row for row, advantage in enumerate(batch["advantages"].tolist()) if advantage]
        rows = [row for row in rows if batch["tool_mask"][row, 0]]
        total = torch.zeros((), device=self.accelerator.device)
        for micro_batch in split_micro_batches(
            [self._batch_rollouts[row].trajectory for row in rows], self._local.shares
        ):
            chosen = [rows[position] for position in micro_batch]
            self._micro_batch = [self._batch_rollouts[row].trajectory for row in chosen]
            part = {key: batch[key][chosen] for key in _ROWS} | {"num_items_in_batch": batch["num_items_in_batch"]}
            loss = self._compute_loss(model, part)
            self.accelerator.backward(loss)
            total += loss.detach()
        self._watch(Step.from_groups(self.state.global_step + 1, self._groups(), time.monotonic() - started))
        return total

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Any, attention_mask: Any, logits_to_keep: int, **_: object
    ) -> tuple[torch.Tensor, torch.Tensor, None]:
        masks = [trajectory.mask + [0] * (logits_to_keep - len(trajectory.mask)) for trajectory in self._micro_batch]
        by_agent = torch.tensor(masks, dtype=torch.bool, device=input_ids.device)
        chosen, entropies = logprobs(model, self._micro_batch, self._local.shares, self.temperature)
        blank = chosen.new_zeros(by_agent.shape)
        return blank.masked_scatter(by_agent, chosen), blank.masked_scatter(by_agent, entropies), None

    def create_model_card(self, *_: object, **__: object) -> None:
        """Write no model card, because a checkpoint is not meant for publishing."""

    def _sample_batch(self, names: Sequence[str]) -> dict[str, Any]:
        """Make the rollouts for TRL. `names` already repeats each task once for each member of its group."""
        self.model.eval()
        self._batch_rollouts = asyncio.run(self._roll_out([self._tasks[name] for name in names]))
        self.model.train()
        if all(rollout.reward is None for rollout in self._batch_rollouts):
            error = next((rollout.attempt.error for rollout in self._batch_rollouts if rollout.attempt.error), None)
            if error:
                raise InfrastructureError(error.party, error.message)
            raise InfrastructureError("task", "an idle attempt cannot be graded")
        masked_out = Trajectory([self._tokenizer.pad_token_id], [self._tokenizer.pad_token_id], [0])
        kept, earned = [], []
        for group in self._groups():
            rewards = [rollout.reward for rollout in group]
            earned += divide_by_mean(rewards) if self._recipe.scale_by == "mean" else rewards
            is_dropped = self._recipe.drop_uniform and is_uniform(rewards)
            kept += [masked_out if is_dropped or rollout.reward is None else rollout.trajectory for rollout in group]
        return {
            "prompt_ids": [trajectory.prompt_ids for trajectory in kept],
            "completion_ids": [trajectory.response_ids for trajectory in kept],
            "env_mask": [trajectory.mask for trajectory in kept],
            "logprobs": None,  # only needed if the sampler differs from the model
            "earned": earned,
        }

    async def _roll_out(self, tasks: Sequence[Task]) -> list[Rollout]:
        sampler, turns = Sampler(self._local, self.temperature), JobSlots(self._jobs, self._rollouts.max_settling)

        async def roll_out_one(number: int, task: Task) -> Rollout:
            async with turns.acquire() as turn:
                generate = turn.enter_context(sampler.stream(attempt_seed(self._recipe.seed, task.id, number)))
                return await self._rollouts.roll_out(task, number, generate)

        first = self.state.global_step * len(tasks)
        async with self._rollouts.running(list({task.id: task for task in tasks}.values())):
            try:
                async with asyncio.TaskGroup() as group:
                    made = [group.create_task(roll_out_one(number, task)) for number, task in enumerate(tasks, first)]
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
        return [rollout.result() for rollout in made]

    def _groups(self) -> list[list[Rollout]]:
        size = self._recipe.group_size
        return [self._batch_rollouts[start : start + size] for start in range(0, len(self._batch_rollouts), size)]
