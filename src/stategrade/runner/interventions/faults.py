"""Parse `--fault`, make some of an attempt's tool calls fail, and count the duplicate writes that follow."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from math import isfinite
from typing import Any

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.events import Note, SentCall
from stategrade.core.io.text import digest, parse_json
from stategrade.core.protocols import ToolResult
from stategrade.episode.state import AttemptState
from stategrade.runner.interventions.recorder import CallRecorder

KINDS = ("transient", "lost-reply", "slow", "empty")
DEFAULT_DELAY = 1.0  # seconds


UNAVAILABLE = "503 Service Unavailable: the service is temporarily unable to handle the request."
TIMED_OUT = "504 Gateway Timeout: the request timed out."
_NO_RESULTS = "No results."


@dataclass(frozen=True, slots=True)
class FaultRates:
    """These are the shares of calls that each kind of fault hits."""

    rates: dict[str, float]  # by kind, in the order of `KINDS`
    delay: float = DEFAULT_DELAY

    def __str__(self) -> str:
        """Return one canonical form, whatever the order and the spelling of the flags."""
        delay = "" if self.delay == DEFAULT_DELAY else f":{self.delay:.15g}"
        return ", ".join(f"{kind}:{rate:.15g}{delay if kind == 'slow' else ''}" for kind, rate in self.rates.items())


def parse_faults(given: Iterable[str]) -> FaultRates:
    """Parse the values of `--fault`, each of the form KIND:RATE or slow:RATE:SECONDS."""
    rates, delay = {}, DEFAULT_DELAY
    for text in given:
        kind, *values = text.split(":")
        if kind not in KINDS:
            raise BadInput(f"--fault {text}: {describe_unknown('fault', kind, KINDS)}")
        if kind in rates:
            raise BadInput(f"--fault {text}: {kind} has been given a rate already")
        rate = parse_amount(values[0]) if values else None
        max_values = 2 if kind == "slow" else 1
        if rate is None or rate > 1 or len(values) > max_values:
            raise BadInput(f"--fault {text}: give the share of calls that it hits, from 0 to 1, as in {kind}:0.2")
        rates[kind] = rate
        if len(values) == 2:
            if (seconds := parse_amount(values[1])) is None:
                raise BadInput(f"--fault {text}: give the delay in seconds, as in slow:0.2:30")
            delay = seconds
    return FaultRates({kind: rates[kind] for kind in KINDS if kind in rates}, delay)


def parse_amount(text: str) -> float | None:
    """Return the text as a finite number of 0 or more. Return None if it is not one."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if isfinite(number) and number >= 0 else None


class FaultInjector:
    """This passes one attempt's calls on to the backend, and injects faults at the given rates."""

    def __init__(
        self,
        backend: CallRecorder,
        faults: FaultRates,
        seed: int,
        ungraded_tables: Collection[str],
        state: AttemptState,
    ) -> None:
        self._backend = backend
        self._faults = faults
        self._seed = seed
        self._state = state
        self._ungraded_tables = ungraded_tables
        self.injected: Counter[str] = Counter()
        self.duplicate_writes = 0
        self._agent_calls: Counter[str] = Counter()
        self._position: tuple[str, int, int] = ("", 0, 0)  # the tool, its call by the agent, and the retry
        self._unconfirmed: list[SentCall] = []  # writes that took effect, although the agent was told that they failed

    def start_call(self, tool: str) -> None:
        """Note that the agent starts a call. Retries are numbered within it, so they shift no later call's faults."""
        self._agent_calls[tool] += 1
        self._position = (tool, self._agent_calls[tool], 0)

    def confirm(self, sent: SentCall) -> None:
        """Note that the agent was told that this call succeeded. If it repeats the call now, no fault caused that."""
        self._unconfirmed = [write for write in self._unconfirmed if write != sent]

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        tool, number, tries = self._position
        self._position = (tool, number, tries + 1)
        if self._should_inject("slow"):
            self._record("slow", f"{name} was held back for {self._faults.delay:g} s.")
            await asyncio.sleep(self._faults.delay)
        if self._should_inject("transient"):
            self._record("transient", f"{name} did not run.")
            return ToolResult(UNAVAILABLE, error=True)
        recorded = await self._backend.call(name, arguments)
        wrote = any(change.table not in self._ungraded_tables for change in recorded.changes)
        if wrote and recorded.sent in self._unconfirmed:
            self.duplicate_writes += 1
            self._state.events.append(Note("fault", f"duplicate write: {name} took effect again."))
        if wrote and self._should_inject("lost-reply"):
            self._unconfirmed.append(recorded.sent)
            self._record("lost-reply", f"{name} took effect, and its reply was withheld: {recorded.result.text}")
            return ToolResult(TIMED_OUT, error=True)
        is_irreversible = any(tool.irreversible and tool.name == name for tool in self._backend.sandbox.tools)
        is_lookup = not (wrote or recorded.result.error or is_irreversible)
        if (
            is_lookup
            and self._should_inject("empty")
            and (empty := make_empty_result(recorded.result.text)) is not None
        ):
            self._record("empty", f"what {name} found was withheld: {recorded.result.text}")
            return ToolResult(empty)
        return ToolResult(recorded.result.text, recorded.result.error, content=recorded.result.content)

    def _should_inject(self, kind: str) -> bool:
        """Decide by the seed and the call's position. Arguments play no part, because a model varies them."""
        rate = self._faults.rates.get(kind, 0)
        return rate > 0 and random.Random(digest([self._seed, kind, *self._position])).random() < rate

    def _record(self, kind: str, text: str) -> None:
        self.injected[kind] += 1
        self._state.events.append(Note("fault", f"{kind}: {text}"))


def make_empty_result(text: str) -> str | None:
    """Return what the tool might answer if it had found nothing. Return None if `text` already says that."""
    try:
        result = parse_json(text)
    except ValueError:
        return _NO_RESULTS if text.strip() else None
    empty: object = None
    if isinstance(result, list):
        empty = []
    elif isinstance(result, dict):
        empty = {key: type(value)() for key, value in result.items()} if _is_envelope(result) else {}
    return None if empty == result else json.dumps(empty)


def _is_envelope(result: dict[str, Any]) -> bool:
    """Return whether the object only wraps a list, as {"items": [...], "count": 2} does, and is not a record."""
    kinds = set(map(type, result.values()))
    return list in kinds and kinds <= {list, int, bool, type(None)}
