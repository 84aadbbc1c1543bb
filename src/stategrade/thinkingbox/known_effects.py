"""What a server has reported for the end states of one task.

The benchmark's `geteffects` builds the golden state anew at each call, which is over a third of an attempt's cost. All
of its answer but the records themselves follows from the task and from the server's hash of those records.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from pydantic_core import from_json

from stategrade.thinkingbox.parents import Process

_MOST_STATES = 8
_RECORDS = '"result_db_state": '
_BENCHMARKS_KEYS = {
    "initial_db_state",
    "result_db_state",
    "result_db_hash",
    "golden_db_state",
    "golden_db_hash",
    "diff",
}
_OF_THE_TASK = {"rubrics", "rubrics_yesno"}


@dataclass
class _Answer:
    around_records: tuple[str, str] | None = None
    came: asyncio.Event = field(default_factory=asyncio.Event)


class KnownEffects:
    """For the forks of one initialised process."""

    def __init__(self) -> None:
        self._answers: dict[str, _Answer] = {}  # by hash, the latest last
        self._is_of_another_make = False

    async def of(self, process: Process, ask_server: Callable[[], Awaitable[str]]) -> str:
        if self._is_of_another_make or (end := await process.end_state()) is None:
            return await ask_server()
        graded_hash, records = end
        if earlier := self._answers.pop(graded_hash, None):
            self._answers[graded_hash] = earlier
            await earlier.came.wait()
            return records.join(earlier.around_records) if earlier.around_records else await ask_server()
        answer = self._answers[graded_hash] = _Answer()
        if len(self._answers) > _MOST_STATES:
            del self._answers[next(iter(self._answers))]
        try:
            text = await ask_server()
            answer.around_records = _around(records, graded_hash, text)
            self._is_of_another_make |= answer.around_records is None
        finally:
            answer.came.set()
        return text


def _around(records: str, graded_hash: str, text: str) -> tuple[str, str] | None:
    """None unless the server reported just what the launcher saw, and nothing that may be an attempt's own."""
    before, found, after = text.partition(_RECORDS + records)
    try:
        effects = from_json(text) if found else None
    except (ValueError, TypeError):
        return None
    if not isinstance(effects, dict) or effects.keys() - _OF_THE_TASK != _BENCHMARKS_KEYS:
        return None
    return (before + _RECORDS, after) if effects["result_db_hash"] == graded_hash else None
