"""Decide which results of `--previous-results-file` a run can keep."""

import logging
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_count
from stategrade.core.io.json_files import parse_result_lines
from stategrade.core.io.text import read_lines
from stategrade.integrations.thinkingbox.compat.result_file import Slot
from stategrade.integrations.thinkingbox.compat.setup import Setup, describe_differences, metadata_path, read_setup
from stategrade.integrations.thinkingbox.results.result import Result
from stategrade.results.exchange.entries import validate_record

logger = logging.getLogger(__name__)

SETUP_KEY = "stategrade_setup"  # in a result's metadata


def read_kept_results(
    path: Path, planned: Collection[Slot], models: Setup, setup_for: Callable[[str], Setup], *, in_place: bool
) -> Iterator[tuple[Slot, Any]]:
    """Yield the earlier results that fit this run. Raise `BadInput` if another setup produced them.

    A result with a system error, in the attempt or in its test, is left out so that it is made again. `in_place` means
    that the file is also the output, so a result that does not fit would be lost.
    """
    seen: set[Slot] = set()
    unplanned, metadata_is_checked = 0, False
    lines = ((number, line) for number, line in enumerate(read_lines(path), 1) if line.strip())
    for place, value in parse_result_lines(path, lines):
        result = validate_record(Result, value, place)
        metadata: dict[str, Any] = value.get("metadata") or {}
        repetition = metadata.get("repetition")
        slot = (result.uid, repetition if isinstance(repetition, int) else -1)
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
            _refuse_differences(place, describe_differences(recorded, setup_for(result.uid)))
        elif not metadata_is_checked:
            metadata_is_checked = True
            _check_metadata_file(path, models)
        seen.add(slot)
        yield slot, value
    if unplanned:
        logger.warning("%s: left out %s that this run does not ask for", path, format_count(unplanned, "result"))


def _check_metadata_file(path: Path, models: Setup) -> None:
    """Check results that ThinkingBox wrote, whose setup is only in the metadata file beside them."""
    if (earlier := read_setup(path)) is None:
        logger.warning(
            "%s is missing or unreadable, so the earlier results are assumed to come from the same models",
            metadata_path(path),
        )
    else:
        _refuse_differences(str(path), describe_differences(earlier, models))


def _refuse_differences(place: str, found: list[str]) -> None:
    if found:
        listed = "".join(f"\n  - {difference}" for difference in found)
        raise BadInput(f"{place}: these results are of another run, so it cannot be resumed from them.{listed}")
