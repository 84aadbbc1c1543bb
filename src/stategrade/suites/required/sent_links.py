"""Find the links between what was sent and other new rows, whose keys change with the order of the agent's work."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stategrade.core.changes import SERVICE_KEY, Field, ForeignKey, Schema
from stategrade.core.column_names import to_snake_case
from stategrade.grading.graph import holds_generated_keys
from stategrade.suites.grading_rules import add_links
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import Doubt, RequiredRow, iter_undecided_cells
from stategrade.suites.sent_values import FieldPath
from stategrade.suites.table_names import list_singulars

_WORD = re.compile(r"(?<![\w$€£])(?<!\d[-.,:/])([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\w+)(?!\w|[-.,:/]\d)")
_KEY_WORDS = {"id", "ids", "pk", "uuid", "ref", "reference", "number", "no", "nr", "key", "is"}
_VAGUE_WORDS = {"", "external", "client", "merchant", "our", "your", "local", "internal", "record", "metadata", "body"}
_DISTINCTIVE_LENGTH = 3  # characters; a shorter key often equals another number by chance


@dataclass(frozen=True, slots=True)
class SentKey:
    """This is a place in a text or a value that holds, or may hold, the key of a new row."""

    start: int
    end: int
    parent: RequiredRow
    is_sure: bool


def link_reply_ids(schema: Schema, rows: Sequence[RequiredRow]) -> Schema:
    """Return the schema with a link for each column that stores the id of a reply.

    An id inside a text gets a doubt. So does a plain number, from `links.py`.
    """
    requests = {row.value(SERVICE_KEY): row for row in rows if schema[row.table].is_service}
    ids = {key: row for key, row in requests.items() if isinstance(key, str) and not key.isdecimal()}
    tables = dict(schema)
    for table, row, column, value in iter_undecided_cells(schema, rows) if ids else ():
        if column in table.unlinked:
            continue
        if isinstance(value, str) and value in ids:
            link = ForeignKey((column,), ids[value].table, (SERVICE_KEY,))
            if link not in tables[table.name].foreign_keys:
                tables[table.name] = add_links(tables[table.name], [link])
        elif inside := [word for word in re.findall(r"[\w-]+", str(value)) if word in ids and not word.isalpha()]:
            advice = (
                f"{table.name}.{column} holds the id {inside[0]} from a reply, and this attempt got another. In "
                "`expect`, give that column a condition that leaves the id out, such as `{$matches: REGEX}`"
            )
            row.doubts[column] = Doubt(advice, parent=ids[inside[0]])
    return tables


class SentLinks:
    """Finds the links in the rows of services, and adds a field for each to its copy of the schema."""

    def __init__(self, schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
        self.schema, self._context = dict(schema), context
        self._new_rows: dict[str, list[RequiredRow]] = {}
        for row in rows:
            table = schema[row.table]
            is_new = row.before is None and len(table.key) == 1 and holds_generated_keys(schema, table, table.key[0])
            if is_new and (key := row.value(table.key[0])) is not None:
                self._new_rows.setdefault(str(key), []).append(row)

    def is_declared(self, row: RequiredRow, path: FieldPath) -> bool:
        """Return whether `references` says that this field is a link."""
        return self._context.suite.schema[row.table].fields.get(".".join(path)) == Field(path)

    def find_keys(self, row: RequiredRow, path: FieldPath, value: Any) -> list[SentKey]:
        """Return the keys in a value: the whole value, or else words of it."""
        if isinstance(value, bool) or ".".join(path) in self.schema[row.table].unlinked:
            return []
        text = str(value)
        if text in self._new_rows:
            name = to_snake_case("_".join(part for part in path if not part.isdecimal()))
            return list(self._identify(row, text, 0, name.split("_")))
        return [
            key
            for word in _WORD.finditer(text)
            if word[0] in self._new_rows
            for before in [text[max(word.start() - 60, 0) : word.start()].lower()]
            for key in self._identify(row, word[0], word.start(), re.findall(r"[a-z]+", before.replace("#", " no ")))
        ]

    def add_link(self, row: RequiredRow, field: Field, key: SentKey, value: str) -> None:
        """Require the field to hold the key of the same new row. If that is not sure, make another value a doubt."""
        table, parent = self.schema[row.table], self.schema[key.parent.table]
        place = ".".join(field.path)
        name = place if field.pattern is None else f"{parent.name}.{parent.key[0]} in {place}"
        link = ForeignKey((name,), parent.name, parent.key)
        while name in table.columns and (
            table.fields.get(name) != field or (link in table.foreign_keys) != key.is_sure
        ):
            name += "'"  # another row has another link in the same place
            link = replace(link, columns=(name,))
        self.schema[row.table] = replace(
            table,
            columns={**table.columns, name: "any"},
            fields={**table.fields, name: field},
            foreign_keys=tuple(dict.fromkeys([*table.foreign_keys, *([link] if key.is_sure else [])])),
        )
        assert row.after is not None
        row.after[name] = value
        if not key.is_sure:
            column, target = f"{table.name}.{place}", f"{parent.name}.{parent.key[0]}"
            remedy = f"add `references: {{{column}: {target}}}` to suite.yaml"
            if field.pattern is not None:
                remedy = "give that text a condition in `expect` that leaves the key out"
            advice = (
                f"{column} holds {value}, which is also the key of a new row of {parent.name}, and nothing says "
                f"whether it refers to that row. If so, {remedy}, and if not, add `references: {{{column}: null}}`"
            )
            row.doubts[name] = Doubt(advice, lambda other: other is not None, parent=key.parent)

    def _identify(self, row: RequiredRow, value: str, start: int, words: list[str]) -> Iterator[SentKey]:
        """Yield the new row that the value refers to, judging by the words before it."""
        parents = [parent for parent in self._new_rows[value] if parent is not row]
        is_called_a_key = bool(words) and words[-1] in _KEY_WORDS - {"is"}
        while words and words[-1] in _KEY_WORDS:
            is_called_a_key |= words.pop() != "is"
        noun = words[-1] if words else ""
        named = [parent for parent in parents if list_singulars(noun) & list_singulars(parent.table)]
        is_code = not value.isdecimal() and len(value) >= _DISTINCTIVE_LENGTH
        if is_code and not self._context.said.has(value):
            is_label = value.isalpha() and not (is_called_a_key or named)  # it may be an ordinary word
            named = [] if is_label else named or parents
        if named:
            yield SentKey(start, start + len(value), named[0], is_sure=len(named) == 1)
        elif parents and not is_code and not any(noun in list_singulars(name) for name in self.schema):
            is_long = len(value) >= _DISTINCTIVE_LENGTH and not self._context.said.has(value)
            if is_called_a_key or is_long:
                is_sure = is_called_a_key and len(parents) == 1 and noun in _VAGUE_WORDS and is_long
                yield SentKey(start, start + len(value), parents[0], is_sure)
