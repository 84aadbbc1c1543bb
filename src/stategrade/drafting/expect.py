"""Write a replay's changes as the entries of `expect`, with free text left free.

An insert leaves out what must not be compared literally: `suites.required` then decides it from the solution.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.changes import Change, Table
from stategrade.core.column_names import is_id_name, is_prose_name, is_time_name, is_write_time_name, to_snake_case
from stategrade.core.io.text import digest
from stategrade.drafting.agreement import MOMENT, read_time
from stategrade.drafting.new_ids import ID_TOKEN, is_distinctive
from stategrade.drafting.replay import FieldPath, Replay, parse_cell
from stategrade.sandbox.services.config import OPTIONAL_COLUMNS
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.free_text import decide_free_text, relax_declared_text
from stategrade.suites.required.links import add_implicit_links
from stategrade.suites.required.rows import RequiredRow, is_graded, to_required_rows
from stategrade.suites.required.times import LEEWAY, is_date
from stategrade.suites.required.wording import Wording, is_prose, may_hold_prose
from stategrade.suites.sent_values import iter_sent_fields

Entry = dict[str, Any]

_ANY = {"$any": True}
_OTHER_WORDING = "quite another way of putting it"
_CODE_COLUMN = re.compile(r"(^|_)(status|state|type|kind|reason|category|method|path)$")


@dataclass
class Expected:
    """Holds a draft's end state."""

    entries: list[Entry] = field(default_factory=list)
    free_text: list[str] = field(default_factory=list)  # the columns that the suite does not list yet
    unsteady: list[str] = field(default_factory=list)  # the columns whose value differs in each replay
    is_complete: bool = True  # if false, a value follows the clock in a way that only a solution can show
    codes: set[str] = field(default_factory=set)  # the tables, and the statuses and the like that were written
    _states: list[str] = field(default_factory=list)

    @property
    def state(self) -> str:
        """Return a digest that is equal for equal end states, whatever their new ids, times and wording."""
        return digest(sorted(self._states))


def build_expected(replay: Replay, context: TaskContext, varying: set[FieldPath]) -> Expected:
    return _ExpectBuilder(replay, context, varying).build()


