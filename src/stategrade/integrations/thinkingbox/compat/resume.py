"""The results that `--previous-results-file` lets a run keep."""

import logging
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.io.json_files import result_lines
from stategrade.core.io.text import lines_of
from stategrade.core.phrases import counted
from stategrade.integrations.thinkingbox.compat.result_file import Slot
from stategrade.integrations.thinkingbox.compat.setup import Setup, beside, differences, setup_beside
from stategrade.integrations.thinkingbox.results.result import Result
from stategrade.results.exchange.entries import validated

logger = logging.getLogger(__name__)

SETUP_KEY = "stategrade_setup"  # in a result's metadata


def kept_results(
    path: Path, planned: Collection[Slot], models: Setup, setup_for: Callable[[str], Setup], *, in_place: bool
) -> Iterator[tuple[Slot, Any]]:
    """In any order. A result with a system error, its test's included, is left out, so that it is made again."""
    seen: set[Slot] = set()
    unplanned, theirs_are_checked = 0, False
    lines = ((number, line) for number, line in enumerate(lines_of(path), 1) if line.strip())
    for place, value in result_lines(path, lines):
        result = validated(Result, value, place)
        metadata: dict[str, Any] = value.get("metadata") or {}
        slot = result.uid, number if isinstance(number := metadata.get("repetition"), int) else -1
        if result.is_system_error or (result.test_result and result.test_result.is_system_error):
            continue
        if slot not in planned or slot in seen:
            if in_place:
                raise BadInput(
                    f"{place}: this run has no place for this result of {result.uid}, so it would be lost; "
                    "choose the same tests and --repeat as before, or another --output"
                )
            unplanned += 1
            continue
        if isinstance(recorded := metadata.get(SETUP_KEY), dict):
            _refuse(place, differences(recorded, setup_for(result.uid)))
        elif not theirs_are_checked:
            theirs_are_checked = True
            _check_theirs(path, models)
        seen.add(slot)
        yield slot, value
    if unplanned:
        logger.warning("%s: left out %s that this run does not ask for", path, counted(unplanned, "result"))


def _check_theirs(path: Path, models: Setup) -> None:
    if (earlier := setup_beside(path)) is None:
        logger.warning(
            "%s is missing or unreadable, so the earlier results are taken to be these models'", beside(path)
        )
    else:
        _refuse(str(path), differences(earlier, models))


def _refuse(place: str, found: list[str]) -> None:
    if found:
        listed = "".join(f"\n  - {difference}" for difference in found)
        raise BadInput(f"{place}: these results are of another run, so it cannot be resumed from them.{listed}")
