"""Run supervised steps before GRPO, which cannot teach a model that never passes."""

import logging
from collections.abc import Callable, Sequence
from itertools import islice
from math import ceil
from pathlib import Path

import torch

from stategrade.agents.local.token_loop import LocalSettings
from stategrade.agents.local.weights import has_bfloat16, load_model, report_out_of_memory, save_model
from stategrade.core.errors import BadInput
from stategrade.integrations.training.demonstrations import Demonstration
from stategrade.integrations.training.recipe import TrainingRecipe
from stategrade.integrations.training.schedule import cycle_evenly, task_kind
from stategrade.integrations.training.scoring import logprobs, make_tunable, split_micro_batches

logger = logging.getLogger(__name__)

_BATCH_SIZE = 4  # conversations


def warm_start(
    name: str,
    demonstrations: Sequence[Demonstration],
    recipe: TrainingRecipe,
    settings: LocalSettings,
    out: Path,
    tell: Callable[[str], None],
) -> None:
    """Tune the named model to imitate the demonstrations, and save it to `out`. `tell` receives progress lines."""
    local = load_model(name, for_full_tuning=recipe.lora is None)
    rendered = [(task_kind(demo.task), demo.trajectory(local.chat, settings)) for demo in demonstrations]
    examples = [(kind, trajectory) for kind, trajectory in rendered if len(trajectory.ids) <= local.context]
    if not examples:
        raise BadInput(f"--warm-start: no conversation fits the model's context of {local.context:,} tokens")
    if too_long := len(rendered) - len(examples):
        logger.warning("the warm start leaves out the conversations that outgrow the model's context: %d", too_long)

    torch.manual_seed(recipe.seed)
    model = make_tunable(local.model, recipe.lora).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, recipe.warm_learning_rate, weight_decay=0, fused=True)
    steps = ceil(len(examples) * recipe.warm_epochs / _BATCH_SIZE)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    order = cycle_evenly(examples, lambda example: example[0], recipe.seed)
    for step in range(1, steps + 1):
        batch = [trajectory for _, trajectory in islice(order, _BATCH_SIZE)]
        tokens, total = sum(sum(trajectory.mask) for trajectory in batch), 0.0
        with report_out_of_memory():
            for micro_batch in split_micro_batches(batch, local.shares):
                with torch.autocast(model.device.type, torch.bfloat16, enabled=has_bfloat16()):
                    loss = -logprobs(model, [batch[row] for row in micro_batch], local.shares)[0].sum() / tokens
                loss.backward()
                total += loss.item()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
        decay.step()
        optimizer.zero_grad()
        tell(f"warm start {step}/{steps}: loss {total:.3f}")
    save_model(model, local.tokenizer, out)
