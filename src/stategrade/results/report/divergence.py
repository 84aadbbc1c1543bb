"""Align a failed attempt with a passing attempt at the same task, and find the step where they diverge."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from stategrade.core.attempt import Attempt
from stategrade.core.events import Call, Event, Message, Note, locate_calls
from stategrade.grading.mistakes import normalise_arguments

# How likely a differing step is to explain the failure.
_READ, _WRITE, _WRITE_WITH_FINDING = 1, 2, 3


@dataclass(frozen=True, slots=True)
class AlignedStep:
    """Holds an index into each attempt's events, or None where that attempt has no matching event."""

    passed: int | None
    failed: int | None
    same: bool  # ignoring free text


@dataclass(frozen=True, slots=True)
class Divergence:
    passed: Attempt
    failed: Attempt
    pairs: list[AlignedStep]
    at: int  # the index of the pair where the attempts diverge

    def has_other_result(self, pair: AlignedStep) -> bool:
        """Return whether the same read-only call gave different results, which may explain the divergence."""
        if pair.passed is None or pair.failed is None:
            return False
        one, other = self.passed.events[pair.passed], self.failed.events[pair.failed]
        if not (isinstance(one, Call) and isinstance(other, Call)) or one.changes or other.changes:
            return False
        return (one.tool, one.arguments) == (other.tool, other.arguments) and one.result != other.result


class PassingAttempts:
    """Indexes the passing attempts at a task once, for comparison with each of its failures."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        passes = (attempt for attempt in reversed(attempts) if attempt.status == "passed" and attempt.events)
        self._distinct = {tuple(_summarise_steps(attempt).values()): attempt for attempt in passes}

    def find_divergence(self, failed: Attempt) -> Divergence | None:
        """Compare a failure with the most similar pass. Return None if the conversations are missing or equal."""
        if not (self._distinct and (failed_steps := _summarise_steps(failed))):
            return None
        found = self._align(failed, failed_steps)
        if (blamed := find_blamed_event(failed)) is None:
            return found and _move_to_missing_call(found)
        if found and _precedes_missing_write(found, blamed):
            return found
        # Mark the blamed step as differing from every pass, since the difference may be in free text that is graded.
        found = self._align(failed, failed_steps | {blamed: "blamed"})
        return found and replace(found, at=[pair.failed for pair in found.pairs].index(blamed))

    def _align(self, failed: Attempt, failed_steps: dict[int, Hashable]) -> Divergence | None:
        summaries = [*failed_steps.values()]
        matchers = [
            (SequenceMatcher(None, steps, summaries, False), attempt) for steps, attempt in self._distinct.items()
        ]
        matcher, passed = max(matchers, key=lambda entry: (entry[0].ratio(), -entry[1].number))
        pairs = []
        for same, left, right in _iter_blocks(matcher, _list_step_indexes(passed), list(failed_steps)):
            if same:
                pairs += [AlignedStep(one, other, True) for one, other in zip(left, right, strict=True)]
                continue
            # Where the steps differ, calls of the same tool still belong side by side.
            names = [_get_step_name(passed.events[p]) for p in left], [_get_step_name(failed.events[p]) for p in right]
            for _, first, second in _iter_blocks(SequenceMatcher(None, *names, False), left, right):
                pairs += [AlignedStep(one, other, False) for one, other in zip_longest(first, second)]
        weights = [_rate_difference(pair, passed, failed) for pair in pairs]
        if any(weights):
            return Divergence(passed, failed, pairs, weights.index(max(weights)))
        # All calls are the same, so the wording caused the failure. The last difference is the likeliest place.
        reworded = [
            at
            for at, pair in enumerate(pairs)
            if _get_content(passed, pair.passed) != _get_content(failed, pair.failed)
        ]
        return Divergence(passed, failed, pairs, reworded[-1]) if reworded else None


def find_blamed_event(attempt: Attempt) -> int | None:
    """Return the position among the events of the call to blame, or else of the first reply that broke a rule."""
    calls = locate_calls(attempt.events)
    blamed = [] if attempt.blame is None else calls[attempt.blame : attempt.blame + 1]
    broken = (check.event for check in attempt.checks if not check.passed and check.event is not None)
    steps = _list_step_indexes(attempt)
    return next(iter(blamed), min((position for position in broken if position in steps), default=None))


def _precedes_missing_write(divergence: Divergence, blamed: int) -> bool:
    """Return whether the pass made the blamed call too, and then changed what it wrote with a call that is missing."""
    pair = divergence.pairs[divergence.at]
    return (
        any(earlier.failed == blamed and earlier.same for earlier in divergence.pairs[: divergence.at])
        and pair.failed not in locate_calls(divergence.failed.events)
        and _rate_difference(pair, divergence.passed, divergence.failed) == _WRITE_WITH_FINDING
    )


def _move_to_missing_call(divergence: Divergence) -> Divergence:
    """Mark the step of the failure's first mistake, if it has one: its own call, or the pass's call that it lacks."""
    passed, failed = divergence.passed, divergence.failed
    calls = locate_calls(failed.events)
    for mistake in failed.mistakes or ():
        for at, pair in enumerate(divergence.pairs):
            if mistake.call is not None:
                is_there = [pair.failed] == calls[mistake.call : mistake.call + 1]
            else:
                steps = [
                    None if position is None else _get_step_name(attempt.events[position])
                    for attempt, position in ((passed, pair.passed), (failed, pair.failed))
                ]
                is_there = steps[0] == mistake.tool != steps[1]
            if is_there:
                return replace(divergence, at=at)
    return divergence


def _get_content(attempt: Attempt, position: int | None) -> object:
    event = None if position is None else attempt.events[position]
    return (event.arguments, event.result) if isinstance(event, Call) else event and event.text


def _iter_blocks(
    matcher: SequenceMatcher[Any], left: list[int], right: list[int]
) -> Iterator[tuple[bool, list[int], list[int]]]:
    for operation, start, end, other_start, other_end in matcher.get_opcodes():
        yield operation == "equal", left[start:end], right[other_start:other_end]


def _get_step_name(event: Event) -> str:
    return event.tool if isinstance(event, Call) else event.type


def _list_step_indexes(attempt: Attempt) -> list[int]:
    return [position for position, event in enumerate(attempt.events) if not isinstance(event, Note)]


def _summarise_steps(attempt: Attempt) -> dict[int, Hashable]:
    return {
        position: _summarise_step(event) for position, event in enumerate(attempt.events) if not isinstance(event, Note)
    }


def _summarise_step(event: Call | Message) -> Hashable:
    """Return a key that is equal for steps that differ only in free text."""
    if isinstance(event, Message):
        return event.role
    return event.tool, frozenset(normalise_arguments(event.arguments).items()), event.error


def _rate_difference(pair: AlignedStep, passed: Attempt, failed: Attempt) -> int:
    """Rate how likely a step is to explain the failure. Attempts often differ harmlessly in what they read."""
    events: list[Event] = [] if pair.passed is None else [passed.events[pair.passed]]
    events += [] if pair.failed is None else [failed.events[pair.failed]]
    calls = [event for event in events if isinstance(event, Call)]
    if pair.same or not calls:
        return 0
    written = {change.table for call in calls for change in call.changes or ()}
    if any(finding.table in written for finding in failed.findings):
        return _WRITE_WITH_FINDING
    return _WRITE if written else _READ