class _ExpectBuilder:
    def __init__(self, replay: Replay, context: TaskContext, varying: set[FieldPath]) -> None:
        self._play, self._made, self._context, self._varying = replay.play, replay.ids.made, context, varying
        self._rows = to_required_rows(replay.play.changes, "")
        self._schema = add_implicit_links(context.suite.schema, self._rows, context)
        self._rows = [row for row in self._rows if is_graded(self._schema[row.table], row)]
        self._arguments = [(name, value) for call in replay.play.calls for name, value in call.arguments]
        self._sent = {str(value) for _, value in self._arguments}
        self._expected = Expected()
        self._labels: dict[tuple[str, str, str], Any] = {}  # by table, column and key

    def build(self) -> Expected:
        relax_declared_text(self._schema, self._rows, self._context)
        decide_free_text(self._schema, self._rows, self._context)
        for row in self._rows:
            for column in row.after or ():
                self._find_label(row, column)
        for row in sorted(self._rows, key=lambda row: self._schema[row.table].is_service):
            self._add(self._schema[row.table], row)
        return self._expected

    def _add(self, table: Table, row: RequiredRow) -> None:
        if row.before is None:
            values = dict(self._list_sent(table, row) if table.is_service else self._list_inserted(table, row))
            entry: Entry = {"insert": table.name, "values": values}
        else:
            columns = table.key or [column for column, value in row.before.items() if value is not None]
            where = {column: _to_written(table, column, row.before[column]) for column in columns}
            values = dict(self._list_updated(table, row))
            if row.after is not None and not values:
                return
            entry = {"update" if values else "delete": table.name, "where": where}
            entry |= {"values": values} if values else {}
        self._expected.entries.append(entry)
        compared = {
            column: value
            for column, value in values.items()
            if not (self._is_new(row, column) or (isinstance(value, dict) and next(iter(value), "")[:1] == "$"))
        }
        self._expected._states.append(digest([entry | {"values": compared}]))
        self._expected.codes.add(f"{next(iter(entry))} {table.name}")
        for column, value in compared.items():
            if _CODE_COLUMN.search(to_snake_case(column)) and re.fullmatch(r"[a-zA-Z_/-]+", str(value)):
                self._expected.codes.add(f"{table.name}.{column}={value}")

    def _list_inserted(self, table: Table, row: RequiredRow) -> Iterator[tuple[str, Any]]:
        for column, value in (row.after or {}).items():
            label = self._labels.get((table.name, column, str(value))) or self._find_label(row, column)
            if column in table.ignored - table.generated or value is None:
                continue
            if label is not None:
                yield column, label
            elif self._is_random_code(table, row, column):
                self._note_unsteady(table, column, value)
                yield column, _require_change(None)
            elif self._is_free(table, row, column) or self._is_new(row, column) or self._follows_clock(column, value):
                continue
            elif self._varies(table.name, column):
                self._note_unsteady(table, column, value)
            elif self._links_to_old_row(table, column, value) or not self._holds_new_id(column, value):
                yield column, _to_written(table, column, value)

    def _list_updated(self, table: Table, row: RequiredRow) -> Iterator[tuple[str, Any]]:
        before, after = row.before or {}, row.after or {}
        changed = [column for column in after if after[column] != before[column] and column not in table.ignored]
        free = [column for column in changed if self._is_free(table, row, column)]
        for column in changed:
            value, old = after[column], before[column]
            if (label := self._find_label(row, column)) is not None:
                yield column, label
            elif column in free:
                is_optional = not old and any(other not in free and not is_write_time_name(other) for other in changed)
                yield column, self._describe_free_text(table, row, column, is_optional=is_optional)
            elif self._is_now(value) and (table.columns[column] in ("instant", "date") or is_time_name(column)):
                yield column, "today" if is_date(value) else "now"
            elif not (self._varies(table.name, column) or column in table.generated):
                yield column, _to_written(table, column, value)
            elif isinstance(content := parse_cell(value), dict | list) or read_time(value):
                self._expected.is_complete &= not MOMENT.search(str(value)) and not read_time(value)
                fields = iter_sent_fields((table.name, column), content)
                yield from ((".".join(path[1:]), leaf) for path, leaf in fields if path not in self._varying)
            else:
                self._note_unsteady(table, column, value)
                yield column, _require_change(None) if isinstance(value, str) and not old else _ANY
        for condition in row.conditions if changed else ():  # an optional text that this agent left empty
            if condition.column not in changed and condition.test is None:
                self._note_free(table, condition.column)
                yield condition.column, _ANY

    def _list_sent(self, table: Table, row: RequiredRow) -> Iterator[tuple[str, Any]]:
        """Yield the fields of a request or a mail that say what was asked for. The others stay free."""
        prose = [value for name, value in self._arguments if is_prose(value, 2 if is_prose_name(name) else 4)]
        for column, content in (row.after or {}).items():
            if column in (*table.key, *table.ignored, *table.free_text, *OPTIONAL_COLUMNS, "from"):
                continue
            for path, value in iter_sent_fields((table.name, column), content):
                name, text = ".".join(path[1:]), str(value)
                if any(words in text or text in words for words in prose if len(text) > 3 and " " in text):
                    continue
                if is_prose(value) or column == "subject":  # the application's own text names what it is about
                    ids = (given for given in sorted(self._sent, key=lambda given: (-len(given), given)))
                    about = next((given for given in ids if self._identifies(given, text)), None)
                    yield from [(name, {"$contains": about})] if about else []
                elif path in self._varying or self._is_now(value):
                    continue
                elif column == "path" or not self._holds_new_id(path[-1], value):
                    yield name, value

    def _identifies(self, given: str, text: str) -> bool:
        is_id = any(map(str.isdecimal, given)) and given not in self._made and not MOMENT.search(given)
        return is_id and given in ID_TOKEN.findall(text)

    def _find_label(self, row: RequiredRow, column: str) -> Any:
        """Return the label of the new row that a cell links to, or None if it links to none."""
        value = row.value(column)
        for link in self._schema[row.table].foreign_keys:
            if link.columns == (column,) and (link.when is None or row.value(link.when[0]) == link.when[1]):
                (target,) = link.targets
                is_new = any(r.table == link.table and not r.before and r.value(target) == value for r in self._rows)
                if is_new and target in self._schema[link.table].generated:
                    label = value if isinstance(value, int) else f"new-{link.table}-{len(self._labels) + 1}"
                    return self._labels.setdefault((link.table, target, str(value)), label)
        return None

    def _is_new(self, row: RequiredRow, column: str) -> bool:
        """Return whether the cell holds an id that the replay made, and that the agent did not choose."""
        table, value = self._schema[row.table], row.value(column)
        if column in table.generated:
            return not any(
                to_snake_case(name) == column and given == value for name, given in self._first_arguments(row)
            )
        is_own = any((new.table, new.column) == (table.name, column) for new in self._made.get(str(value), ()))
        return is_own or self._find_label(row, column) is not None

    def _is_random_code(self, table: Table, row: RequiredRow, column: str) -> bool:
        """Return whether the cell holds a new row's random reference, which the suite does not list as generated."""
        is_unlisted = column not in table.generated and column not in table.key and isinstance(row.value(column), str)
        return is_unlisted and self._is_new(row, column) and self._varies(table.name, column)

    def _first_arguments(self, row: RequiredRow) -> list[tuple[str, Any]]:
        """Return the arguments of the call that inserted the row, if they may have chosen its key."""

        def is_insert(change: Change) -> bool:
            return change.table == row.table and not change.before and change.key.items() <= (row.after or {}).items()

        call = next((call for call in self._play.calls if any(map(is_insert, call.result.changes or ()))), None)
        return [pair for pair in call.arguments if self._context.said.has(pair[1])] if call else []

    def _links_to_old_row(self, table: Table, column: str, value: Any) -> bool:
        """Return whether the cell is a link, and no new row of the linked table has that id."""
        linked = {link.table for link in table.foreign_keys if link.columns == (column,)}
        return bool(linked) and linked.isdisjoint(new.table for new in self._made.get(str(value), ()))

    def _holds_new_id(self, name: str, value: Any) -> bool:
        words = ID_TOKEN.findall(str(value))
        is_reference = is_id_name(name) or len(words) > 1 or is_distinctive(str(value))
        candidates = [*words, *(number.lstrip("0") for word in words for number in re.findall(r"(?<=[-_])\d+$", word))]
        is_given = str(value) in self._sent and str(value) not in self._made
        return is_reference and not (is_given or isinstance(value, float)) and any(map(self._made.get, candidates))

    def _is_free(self, table: Table, row: RequiredRow, column: str) -> bool:
        value = row.value(column)
        if not isinstance(value, str) or not value:
            return False
        text = Wording(table, column, value, self._context, (row.before or {}).get(column))
        if column in table.free_text or (table.name, column) in self._context.rules.free_text:
            return not text.is_a_copy
        if not may_hold_prose(table, column):
            return False
        if text.is_free or text.is_own_words or ((test := text.build_other_wordings_test()) and test(_OTHER_WORDING)):
            self._note_free(table, column)
            return True
        return False

    def _describe_free_text(self, table: Table, row: RequiredRow, column: str, *, is_optional: bool) -> Any:
        old, value = (row.before or {})[column], row.value(column)
        if quotes := Wording(table, column, value, self._context, old).quotes:
            return {"$matches": f"(?i){_escape(quotes[0].rstrip('.'))}"}
        if old and str(old) in value:
            return {"$matches": f"(?s){_escape(str(old))}.*\\w|\\w.*{_escape(str(old))}"}
        is_asked_for = to_snake_case(column).rpartition("_")[2].removesuffix("s") in self._context.task.request.lower()
        return _ANY if is_optional and not is_asked_for else _require_change(old)

    def _note_free(self, table: Table, column: str) -> None:
        if column not in table.free_text and (name := f"{table.name}.{column}") not in self._expected.free_text:
            self._expected.free_text.append(name)

    def _note_unsteady(self, table: Table, column: str, value: Any) -> None:
        name = f"{table.name}.{column}"
        if not (column in table.generated or MOMENT.search(str(value)) or name in self._expected.unsteady):
            self._expected.unsteady.append(name)

    def _varies(self, table: str, column: str) -> bool:
        return any(path[:2] == (table, column) for path in self._varying)

    def _follows_clock(self, column: str, value: Any) -> bool:
        """Return whether the value is a time that the application chose, such as that of the write."""
        is_time = read_time(value) is not None and (isinstance(value, str) or is_time_name(column))
        return is_time and (self._is_now(value) or (str(value) not in self._sent and not is_date(value)))

    def _is_now(self, value: Any) -> bool:
        if (seconds := read_time(value)) is None or str(value) in self._sent:
            return False
        now = self._context.suite.now
        if is_date(value):
            return bool(value == now.date().isoformat() or 0 <= self._play.span.end - seconds < 86400)
        return min(abs(seconds - now.timestamp()), abs(seconds - self._play.span.end)) <= LEEWAY


def _require_change(old: Any) -> dict[str, str]:
    return {"$matches": f"^(?!{_escape(str(old))}$)" if old else r"\S"}


def _escape(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")


def _to_written(table: Table, column: str, value: Any) -> Any:
    """Return a cell's value as a task file writes it."""
    kind = table.columns[column]
    if isinstance(value, dict) and value.keys() == {"hex"} and kind not in ("json", "unordered"):
        return f"\\x{value['hex']}"
    if kind == "boolean" and value in (0, 1):
        return bool(value)
    return parse_cell(value) if kind in ("json", "unordered") else value
