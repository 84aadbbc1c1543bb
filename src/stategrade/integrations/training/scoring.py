"""Compute the model's log-probabilities of the agent's tokens, with gradients. Other tokens are not scored."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from stategrade.agents.local.token_loop import Trajectory
from stategrade.agents.local.tree import TokenTree

_NODES_AT_ONCE = 1536  # attention within a tree grows with the square of its size


def make_tunable(model: Any, lora: int | None) -> Any:
    """Prepare a model for training, adding a LoRA adapter of rank `lora` if one is given."""
    if torch.cuda.is_available():
        model.activation_checkpointing_enable({"use_reentrant": False})
    if lora is None:
        return model
    return get_peft_model(
        model, LoraConfig(r=lora, lora_alpha=lora, target_modules="all-linear", task_type="CAUSAL_LM")
    )


def split_micro_batches(trajectories: Sequence[Trajectory], shares: bool) -> Iterator[list[int]]:
    """Yield the indices of the trajectories that go through the model together.

    `shares` says whether the model can process shared prefixes as a tree. If not, only identical trajectories go
    together.
    """
    sequences = [trajectory.ids for trajectory in trajectories]
    max_nodes = max(_NODES_AT_ONCE, max(map(len, sequences), default=0) * 3 // 2) if shares else 0
    tree, together = TokenTree(), list[int]()
    for position in sorted(range(len(sequences)), key=sequences.__getitem__):
        tree.add(sequences[position])
        if together and len(tree) > max_nodes and sequences[position] != sequences[together[-1]]:
            yield together
            tree, together = TokenTree(), []
            tree.add(sequences[position])
        together.append(position)
    if together:
        yield together


def logprobs(
    model: Any, micro_batch: Sequence[Trajectory], shares: bool, temperature: float = 1.0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the log-probability of each of the agent's tokens, and the entropy at it, trajectory by trajectory."""
    tree, previous_nodes, tokens = TokenTree(), list[int](), list[int]()
    for trajectory in micro_batch:
        path = tree.add(trajectory.ids[:-1])[len(trajectory.prompt_ids) - 1 :]
        for node, token, by_agent in zip(path, trajectory.response_ids, trajectory.mask, strict=True):
            if by_agent:
                previous_nodes.append(node)
                tokens.append(token)
    nodes = sorted(set(previous_nodes))
    if shares:
        logits = tree.logits(model, nodes, 0, len(tree))
    else:
        ids = torch.tensor([micro_batch[0].ids[:-1]], device=model.device)
        logits = model(input_ids=ids, use_cache=False).logits[0, nodes].float()
    log_distribution = torch.log_softmax(logits / temperature, dim=-1)
    row_of = {node: row for row, node in enumerate(nodes)}
    rows = [row_of[node] for node in previous_nodes]
    with torch.no_grad():
        entropy = torch.special.entr(log_distribution.exp()).sum(-1)
    return log_distribution[rows, tokens], entropy[rows]
