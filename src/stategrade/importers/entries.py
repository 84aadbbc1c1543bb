"""What every format is read into, and the checks that they share."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from stategrade.core.attempt import Attempt
from stategrade.core.errors import BadInput, misspelling, unknown
from stategrade.core.json_files import Record as Record
from stategrade.store.records import RunInfo, TaskInfo

logger = logging.getLogger(__name__)

T = TypeVar("T")
Count = Annotated[int, Field(ge=0, lt=2**40)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# A data frame writes the id 7 as 7.0 if any number of its column is missing.
Id = Annotated[str, BeforeValidator(lambda id: int(id) if isinstance(id, float) and id.is_integer() else id)]


class Shape(BaseModel):
    """The part of another program's record that is read. An id may be written as a number."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


@dataclass(frozen=True, slots=True)
class Entry:
    """One attempt, with what its place in the file says about its task and its run."""

    place: str
    run: RunInfo  # with an empty `agent` or `suite` where the file names none
    task: TaskInfo
    attempt: Attempt
    numbered: bool = True  # if not, it takes its task's lowest free number
    system: Sequence[str] = ()
    unattempted: Sequence[TaskInfo] = ()  # planned tasks that may have no entry
    fingerprint: str | None = None  # where joined files repeat numbers, this tells a copy from another attempt


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def validated(shape: type[T], value: Any, place: str) -> T:
    try:
        result: T = _adapter(shape).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"])) or "the record"
        if problem["type"] == "missing":
            raise BadInput(f"{place}: {key} is missing") from None
        wanted = "should be an object" if problem["type"] in ("model_type", "dataclass_type") else problem["msg"]
        raise BadInput(f"{place}: {key} {wanted.removeprefix('Input ')}, not {problem['input']!r:.60}") from None
    return result


def refuse_misspelt(shape: type[Shape], value: Any, place: str) -> None:
    """Another harness's record has keys that are not read, so only one that is very near a known one is refused."""
    if isinstance(value, dict) and (misspelt := _misspelt(shape, tuple(value))):
        raise BadInput(f"{place}: {unknown('key', misspelt[0], misspelt[1:])}")


@lru_cache(maxsize=64)
def _misspelt(shape: type[Shape], keys: tuple[str, ...]) -> tuple[str, str] | None:
    compounds = {key for key in keys if key.partition("_")[2] in shape.model_fields}  # such as raw_messages
    return misspelling((key for key in keys if key not in compounds), shape.model_fields, 0.8)


def check_names(what: str, given: Iterable[str], known: Collection[str], place: str) -> None:
    """A misspelt name is refused, because its values were meant to count. Any other is left out, and said to be."""
    names = list(given)
    if misspelt := misspelling(names, known, 0.75):
        raise BadInput(f"{place}: {unknown(what, misspelt[0], misspelt[1:])}")
    if strange := [name for name in names if name not in known]:
        logger.warning("%s: left out the unknown %s %s", place, what + "s" * (len(strange) > 1), ", ".join(strange))
