"""Find the links to new rows that the database does not declare.

A new row may get another key in an attempt, and a value that links to it must then change too. A clear link becomes a
foreign key, and a possible link becomes a doubt.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from stategrade.core.changes import ForeignKey, Schema, Table
from stategrade.core.column_names import to_snake_case
from stategrade.grading.conditions import ABSENT, Condition, Predicate, parse_json_cell
from stategrade.grading.graph import applies_to, holds_generated_keys, is_long_key
from stategrade.grading.nested import parse_document
from stategrade.suites.grading_rules import add_links
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import Doubt, RequiredRow, is_graded, iter_undecided_cells
from stategrade.suites.required.solution import iter_named_values
from stategrade.suites.table_names import CONTENT_TYPES, TableNames, find_type_column, list_singulars
from stategrade.suites.text_search import QUANTITY

_LINK_NAME = re.compile(r"(^|_)(ids?|pk|fk|ref|uuid|guid|parent|target)$")
_RELATION_NAME = re.compile(
    r"_(of|into|by|to|from|for|with)$|(^|_)(related|linked|links?|original|replaces|blocks|previous|next)$"
)
_QUANTITY_NAME = re.compile(
    r"(^|_)(qty|quantity|count|amount|cents|price|cost|total|sum|balance|fee|size|days|hours|minutes|nights|version"
    r"|priority|position|rank|level|order|seq|sequence|line|status|state|rating|score|year|month|day|age|lft|rght)$"
    r"|^(is|has|num|n)_|(?<!ss)s$"
)
_READS_A_KEY = re.compile(r"\bselect\b[^;]*?id\b|last_insert_rowid|currval|lastval", re.IGNORECASE)
_POSSIBLE_KEY = re.compile(
    rf"(?P<word>[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|\b\w{{16,}}|(?!{QUANTITY.pattern})\d+)|{QUANTITY.pattern}",
    re.IGNORECASE,
)
_DISTINCTIVE_LENGTH = 3  # characters; a shorter key often equals another number by chance

NewKeys = dict[str, list[RequiredRow]]  # by the key's text


def add_implicit_links(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> Schema:
    """Return the schema with the links added that a column's name, or a type column beside it, makes clear."""
    tables = dict(schema)
    new_keys = _index_new_keys(schema, rows)
    for table, row, column, value in _iter_undeclared_cells(schema, rows) if new_keys else ():
        if str(value) not in new_keys or not (named := _find_named_table(table, row, column, context)):
            continue
        parent, when = named
        key = ForeignKey((column,), parent.name, parent.key, when)
        is_new = any(
            new.table in (parent.name, *parent.child_tables) and new is not row for new in new_keys[str(value)]
        )
        if is_new and key not in tables[table.name].foreign_keys:
            tables[table.name] = add_links(tables[table.name], [key])
    return tables


