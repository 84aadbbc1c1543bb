"""Sets a failure beside a pass at the same task, and finds where they part."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from stategrade.core.attempt import Attempt
from stategrade.core.events import Call, Event, Message, Note

_WORDS_IN_FREE_TEXT = 3
_TELLS_THE_MOST = 3
_json = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True, slots=True)
class Pair:
    """A position in each attempt's events, or None where that attempt has no counterpart."""

    passed: int | None
    failed: int | None
    same: bool  # apart from wording


@dataclass(frozen=True, slots=True)
class Divergence:
    passed: Attempt
    failed: Attempt
    pairs: list[Pair]
    at: int  # the pair at which they part

    def has_other_result(self, pair: Pair) -> bool:
        """Whether one and the same lookup was answered differently, which may be why the attempts part."""
        if pair.passed is None or pair.failed is None:
            return False
        one, other = self.passed.events[pair.passed], self.failed.events[pair.failed]
        if not (isinstance(one, Call) and isinstance(other, Call)) or one.changes or other.changes:
            return False
        return (one.tool, one.arguments) == (other.tool, other.arguments) and one.result != other.result


class Passes:
    """A task's passes, read once for all of its failures."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        passes = (attempt for attempt in reversed(attempts) if attempt.status == "passed" and attempt.events)
        self._distinct = {tuple(_steps(attempt).values()): attempt for attempt in passes}

    def parting(self, failed: Attempt) -> Divergence | None:
        """Against the pass that is most like it. None if either has no conversation, or both have the very same."""
        if not (self._distinct and (failed_steps := _steps(failed))):
            return None
        found = self._parting(failed, failed_steps)
        calls = [position for position, event in enumerate(failed.events) if isinstance(event, Call)]
        if failed.blame is None or not (blamed := calls[failed.blame : failed.blame + 1]):
            return found
        if found and _is_at_a_later_write(found, blamed[0]):
            return found
        # It differs from every pass, if only in words that happen to be graded.
        return self._parting(failed, failed_steps | {blamed[0]: "blamed"})

    def _parting(self, failed: Attempt, failed_steps: dict[int, str]) -> Divergence | None:
        gists = [*failed_steps.values()]
        matchers = [(SequenceMatcher(None, steps, gists, False), attempt) for steps, attempt in self._distinct.items()]
        matcher, passed = max(matchers, key=lambda entry: (entry[0].ratio(), -entry[1].number))
        pairs = []
        for same, left, right in _blocks(matcher, _positions(passed), list(failed_steps)):
            if same:
                pairs += [Pair(one, other, True) for one, other in zip(left, right, strict=True)]
                continue
            # Where the steps differ, calls of the same tool still belong side by side.
            names = [_name(passed.events[p]) for p in left], [_name(failed.events[p]) for p in right]
            for _, first, second in _blocks(SequenceMatcher(None, *names, False), left, right):
                pairs += [Pair(one, other, False) for one, other in zip_longest(first, second)]
        weights = [_weight(pair, passed, failed) for pair in pairs]
        if any(weights):
            return Divergence(passed, failed, pairs, weights.index(max(weights)))
        # With the same calls throughout, what failed is what was said, and the last word is the likeliest place.
        reworded = [at for at, pair in enumerate(pairs) if _words(passed, pair.passed) != _words(failed, pair.failed)]
        return Divergence(passed, failed, pairs, reworded[-1]) if reworded else None


def _is_at_a_later_write(parting: Divergence, blamed: int) -> bool:
    """The blamed call may be as in the pass, which went on to change what it wrote."""
    pair = parting.pairs[parting.at]
    is_later = any(earlier.failed == blamed for earlier in parting.pairs[: parting.at])
    return is_later and pair.passed is not None and _weight(pair, parting.passed, parting.failed) == _TELLS_THE_MOST


def _words(attempt: Attempt, position: int | None) -> object:
    event = None if position is None else attempt.events[position]
    return (event.arguments, event.result) if isinstance(event, Call) else event and event.text


def _blocks(
    matcher: SequenceMatcher[str], left: list[int], right: list[int]
) -> Iterator[tuple[bool, list[int], list[int]]]:
    for operation, start, end, other_start, other_end in matcher.get_opcodes():
        yield operation == "equal", left[start:end], right[other_start:other_end]


def _name(event: Event) -> str:
    return event.tool if isinstance(event, Call) else event.type


def _positions(attempt: Attempt) -> list[int]:
    return [position for position, event in enumerate(attempt.events) if not isinstance(event, Note)]


def _steps(attempt: Attempt) -> dict[int, str]:
    return {position: _gist(event) for position, event in enumerate(attempt.events) if not isinstance(event, Note)}


def _gist(event: Call | Message) -> str:
    if isinstance(event, Message):
        return event.role
    return _json([event.tool, _without_free_text(event.arguments), event.error])


def _without_free_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_free_text(item) for key, item in value.items()}
    return "" if isinstance(value, str) and len(value.split()) >= _WORDS_IN_FREE_TEXT else value


def _weight(pair: Pair, passed: Attempt, failed: Attempt) -> int:
    """Two attempts often look things up differently at no cost. A write to a table with a finding tells the most."""
    events: list[Event] = [] if pair.passed is None else [passed.events[pair.passed]]
    events += [] if pair.failed is None else [failed.events[pair.failed]]
    calls = [event for event in events if isinstance(event, Call)]
    if pair.same or not calls:
        return 0
    written = {change.table for call in calls for change in call.changes or ()}
    return _TELLS_THE_MOST if any(finding.table in written for finding in failed.findings) else 2 if written else 1
