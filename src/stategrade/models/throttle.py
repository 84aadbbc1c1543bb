"""Find out how many concurrent requests a provider accepts."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

DECREASE_FACTOR = 0.7


class Throttle:
    """This limits concurrent requests. The limit drops at each rate limit, and grows slowly with each success."""

    def __init__(self) -> None:
        self.limit = math.inf
        self.successes = 0
        self._in_flight = 0
        self._decreases = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[int]:
        """Wait until a request may be sent. Yield a ticket for `record_overload`."""
        admission = asyncio.get_running_loop().create_future()
        self._waiting.append(admission)
        self._admit()
        try:
            await admission
            yield self._decreases
        finally:
            if not admission.cancelled():
                self._in_flight -= 1
                self._admit()

    def record_success(self) -> None:
        self.successes += 1
        self.limit += 1 / self.limit

    def record_overload(self, ticket: int) -> None:
        """Lower the limit, unless the request was sent before the last decrease and so says nothing about it."""
        if ticket == self._decreases:
            self._decreases += 1
            self.limit = max(min(self.limit, self._in_flight) * DECREASE_FACTOR, 1)

    def _admit(self) -> None:
        while self._waiting and self._in_flight + 1 <= self.limit:
            admission = self._waiting.popleft()
            if not admission.cancelled():
                self._in_flight += 1
                admission.set_result(None)