def add_link_doubts(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> list[str]:
    """Add a doubt to each value that may be the key of a new row.

    Return a refusal for each column that is named like a link and may refer to one of several new rows, because the
    order of the agent's work would then decide the verdict.
    """
    _follow_key_in_text(schema, rows, context)
    new_keys = _index_new_keys(schema, rows)
    refusals = []
    new_rows = Counter(row.table for row in rows if row.before is None)
    for table, row, column, value in _iter_undeclared_cells(schema, rows) if new_keys else ():
        if column in table.generated or _find_named_table(table, row, column, context):
            continue
        if str(value) in new_keys:
            is_named = _add_link_doubt(schema, table, row, column, new_keys, context)
            if is_named and (doubt := row.doubts[column]).parent and new_rows[doubt.parent.table] > 1:
                refusals.append(context.format_refusal(row.place, doubt.advice))
        elif table.columns[column] in ("text", "json", "unordered", "any") and isinstance(value, str | list | dict):
            _add_embedded_key_doubt(table, row, column, new_keys, context)
    return refusals


def _index_new_keys(schema: Schema, rows: Sequence[RequiredRow]) -> NewKeys:
    """Return the new rows whose keys may be renamed."""
    keys: NewKeys = defaultdict(list)
    for row in rows:
        table = schema[row.table]
        is_renamed = row.before is None and len(table.key) == 1 and holds_generated_keys(schema, table, table.key[0])
        if is_renamed and row.value(table.key[0]) is not None:
            keys[str(row.value(table.key[0]))].append(row)
    return dict(keys)


def _iter_undeclared_cells(
    schema: Schema, rows: Sequence[RequiredRow]
) -> Iterator[tuple[Table, RequiredRow, str, Any]]:
    """Yield the undecided cells that are declared neither as links nor as not being links."""
    for table, row, column, value in iter_undecided_cells(schema, rows):
        is_declared = any(column in key.columns and applies_to(key, row.after or {}) for key in table.foreign_keys)
        if value is not None and not is_declared and column not in table.unlinked:
            yield table, row, column, value


def _find_named_table(
    table: Table, row: RequiredRow, column: str, context: TaskContext
) -> tuple[Table, tuple[str, str] | None] | None:
    """Return the table that the cell refers to, if its name or its type column shows one.

    The second item is the type column and its value, for a polymorphic link.
    """
    names: TableNames = context.suite.table_names
    if (type_column := find_type_column(table, column)) and (type_value := row.value(type_column)) is not None:
        content_type = next((r for r in context.content_types if r.get("id") == type_value), None)
        is_django_link = content_type is not None and "content_type" in to_snake_case(type_column)
        parent = (
            names.find_by_content_type(content_type)
            if is_django_link and content_type
            else names.find_by_type(str(type_value))
        )
        if parent is not None:
            return parent, (type_column, str(type_value))
    parent = names.find_by_column(table, column)
    return None if parent is None else (parent, None)


def _add_link_doubt(
    schema: Schema, table: Table, row: RequiredRow, column: str, new_keys: NewKeys, context: TaskContext
) -> bool:
    """Add a doubt if the cell may be a new row's key. Return whether it got one and is also named like a link."""
    value, name = row.value(column), to_snake_case(column)
    if table.columns[column] not in ("integer", "text", "any") or (
        context.said.has(value) and not _hints_at_link(column)
    ):
        return False
    type_column = find_type_column(table, column)
    for parent in new_keys[str(value)]:
        is_named = bool(type_column or _LINK_NAME.search(name) or TableNames.hints_at(name, parent.table))
        if parent is row or not _may_link_to(schema, row, column, parent, is_named, context):
            continue
        target = f"{parent.table}.{schema[parent.table].key[0]}"
        line = f"{{{type_column}: {{{row.value(type_column)}: {target}}}}}" if type_column else target
        cause = (
            f"{table.name}.{column} is {value!r}, as is the key of a new row of {parent.table}, and nothing says "
            f"whether it refers to that row. If it does, add `references: {{{table.name}.{column}: {line}}}` to "
            f"suite.yaml, and if it refers to no row, `references: {{{table.name}.{column}: null}}`"
        )
        row.doubts[column] = Doubt(cause, parent=parent, is_likely=True)
        return is_named
    return False


def _may_link_to(
    schema: Schema, row: RequiredRow, column: str, parent: RequiredRow, is_named: bool, context: TaskContext
) -> bool:
    """Return whether the cell may link to `parent`, and does not just equal its key by chance."""
    table, value, play = schema[row.table], row.value(column), context.play
    is_named = is_named or _hints_at_link(column)
    if any(key.table == parent.table and key.when is None for key in table.foreign_keys) and not is_named:
        return False
    may_be_a_position = parent.table == row.table and row.before is None and len(str(value)) < _DISTINCTIVE_LENGTH
    if not is_named and (_QUANTITY_NAME.search(to_snake_case(column)) or may_be_a_position):
        return False
    if not find_type_column(table, column) and value in context.sample(row.table, column):
        return False  # the column held this value before the new row existed
    if play is None:
        is_label = parent.is_stated(schema[parent.table].key[0]) and len(str(value)) >= _DISTINCTIVE_LENGTH
        return is_named or is_label
    calls = play.get_calls_until_write(row.table, column, value)
    (key,) = schema[parent.table].key
    if len(calls) < len(play.get_calls_until_write(parent.table, key, parent.value(key))):
        return False  # it was written before the key was known
    if is_named or len(str(value)) >= _DISTINCTIVE_LENGTH:
        return True
    if str(value) == context.suite.store.declared[row.table].defaults.get(column):
        return False
    offered = context.list_readable_sources(row.table, column, value)[:3]  # all but the tools' results
    is_typed = any(str(given) == str(value) for call in calls[-1:] for _, given in call.arguments)
    if is_typed and type(value) is int and not any(text.has(value) for text in offered):
        return True  # the solution can only have taken it from a tool's result
    return any(
        not call.sent.has(value)
        or any(
            _LINK_NAME.search(to_snake_case(name)) if str(given) == str(value) else _READS_A_KEY.search(str(given))
            for name, given in call.arguments
        )
        for call in calls[-1:]
    )


def _hints_at_link(name: str) -> bool:
    """Return whether the name hints at a link, as `duplicate_of` does. Such a hint is too weak to refuse a task."""
    return bool(_RELATION_NAME.search(to_snake_case(name)))


def _follow_key_in_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Let a text that a tool builds from its row's key or link, such as INV-00413, change with that key."""
    play = context.play
    new_keys = _index_new_keys(schema, rows)
    if play is None or not new_keys:
        return
    found = defaultdict(list)
    seen = Counter[tuple[str, str]]()
    for table, row, column, value in _iter_undeclared_cells(schema, rows):
        if not isinstance(value, str) or table.columns[column] not in ("text", "any"):
            continue
        seen[table.name, column] += 1
        numbers = {} if play.supplies(table.name, column, value) else _find_numbers(value)
        for source, key in (row.after or {}).items():
            if (
                type(key) is int
                and str(key) in numbers
                and str(key) in new_keys
                and holds_generated_keys(schema, table, source)
            ):
                found[table.name, column, source].append((row, numbers[str(key)]))
    for (name, column, source), matches in found.items():
        keys = {row.value(source) for row, _ in matches}
        is_distinctive = all(len(match[0]) >= _DISTINCTIVE_LENGTH for _, match in matches)
        if len(matches) == seen[name, column] and (len(keys) > 1 or is_distinctive):
            for row, match in matches:
                if not row.is_decided(column):
                    row.conditions.append(
                        Condition(column, _build_key_in_text_test(match), match.string, other_column=source)
                    )


def _build_key_in_text_test(match: re.Match[str]) -> Predicate:
    """Return a test that a pair of a text and a key has the key in the place of `match`."""
    head, tail = match.string[: match.start()], match.string[match.end() :]
    width = len(match[0]) if match[0].startswith("0") else 0
    return lambda pair: pair[0] == f"{head}{str(pair[1]).zfill(width)}{tail}"


def _find_numbers(text: str) -> dict[str, re.Match[str]]:
    """Find the whole numbers and long ids outside dates and amounts. Index them without leading zeros."""
    return {
        match[0].lstrip("0") if match[0].isdecimal() else match[0]: match
        for match in _POSSIBLE_KEY.finditer(text)
        if match["word"]
    }


def _add_embedded_key_doubt(
    table: Table, row: RequiredRow, column: str, new_keys: NewKeys, context: TaskContext
) -> None:
    """Add a doubt if a text or JSON value seems to contain a new row's key.

    Such a link cannot be followed, so the value is graded only in an attempt that got the same key.
    """
    value = row.value(column)
    parsed = parse_json_cell(value) if str(value)[:1] in "{[" else ABSENT
    is_document = parse_document(value, table.columns[column]) is not ABSENT
    for name, leaf in iter_named_values(column, value if parsed is ABSENT else parsed):
        if is_document and is_long_key(leaf) and any(_is_followed(new, context) for new in new_keys.get(leaf, ())):
            continue
        is_named = bool(_LINK_NAME.search(to_snake_case(name)) or _hints_at_link(name)) and parsed is not ABSENT
        is_long = (
            len(str(leaf)) >= _DISTINCTIVE_LENGTH
            and parsed is not ABSENT
            and not _QUANTITY_NAME.search(to_snake_case(name))
        )
        if not (isinstance(leaf, str) or is_named or is_long):
            continue
        for word in _find_numbers(str(leaf)).keys() & new_keys:
            names = "|".join(map(re.escape, list_singulars(new_keys[word][0].table)))
            is_cited = bool(
                re.search(rf"(#|\b({names})\w{{0,2}}[ /:=-])0*{re.escape(word)}\b", str(leaf), re.IGNORECASE)
            )
            is_likely = (is_named or is_cited or len(word) >= _DISTINCTIVE_LENGTH) and not context.said.has(word)
            was_typed = context.play is None or context.play.supplies(table.name, column, value)
            if is_likely or not was_typed:
                parent = new_keys[word][0]
                advice = (
                    f"{table.name}.{column} seems to hold the key of a new row of {parent.table}, and this attempt's "
                    "rows got other keys than the task's. In `expect`, give that column a condition that leaves the "
                    "key out, such as `{$matches: REGEX}`, and test the link in a check"
                )
                row.doubts[column] = Doubt(advice, parent=parent, is_likely=is_likely)
                return


def _is_followed(parent: RequiredRow, context: TaskContext) -> bool:
    """Return whether the matcher itself follows this row's long key inside JSON."""
    table = context.suite.schema[parent.table]
    return table.key[0] in table.generated and is_graded(table, parent) and not table.is_service


def find_content_types_table(schema: Schema) -> str | None:
    """Return the name of Django's table of types, if the database has one."""
    return next((name for name in schema if name.rpartition(".")[2] == CONTENT_TYPES), None)
