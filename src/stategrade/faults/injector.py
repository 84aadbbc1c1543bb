"""Makes some of one attempt's calls fail, and counts the harm that follows."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Collection
from typing import Any

from stategrade.core.events import Note, Sent
from stategrade.core.files import digest, parse_json
from stategrade.core.protocols import ToolResult
from stategrade.episode.journal import Journal
from stategrade.faults.kinds import FaultRates
from stategrade.faults.recorder import Recorder

UNAVAILABLE = "503 Service Unavailable: the service is temporarily unable to handle the request."
TIMED_OUT = "504 Gateway Timeout: the request timed out."
_NO_RESULTS = "No results."


class Injector:
    def __init__(
        self, backend: Recorder, faults: FaultRates, seed: int, ungraded_tables: Collection[str], journal: Journal
    ) -> None:
        self._backend, self._faults, self._seed, self._journal = backend, faults, seed, journal
        self._ungraded_tables = ungraded_tables
        self._irreversible = {tool.name for tool in backend.sandbox.tools if tool.irreversible}
        self.injected: Counter[str] = Counter()
        self.duplicate_writes = 0
        self._agents_calls: Counter[str] = Counter()
        self._place: tuple[str, int, int] = ("", 0, 0)
        self._unconfirmed: list[Sent] = []  # writes that landed, for all that the agent knows in vain

    def begin(self, tool: str) -> None:
        """A call of the agent's. Its retries are numbered within it, so they shift no later call's faults."""
        self._agents_calls[tool] += 1
        self._place = (tool, self._agents_calls[tool], 0)

    def confirm(self, sent: Sent) -> None:
        """The agent has been told that this succeeded, so to send it again is its own choice."""
        self._unconfirmed = [write for write in self._unconfirmed if write != sent]

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        tool, number, tries = self._place
        self._place = (tool, number, tries + 1)
        if self._hits("slow"):
            self._mark("slow", f"{name} was held back for {self._faults.delay:g} s.")
            await asyncio.sleep(self._faults.delay)
        if self._hits("transient"):
            self._mark("transient", f"{name} did not run.")
            return ToolResult(UNAVAILABLE, error=True)
        ran = await self._backend.call(name, arguments)
        wrote = any(change.table not in self._ungraded_tables for change in ran.changes)
        if wrote and ran.sent in self._unconfirmed:
            self.duplicate_writes += 1
            self._journal.events.append(Note("fault", f"duplicate write: {name} took effect again."))
        if wrote and self._hits("lost-reply"):
            self._unconfirmed.append(ran.sent)
            self._mark("lost-reply", f"{name} took effect, and its reply was withheld: {ran.result.text}")
            return ToolResult(TIMED_OUT, error=True)
        is_lookup = not (wrote or ran.result.error or name in self._irreversible)
        if is_lookup and self._hits("empty") and (nothing := emptied(ran.result.text)) is not None:
            self._mark("empty", f"what {name} found was withheld: {ran.result.text}")
            return ToolResult(nothing)
        return ToolResult(ran.result.text, ran.result.error)

    def _hits(self, kind: str) -> bool:
        """Not by the arguments, which a model words differently each time."""
        rate = self._faults.rates.get(kind, 0)
        return rate > 0 and random.Random(digest([self._seed, kind, *self._place])).random() < rate

    def _mark(self, kind: str, text: str) -> None:
        self.injected[kind] += 1
        self._journal.events.append(Note("fault", f"{kind}: {text}"))


def emptied(text: str) -> str | None:
    """What the same tool might say had it found nothing. None if that is what it says."""
    try:
        found = parse_json(text)
    except ValueError:
        return _NO_RESULTS if text.strip() else None
    nothing: object = [] if isinstance(found, list) else {} if isinstance(found, dict) else None
    if isinstance(found, dict) and _is_envelope(found):
        nothing = {key: type(value)() for key, value in found.items()}
    return None if nothing == found else json.dumps(nothing)


def _is_envelope(found: dict[str, Any]) -> bool:
    """Such as {"items": [...], "count": 2}, and not a record that holds a list."""
    kinds = set(map(type, found.values()))
    return list in kinds and kinds <= {list, int, bool, type(None)}
