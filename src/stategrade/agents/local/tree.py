"""Merge many token sequences into one tree, so that the model computes their common prefixes only once.

The rollouts of a step share their policy and tools, those of a group also share their request, and many are identical.
The model gets the tree as a single row in which each token attends only to its ancestors. This gives the same numbers
as separate rows would.
"""

from collections.abc import Iterable, Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

ROOT = -1


class TokenTree:
    """This is a prefix tree of tokens. Nodes are numbered as they are added, so a parent comes before its children."""

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._parents: list[int] = []
        self._depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self._tokens)

    def add(self, ids: Iterable[int], parent: int = ROOT) -> list[int]:
        """Add a sequence under `parent` and return the node of each id. Existing nodes are reused."""
        path = []
        for token in ids:
            known = self._children.get((parent, token))
            parent = self.add_node(token, parent) if known is None else known
            path.append(parent)
        return path

    def add_node(self, token: int, parent: int) -> int:
        """Add a new node, even if `parent` already has a child with this token."""
        node = len(self)
        self._tokens.append(token)
        self._parents.append(parent)
        self._depths.append(0 if parent == ROOT else self._depths[parent] + 1)
        self._children.setdefault((parent, token), node)
        return node

    def prune(self, tips: Iterable[int]) -> tuple["TokenTree", list[int]]:
        """Return a new tree of only the paths to `tips`, and the number that each of its nodes has in this tree."""
        wanted: set[int] = set()
        for node in tips:
            while node != ROOT and node not in wanted:
                wanted.add(node)
                node = self._parents[node]
        tree, renumbered = TokenTree(), {ROOT: ROOT}
        kept = sorted(wanted)
        for node in kept:
            renumbered[node] = tree.add_node(self._tokens[node], renumbered[self._parents[node]])
        return tree, kept

    def logits(self, model: Any, nodes: Sequence[int], start: int, end: int, cache: Any = None) -> torch.Tensor:
        """Run the nodes from `start` to `end`, with earlier ones in `cache`. Return the logits at `nodes`."""
        visible = np.zeros((end - start, end), dtype=bool)
        for row, node in zip(visible, range(start, end), strict=True):
            row[node], ancestor = True, self._parents[node]
            if ancestor >= start:
                row |= visible[ancestor - start]
                continue
            while ancestor != ROOT:
                row[ancestor], ancestor = True, self._parents[ancestor]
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


def supports_tree(model: Any) -> bool:
    """Return whether the model gives correct numbers for a tree. Sliding windows, recurrent layers and ALiBi do not."""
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
        separate = model(input_ids=torch.tensor([second], device=model.device)).logits[0, -1:].float()
        try:
            tree.logits(model, [], 0, cached, cache)
            shared = tree.logits(model, [tip], cached, len(tree), cache)
        except (TypeError, ValueError, RuntimeError, IndexError, AttributeError):  # it takes no such mask or cache
            return False
    tolerance = 1e-3 if model.dtype == torch.float32 else 5e-2
    return shared.shape == separate.shape and bool((shared - separate).norm() <= tolerance * separate.norm())
