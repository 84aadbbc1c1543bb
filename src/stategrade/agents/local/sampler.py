"""Sample tokens for many attempts at once. Attempts join and leave the batch as their tools and users answer."""

import asyncio
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from transformers import DynamicCache

from stategrade.agents.local.token_loop import Generate, Sample
from stategrade.agents.local.tree import ROOT, TokenTree
from stategrade.agents.local.weights import LocalModel, report_out_of_memory

_NODES_AT_ONCE = 512  # of a long prompt
_ROWS_AT_ONCE = 16  # for models that cannot use a tree


@dataclass(eq=False)
class _Stream:
    """A stream is one attempt. It has its own random generator, so the rest of the batch cannot change its tokens."""

    random: random.Random
    tip: int = ROOT  # the last of its tokens in the tree


@dataclass(eq=False)
class _Request:
    stream: _Stream
    prompt: list[int]
    max_tokens: int
    answer: "asyncio.Future[Sample]"
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class Sampler:
    """A sampler serves one state of the weights. Its cache is stale once they change."""

    def __init__(self, local: LocalModel, temperature: float) -> None:
        self._model, self._stops, self._temperature = local.model, local.chat.stop_ids, temperature
        self._advance = self._sample_next_tokens if local.shares else self._sample_whole_turns
        self._streams: set[_Stream] = set()
        self._waiting: list[_Request] = []
        self._batch_task: asyncio.Task[None] | None = None
        self._tree, self._cache, self._prune_at = TokenTree(), DynamicCache(), 0

    @contextmanager
    def stream(self, seed: int) -> Iterator[Generate]:
        """Yield the function with which one attempt generates its turns."""
        stream = _Stream(random.Random(seed))
        self._streams.add(stream)
        try:
            yield partial(self._generate, stream)
        finally:
            self._streams.remove(stream)

    async def _generate(self, stream: _Stream, prompt: list[int], max_tokens: int) -> Sample:
        request = _Request(stream, prompt, max_tokens, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if self._batch_task is None or self._batch_task.done():
            self._batch_task = asyncio.create_task(self._run_batches())
        return await request.answer

    async def _run_batches(self) -> None:
        while self._waiting:
            await asyncio.sleep(0.002)  # lets attempts whose tools answer at once rejoin the batch
            self._waiting = [request for request in self._waiting if not request.answer.done()]
            if not (batch := list(self._waiting)):
                return
            try:
                with report_out_of_memory():
                    await asyncio.to_thread(self._advance, batch, list(self._streams))  # tools and users keep running
            except Exception as error:
                for request in self._waiting:
                    if not request.answer.done():
                        request.answer.set_exception(error)
            for request in batch:
                if not request.answer.done() and self._is_complete(request):
                    request.answer.set_result(Sample(request.ids, request.logprobs))

    def _is_complete(self, request: _Request) -> bool:
        return bool(request.ids) and (request.ids[-1] in self._stops or len(request.ids) >= request.max_tokens)

    def _sample_next_tokens(self, batch: Sequence[_Request], streams: Sequence[_Stream]) -> None:
        """Sample one more token for each request, using the shared tree."""
        if len(self._tree) > self._prune_at:
            self._prune(streams)
        tree, cached = self._tree, len(self._tree)
        repeated: dict[int, int] = {}  # a cached node's logits are gone, so it is run once more
        for request in batch:
            if request.ids:
                parent, last = request.stream.tip, request.ids[-1]
            else:
                parent, last = [ROOT, *tree.add(request.prompt[:-1])][-1], request.prompt[-1]
            (node,) = tree.add([last], parent)
            if node < cached and node not in repeated:
                repeated[node] = tree.add_node(last, parent)
            request.stream.tip = node
        rows = [repeated.get(request.stream.tip, request.stream.tip) for request in batch]
        with torch.no_grad():
            for start in range(cached, len(tree), _NODES_AT_ONCE):
                end = min(start + _NODES_AT_ONCE, len(tree))
                nodes = sorted({node for node in rows if start <= node < end})
                for node, logits in zip(nodes, tree.logits(self._model, nodes, start, end, self._cache), strict=True):
                    self._draw([request for request, row in zip(batch, rows, strict=True) if row == node], logits)

    def _prune(self, streams: Sequence[_Stream]) -> None:
        """Drop the nodes of attempts that have ended. If none is left, keep one path for the next attempts to share."""
        tips = [stream.tip for stream in streams if stream.tip != ROOT] or [len(self._tree) - 1]
        self._tree, kept = self._tree.prune(tips)
        renumbered = {old: new for new, old in enumerate(kept)}
        for stream in streams:
            stream.tip = renumbered.get(stream.tip, ROOT)
        index = torch.tensor(kept, dtype=torch.long, device=self._model.device)
        for layer in self._cache.layers:
            layer.keys, layer.values = layer.keys.index_select(-2, index), layer.values.index_select(-2, index)
        self._prune_at = len(kept) + max(len(kept) // 4, 128)

    def _sample_whole_turns(self, batch: Sequence[_Request], streams: Sequence[_Stream]) -> None:
        """Sample whole turns in padded rows, with the model's own cache."""
        batch, pad = batch[:_ROWS_AT_ONCE], min(self._stops)
        width = max(len(request.prompt) for request in batch)

        def choose(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            forced = torch.full_like(scores, -torch.inf)
            for row, request in enumerate(batch):
                if not self._is_complete(request):
                    self._draw([request], scores[row].float())
                forced[row, pad if self._is_complete(request) else request.ids[-1]] = 0
            return forced

        def padded(filler: int, rows: Sequence[list[int]]) -> Any:
            return torch.tensor([[filler] * (width - len(row)) + row for row in rows], device=self._model.device)

        self._model.generate(
            input_ids=padded(pad, [request.prompt for request in batch]),
            attention_mask=padded(0, [[1] * len(request.prompt) for request in batch]),
            logits_processor=[choose],
            max_new_tokens=max(request.max_tokens for request in batch),
            do_sample=False,
            repetition_penalty=1.0,
            use_cache=True,
            eos_token_id=pad,
            pad_token_id=pad,
        )

    def _draw(self, requests: Sequence[_Request], logits: torch.Tensor) -> None:
        """Sample from the whole distribution, because that is the one whose gradient training uses."""
        logprobs = torch.log_softmax(logits.cpu() / (self._temperature or 1), dim=-1)
        cumulative = logprobs.double().exp().cumsum(0)
        for request in requests:
            point = request.stream.random.random() * cumulative[-1]
            token = int(torch.searchsorted(cumulative, point, right=True) if self._temperature else logprobs.argmax())
            request.ids.append(token)
            request.logprobs.append(float(logprobs[token]))
