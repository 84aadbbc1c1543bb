"""The model's log-probabilities of the agent's tokens, with gradients, and of no other tokens."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from stategrade.agents.local.token_loop import Trajectory
from stategrade.agents.local.tree import TokenTree

_NODES_AT_ONCE = 1536  # attention within a tree grows with the square of its size


def tunable(model: Any, lora: int | None) -> Any:
    if torch.cuda.is_available():
        model.activation_checkpointing_enable({"use_reentrant": False})
    if lora is None:
        return model
    return get_peft_model(
        model, LoraConfig(r=lora, lora_alpha=lora, target_modules="all-linear", task_type="CAUSAL_LM")
    )


def portions(trajectories: Sequence[Trajectory], shares: bool) -> Iterator[list[int]]:
    """The positions of those that go through the model together. Without a tree, only the same ones do."""
    sequences = [trajectory.ids for trajectory in trajectories]
    most = max(_NODES_AT_ONCE, max(map(len, sequences), default=0) * 3 // 2) if shares else 0
    tree, together = TokenTree(), list[int]()
    for position in sorted(range(len(sequences)), key=sequences.__getitem__):
        tree.add(sequences[position])
        if together and len(tree) > most and sequences[position] != sequences[together[-1]]:
            yield together
            tree, together = TokenTree(), []
            tree.add(sequences[position])
        together.append(position)
    if together:
        yield together


def logprobs(
    model: Any, portion: Sequence[Trajectory], shares: bool, temperature: float = 1.0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each of the agent's tokens, one trajectory after another; and the entropy there."""
    tree, before, tokens = TokenTree(), list[int](), list[int]()
    for trajectory in portion:
        path = tree.add(trajectory.ids[:-1])[len(trajectory.prompt_ids) - 1 :]
        for node, token, by_agent in zip(path, trajectory.response_ids, trajectory.mask, strict=True):
            if by_agent:
                before.append(node)
                tokens.append(token)
    nodes = sorted(set(before))
    if shares:
        logits = tree.logits(model, nodes, 0, len(tree))
    else:
        ids = torch.tensor([portion[0].ids[:-1]], device=model.device)
        logits = model(input_ids=ids, use_cache=False).logits[0, nodes].float()
    everything = torch.log_softmax(logits / temperature, dim=-1)
    row_of = {node: row for row, node in enumerate(nodes)}
    rows = [row_of[node] for node in before]
    with torch.no_grad():
        entropy = torch.special.entr(everything.exp()).sum(-1)
    return everything[rows, tokens], entropy[rows]
