"""Finds out what a call would do, on a second sandbox that is kept in step with the attempt's own.

Not by rolling back: a server commits for itself, and a sequence does not give back the ids that it handed out.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from stategrade.core.changes import Change
from stategrade.core.events import Call, Event, Sent
from stategrade.core.protocols import Invariants, Sandbox
from stategrade.faults.recorder import Ran, Recorder
from stategrade.safeguards.protocol import Preview

Opening = Callable[[], AbstractAsyncContextManager[Sandbox]]


class Rehearsal:
    def __init__(self, task: str, real: Recorder, opening: Opening, invariants: Invariants | None) -> None:
        self._task, self._real, self._opening, self._invariants = task, real, opening, invariants
        self._copy: _Copy | None = None

    async def preview(self, sent: Sent, events: Sequence[Event]) -> Preview:
        wanted = [*(ran.sent for ran in self._real.history), sent]
        if self._copy is None or self._copy.sent != wanted[: len(self._copy.sent)]:
            await self.close()  # it has made a call that the attempt never did
            self._copy = _Copy(self._opening)
        copy = self._copy
        for position, real in enumerate(self._real.history):
            if not await copy.follow(position, real):
                return Preview(sent.tool, sent.arguments, None)
        ran = await copy.make(len(wanted) - 1, sent)
        broken: dict[str, str] = {}
        if ran.changes and self._invariants is not None:
            call = Call(sent.tool, sent.arguments, ran.result.text, ran.result.error, ran.changes)
            if broken := await self._invariants.broken(self._task, (await copy.opened()).sandbox, [*events, call]):
                already = await self._invariants.broken(self._task, self._real.sandbox, events)
                broken = {name: why for name, why in broken.items() if name not in already}
        error = ran.result.text if ran.result.error else None
        return Preview(sent.tool, sent.arguments, copy.in_real_terms(ran.changes), error, broken)

    async def close(self) -> None:
        copy, self._copy = self._copy, None
        if copy is not None:
            await copy.close()


class _Copy:
    """A random id comes out differently here, so the real one is exchanged for it on the way in and out."""

    def __init__(self, opening: Opening) -> None:
        self.sent: list[Sent] = []  # in the real backend's terms
        self._followed = 0
        self._own_names: dict[str, str] = {}
        self._ready: asyncio.Future[Recorder] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        # An own agent's calls each come in a task of their own, and an MCP client must end in the one that began it.
        self._holder = asyncio.create_task(self._hold(opening))

    async def opened(self) -> Recorder:
        either: list[asyncio.Future[Any]] = [self._ready, self._holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._holder.done():
            self._holder.result()
        return self._ready.result()

    async def make(self, position: int, sent: Sent) -> Ran:
        recorder = await self.opened()
        if position == len(self.sent):
            await recorder.call(sent.tool, _renamed(sent.arguments, self._own_names))
            self.sent.append(sent)
        return recorder.history[position]

    async def follow(self, position: int, real: Ran) -> bool:
        """Whether the call had the same outcome here."""
        if position < self._followed:
            return True
        own = await self.make(position, real.sent)
        if Counter(map(_shape, own.changes)) != Counter(map(_shape, real.changes)):
            return False
        unpaired = self.in_real_terms(own.changes)
        for change in (change for change in real.changes if change.before is None):
            row = change.after or {}
            alike = (other for other in unpaired if _shape(other) == _shape(change))
            twin = max(alike, key=lambda other: sum(row.get(c) == value for c, value in (other.after or {}).items()))
            unpaired.remove(twin)
            for column, value in (twin.after or {}).items():
                if isinstance(value, str) and isinstance(row.get(column), str) and row[column] != value:
                    self._own_names.setdefault(row[column], value)
        self._followed += 1
        return True

    def in_real_terms(self, changes: Sequence[Change]) -> list[Change]:
        names = {own: real for real, own in self._own_names.items()}
        return [Change(c.table, *(_renamed(row, names) for row in (c.key, c.before, c.after))) for c in changes]

    async def close(self) -> None:
        self._closing.set()
        await asyncio.gather(self._holder, return_exceptions=True)

    async def _hold(self, opening: Opening) -> None:
        async with opening() as sandbox:
            self._ready.set_result(Recorder(sandbox))
            await self._closing.wait()


def _shape(change: Change) -> tuple[str, bool, bool]:
    return change.table, change.before is None, change.after is None


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    return names.get(value, value) if isinstance(value, str) else value
