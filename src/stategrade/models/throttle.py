"""Finds how many requests at once a provider takes: fewer at each refusal, and slowly more again."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

SHARE_KEPT = 0.7  # of the requests at once, when the provider says that they are too many


class Throttle:
    def __init__(self) -> None:
        self.limit = math.inf
        self.answers = 0
        self._under_way = 0
        self._cuts = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[int]:
        """Yields what `refused` is to be given."""
        admission = asyncio.get_running_loop().create_future()
        self._waiting.append(admission)
        self._admit()
        try:
            await admission
            yield self._cuts
        finally:
            if not admission.cancelled():
                self._under_way -= 1
                self._admit()

    def answered(self) -> None:
        self.answers += 1
        self.limit += 1 / self.limit

    def refused(self, turn: int) -> None:
        """Requests that were sent before the last cut say nothing about the new limit."""
        if turn == self._cuts:
            self._cuts += 1
            self.limit = max(min(self.limit, self._under_way) * SHARE_KEPT, 1)

    def _admit(self) -> None:
        while self._waiting and self._under_way + 1 <= self.limit:
            if not (admission := self._waiting.popleft()).cancelled():
                self._under_way += 1
                admission.set_result(None)
