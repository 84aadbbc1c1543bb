"""Makes some of one attempt's calls fail, and counts the harm that follows."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

from stategrade.core.changes import Change
from stategrade.core.errors import BadInput, unknown
from stategrade.core.events import Note, Sent
from stategrade.core.io.text import digest, parse_json
from stategrade.core.protocols import Sandbox, SharedSandbox, ToolResult
from stategrade.episode.playback import changes_between
from stategrade.episode.state import AttemptState

# MERGED: Reads `--fault KIND:RATE`.
KINDS = ("transient", "lost-reply", "slow", "empty")
DEFAULT_DELAY = 1.0  # seconds


@dataclass(frozen=True, slots=True)
class FaultRates:
    rates: dict[str, float]  # by kind, in the order of `KINDS`
    delay: float = DEFAULT_DELAY

    def __str__(self) -> str:
        """The same however the flags were ordered and spelt."""
        delay = "" if self.delay == DEFAULT_DELAY else f":{self.delay:.15g}"
        return ", ".join(f"{kind}:{rate:.15g}{delay * (kind == 'slow')}" for kind, rate in self.rates.items())


def read_faults(given: Iterable[str]) -> FaultRates:
    rates, delay = {}, DEFAULT_DELAY
    for text in given:
        kind, *values = text.split(":")
        if kind not in KINDS:
            raise BadInput(f"--fault {text}: {unknown('fault', kind, KINDS)}")
        if kind in rates:
            raise BadInput(f"--fault {text}: {kind} has been given a rate already")
        rate = amount(values[0]) if values else None
        if rate is None or rate > 1 or len(values) > 1 + (kind == "slow"):
            raise BadInput(f"--fault {text}: give the share of calls that it hits, from 0 to 1, as in {kind}:0.2")
        rates[kind] = rate
        if len(values) == 2:
            if (seconds := amount(values[1])) is None:
                raise BadInput(f"--fault {text}: give the delay in seconds, as in slow:0.2:30")
            delay = seconds
    return FaultRates({kind: rates[kind] for kind in KINDS if kind in rates}, delay)


def amount(text: str) -> float | None:
    """None unless it is a number of 0 or more."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if isfinite(number) and number >= 0 else None


# MERGED: Keeps every call that reaches a backend, with what it changed.
@dataclass(frozen=True, slots=True)
class Ran:
    sent: Sent
    result: ToolResult
    changes: list[Change]


class Recorder:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._shared = sandbox if isinstance(sandbox, SharedSandbox) else None
        self.history: list[Ran] = []
        self._net: list[Change] | None = None  # until a call changes something; some backends are slow to read

    async def call(self, name: str, arguments: dict[str, Any]) -> Ran:
        before = await self.changes()
        result = await self.sandbox.call(name, deepcopy(arguments))
        if self._shared is not None and self._shared.writes_late:
            # A fault or a safeguard acts on what the call changed, so that has to have landed.
            await self._shared.settle(keep_turn=True)
            self._shared.may_change = True  # the attempt's own wait counts from its last reply
            result = replace(result, changes=changes_between(before, await self.changes()))
        elif result.changes != []:
            self._net = None
        changes = changes_between(before, await self.changes()) if result.changes is None else result.changes
        self.history.append(ran := Ran(Sent(name, arguments), result, changes))
        return ran

    async def changes(self) -> list[Change]:
        if self._net is None or (self._shared is not None and self._shared.may_change):
            self._net = await self.sandbox.changes()
        return self._net


UNAVAILABLE = "503 Service Unavailable: the service is temporarily unable to handle the request."
TIMED_OUT = "504 Gateway Timeout: the request timed out."
_NO_RESULTS = "No results."


class Injector:
    def __init__(
        self, backend: Recorder, faults: FaultRates, seed: int, ungraded_tables: Collection[str], state: AttemptState
    ) -> None:
        self._backend, self._faults, self._seed, self._state = backend, faults, seed, state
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
            self._state.events.append(Note("fault", f"duplicate write: {name} took effect again."))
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
        self._state.events.append(Note("fault", f"{kind}: {text}"))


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
