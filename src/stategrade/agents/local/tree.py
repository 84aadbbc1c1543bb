"""Many token sequences as one tree, so that the model computes what they begin with only once.

The rollouts of a step share their policy and tools, those of a group their request too, and many are the same
throughout. The tree goes to the model as a single row, in which each token attends to its ancestors alone. That gives
the numbers that separate rows would.
"""

from collections.abc import Iterable, Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

ROOT = -1


class TokenTree:
    """Nodes are numbered as they are added, so a parent comes before its children."""

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._parents: list[int] = []
        self._depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self._tokens)

    def add(self, ids: Iterable[int], below: int = ROOT) -> list[int]:
        """The node of each id, new where the tree did not have it."""
        path = []
        for token in ids:
            known = self._children.get((below, token))
            below = self.grow(token, below) if known is None else known
            path.append(below)
        return path

    def grow(self, token: int, below: int) -> int:
        node = len(self)
        self._tokens.append(token)
        self._parents.append(below)
        self._depths.append(0 if below == ROOT else self._depths[below] + 1)
        self._children.setdefault((below, token), node)
        return node

    def pruned(self, tips: Iterable[int]) -> tuple["TokenTree", list[int]]:
        """A tree of the paths to `tips`, and the number that each of its nodes had here."""
        wanted: set[int] = set()
        for node in tips:
            while node != ROOT and node not in wanted:
                wanted.add(node)
                node = self._parents[node]
        tree, renumbered = TokenTree(), {ROOT: ROOT}
        for node in (kept := sorted(wanted)):
            renumbered[node] = tree.grow(self._tokens[node], renumbered[self._parents[node]])
        return tree, kept

    def logits(self, model: Any, nodes: Sequence[int], start: int, end: int, cache: Any = None) -> torch.Tensor:
        """Runs the nodes from `start` to `end`; `cache` holds those before. Returns what follows each of `nodes`."""
        visible = np.zeros((end - start, end), dtype=bool)
        for row, node in zip(visible, range(start, end), strict=True):
            row[node], above = True, self._parents[node]
            if above >= start:
                row |= visible[above - start]
                continue
            while above != ROOT:
                row[above], above = True, self._parents[above]
        device, dtype = model.device, model.dtype
        mask = torch.full(visible.shape, torch.finfo(dtype).min, dtype=dtype, device=device)
        output = model(
            input_ids=torch.tensor([self._tokens[start:end]], device=device),
            position_ids=torch.tensor([self._depths[start:end]], device=device),
            attention_mask=mask.masked_fill_(torch.from_numpy(visible).to(device), 0)[None, None],
            cache=cache,
            use_cache=cache is not None,
            logits_to_keep=torch.tensor([node - start for node in nodes], dtype=torch.long, device=device),
        )
        return output.logits[0].float()


def can_share(model: Any) -> bool:
    """Whether a tree gives this model's own numbers: not with sliding windows, recurrent layers or ALiBi."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    windowed = getattr(config, "sliding_window", None) and not kinds
    if windowed or kinds - {"full_attention"} or "local" in getattr(config, "attention_layers", ()):
        return False
    if getattr(config, "alibi", False) or "position_ids" not in signature(model.forward).parameters:
        return False
    tree, second, cache = TokenTree(), [3, 4, 9, 10], DynamicCache()
    cached = len(tree.add(range(3, 30)))
    tip = tree.add(second)[-1]
    with torch.no_grad():
        apart = model(input_ids=torch.tensor([second], device=model.device)).logits[0, -1:].float()
        try:
            tree.logits(model, [], 0, cached, cache)
            shared = tree.logits(model, [tip], cached, len(tree), cache)
        except (TypeError, ValueError, RuntimeError, IndexError, AttributeError):  # it takes no such mask or cache
            return False
    tolerance = 1e-3 if model.dtype == torch.float32 else 5e-2
    return shared.shape == apart.shape and bool((shared - apart).norm() <= tolerance * apart.norm())
