"""Preview what a call would do, on a second sandbox that mirrors the attempt's own.

A rollback would not work: a server commits for itself, and a sequence does not take back the ids that it has handed
out.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from stategrade.core.changes import Change
from stategrade.core.events import Call, Event, SentCall
from stategrade.core.forms import filling_forms, repeat_answers
from stategrade.core.protocols import Invariants, Sandbox
from stategrade.runner.interventions.recorder import CallRecorder, RecordedCall
from stategrade.runner.interventions.safeguard import Preview

SandboxFactory = Callable[[], AbstractAsyncContextManager[Sandbox]]


class Previewer:
    """This previews the calls of one attempt. It opens the second sandbox on first use."""

    def __init__(
        self, task: str, real: CallRecorder, open_sandbox: SandboxFactory, invariants: Invariants | None
    ) -> None:
        self._task = task
        self._real = real
        self._open_sandbox = open_sandbox
        self._invariants = invariants
        self._replica: _Replica | None = None

    async def preview(self, sent: SentCall, events: Sequence[Event]) -> Preview:
        wanted = [*(recorded.sent for recorded in self._real.history), sent]
        if self._replica is None or self._replica.sent != wanted[: len(self._replica.sent)]:
            await self.close()  # The replica has made a call that the attempt never made, so start again.
            self._replica = _Replica(self._open_sandbox)
        replica = self._replica
        for position, real in enumerate(self._real.history):
            if not await replica.mirror(position, real):
                return Preview(sent.tool, sent.arguments, None)
        recorded = await replica.run_call(len(wanted) - 1, sent)
        broken: dict[str, str] = {}
        if recorded.changes and self._invariants is not None:
            call = Call(sent.tool, sent.arguments, recorded.result.text, recorded.result.error, recorded.changes)
            sandbox = (await replica.get_recorder()).sandbox
            if broken := await self._invariants.find_violations(self._task, sandbox, [*events, call]):
                already = await self._invariants.find_violations(self._task, self._real.sandbox, events)
                broken = {name: why for name, why in broken.items() if name not in already}
        error = recorded.result.text if recorded.result.error else None
        return Preview(sent.tool, sent.arguments, replica.to_real_ids(recorded.changes), error, broken)

    async def close(self) -> None:
        replica, self._replica = self._replica, None
        if replica is not None:
            await replica.close()


class _Replica:
    """This is the second sandbox. Random ids differ from the real ones here, so they are translated both ways."""

    def __init__(self, open_sandbox: SandboxFactory) -> None:
        self.sent: list[SentCall] = []  # with the real backend's ids
        self._mirrored = 0
        self._replica_ids: dict[str, str] = {}  # by real id
        self._ready: asyncio.Future[CallRecorder] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        # An MCP client must be closed by the asyncio task that opened it, and each call may come from another task.
        self._holder = asyncio.create_task(self._keep_open(open_sandbox))

    async def get_recorder(self) -> CallRecorder:
        either: list[asyncio.Future[Any]] = [self._ready, self._holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._holder.done():
            self._holder.result()
        return self._ready.result()

    async def run_call(self, position: int, sent: SentCall) -> RecordedCall:
        """Return the call at `position`, after making it if it has not been made here yet."""
        recorder = await self.get_recorder()
        if position == len(self.sent):
            await recorder.call(sent.tool, _replace_ids(sent.arguments, self._replica_ids))
            self.sent.append(sent)
        return recorder.history[position]

    async def mirror(self, position: int, real: RecordedCall) -> bool:
        """Repeat a real call here, and learn which ids correspond. Return whether it changed the same kinds of rows."""
        if position < self._mirrored:
            return True
        with filling_forms(repeat_answers(real.result.forms)):
            mirrored = await self.run_call(position, real.sent)
        if Counter(map(_shape, mirrored.changes)) != Counter(map(_shape, real.changes)):
            return False
        unpaired = self.to_real_ids(mirrored.changes)
        for change in (change for change in real.changes if change.before is None):
            row = change.after or {}
            alike = (other for other in unpaired if _shape(other) == _shape(change))
            counterpart = max(
                alike, key=lambda other: sum(row.get(c) == value for c, value in (other.after or {}).items())
            )
            unpaired.remove(counterpart)
            for column, value in (counterpart.after or {}).items():
                if isinstance(value, str) and isinstance(row.get(column), str) and row[column] != value:
                    self._replica_ids.setdefault(row[column], value)
        self._mirrored += 1
        return True

    def to_real_ids(self, changes: Sequence[Change]) -> list[Change]:
        ids = {mirrored: real for real, mirrored in self._replica_ids.items()}
        return [Change(c.table, *(_replace_ids(row, ids) for row in (c.key, c.before, c.after))) for c in changes]

    async def close(self) -> None:
        self._closing.set()
        await asyncio.gather(self._holder, return_exceptions=True)

    async def _keep_open(self, open_sandbox: SandboxFactory) -> None:
        async with open_sandbox() as sandbox:
            self._ready.set_result(CallRecorder(sandbox))
            await self._closing.wait()


def _shape(change: Change) -> tuple[str, bool, bool]:
    """Return a change's table, and whether it is an insert or a delete."""
    return change.table, change.before is None, change.after is None


def _replace_ids(value: Any, ids: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replace_ids(item, ids) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_ids(item, ids) for item in value]
    return ids.get(value, value) if isinstance(value, str) else value
