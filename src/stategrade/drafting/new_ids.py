"""Follow the ids that new rows get, which differ between a log and its replay."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stategrade.core.changes import Change, Schema, Table
from stategrade.core.column_names import is_id_name, is_serial_name, to_snake_case
from stategrade.suites.required.rows import get_link_columns
from stategrade.suites.table_names import list_singulars

ID_TOKEN = re.compile(r"\*\*\*(?:\[\d+\])?|\w+(?:-\w+)*")  # a mask, or a word with its hyphens
_DISTINCTIVE_DIGITS = 6  # a shorter number may be an amount, or the id of another table's row
_ID_ENDING = re.compile(r"(^|_)(pk|uuid|guid|url|uri|href|path|location|parent|self)$")


@dataclass(frozen=True, slots=True)
class NewId:
    """Holds a key or a code that the replay gave a new row. A random value that is not in a row has no table."""

    value: Any
    table: str = ""
    column: str = ""


class NewIds:
    """Collects the new ids of one replay, and pairs each with the id that the log has in its place."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.made: dict[str, list[NewId]] = {}  # by the value's text
        self._paired: dict[str, list[NewId]] = {}  # by the logged text
        self._logged: dict[NewId, str] = {}

    def collect(self, changes: Sequence[Change], given: set[str]) -> None:
        """Note the ids of the rows that a call inserted. `given` holds the values that the agent knew by then."""
        for change in changes:
            table = self._schema[change.table]
            for column, value in (change.key | change.after).items() if change.after and not change.before else ():
                is_made = type(value) in (int, str) and (
                    column in table.generated or (str(value) not in given and self._may_be_id(table, column, value))
                )
                if is_made:
                    self.made.setdefault(str(value), []).append(NewId(value, table.name, column))

    def pair(self, logged: str, replayed: str, name: str, tool: str) -> bool:
        """Return whether a value in a result is a new id, of which `logged` is the log's version."""
        if any(str(new.value) == replayed and self.may_hold(new, name, tool) for new in self._paired.get(logged, ())):
            return True
        taken = {(new.table, new.column) for new in self._paired.get(logged, ())}
        for new in self.made.get(replayed, ()):
            if new not in self._logged and (new.table, new.column) not in taken and self.may_hold(new, name, tool):
                self.bind(logged, new)
                return True
        return False

    def bind(self, logged: str, new: NewId) -> None:
        self._logged[new] = logged
        self._paired.setdefault(logged, []).append(new)

    def follow(self, value: Any, tool: str, name: str = "") -> Any:
        """Return a call's arguments with the replay's ids in place of the log's."""
        if isinstance(value, dict):
            return {key: self.follow(item, tool, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.follow(item, tool, name) for item in value]
        if type(value) not in (int, str) or not self._paired:
            return value
        if new := self._find_paired(str(value), name, tool):
            return str(new.value) if isinstance(value, str) else new.value

        def follow_word(word: re.Match[str]) -> str:
            before = re.findall(r"\w+", word.string[max(word.start() - 40, 0) : word.start()])
            new = self._find_paired(word[0], before[-1] if before else "_", "")
            return str(new.value) if new else word[0]

        return ID_TOKEN.sub(follow_word, value) if isinstance(value, str) else value

    def may_hold(self, new: NewId, name: str, tool: str) -> bool:
        """Return whether a field of this name can mean the id. Text and a bare value have no name."""
        if is_distinctive(str(new.value)) or not name:
            return True
        name = to_snake_case(name)
        if named := self._find_named_tables(name):
            return new.table in named and (_is_id_field(name) or name.rpartition("_")[2] in _list_names(new.table))
        if name in ("id", "ids", "pk") and (named := self._find_named_tables(to_snake_case(tool))):
            return new.table in named
        return _is_id_field(name) or name == to_snake_case(new.column)

    def _find_paired(self, logged: str, name: str, tool: str) -> NewId | None:
        return next((new for new in reversed(self._paired.get(logged, ())) if self.may_hold(new, name, tool)), None)

    def _find_named_tables(self, name: str) -> set[str]:
        words = set(name.split("_"))
        return {table for table in self._schema if not words.isdisjoint(_list_names(table))}

    def _may_be_id(self, table: Table, column: str, value: Any) -> bool:
        if column in get_link_columns(table) or self._find_named_tables(to_snake_case(column)) - {table.name}:
            return False
        is_code = isinstance(value, str) and bool(ID_TOKEN.fullmatch(value)) and any(map(str.isdecimal, value))
        return (column,) == table.key or (is_code and (is_id_name(column) or is_serial_name(column)))


def is_distinctive(text: str) -> bool:
    """Return whether an id is unlike any amount or plain word, so that it means the same wherever it stands."""
    if text.isdecimal():
        return len(text) >= _DISTINCTIVE_DIGITS
    return len(text) >= 3 and not text.istitle() if text.isalpha() else True


def _is_id_field(name: str) -> bool:
    return is_id_name(name) or bool(_ID_ENDING.search(name))


def _list_names(table: str) -> list[str]:
    last = to_snake_case(table).replace(".", "_").rpartition("_")[2]
    return [last, *list_singulars(last)]
