"""Finds the links to new rows that the database does not declare, and those that it cannot be sure of."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from stategrade.core.changes import ForeignKey, Schema, Table
from stategrade.core.names import snake_case
from stategrade.grading.conditions import ABSENT, Condition, Test, parsed_json
from stategrade.grading.graph import applies_to, is_renamable
from stategrade.suites.grading_rules import with_links
from stategrade.suites.readable import QUANTITY
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import Doubt, RequiredRow, open_cells
from stategrade.suites.required.solution import named_values
from stategrade.suites.table_names import CONTENT_TYPES, TableNames, singulars, type_column_of

_NAMES_A_ROW = re.compile(r"(^|_)(ids?|pk|fk|ref|uuid|guid|parent|target)$")
_RELATES = re.compile(
    r"_(of|into|by|to|from|for|with)$|(^|_)(related|linked|links?|original|replaces|blocks|previous|next)$"
)
_MEASURES = re.compile(
    r"(^|_)(qty|quantity|count|amount|cents|price|cost|total|sum|balance|fee|size|days|hours|minutes|nights|version"
    r"|priority|position|rank|level|order|seq|sequence|line|status|state|rating|score|year|month|day|age|lft|rght)$"
    r"|^(is|has|num|n)_|(?<!ss)s$"
)
_READS_A_KEY = re.compile(r"\bselect\b[^;]*?id\b|last_insert_rowid|currval|lastval", re.IGNORECASE)
_WORD = re.compile(
    rf"(?P<word>[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|\b\w{{16,}}|(?!{QUANTITY.pattern})\d+)|{QUANTITY.pattern}",
    re.IGNORECASE,
)
_DISTINCTIVE = 3  # characters; a shorter key equals many a number by chance

NewKeys = dict[str, list[RequiredRow]]  # by the key's text


def follow_links(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> Schema:
    """Return the schema with the links that a column's name, or a type beside it, makes plain."""
    tables, new_keys = dict(schema), _new_keys(schema, rows)
    for table, row, column, value in _undeclared_cells(schema, rows) if new_keys else ():
        if str(value) not in new_keys or not (named := _named_table(table, row, column, context)):
            continue
        parent, when = named
        key = ForeignKey((column,), parent.name, parent.key, when)
        is_new = any(new.table in (parent.name, *parent.heirs) and new is not row for new in new_keys[str(value)])
        if is_new and key not in tables[table.name].foreign_keys:
            tables[table.name] = with_links(tables[table.name], [key])
    return tables


def doubt_unknown_links(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> list[str]:
    """Mark the values that may be keys of new rows. Returns a refusal for each that the order of work would decide."""
    _follow_key_in_text(schema, rows, context)
    new_keys, refusals = _new_keys(schema, rows), []
    new_rows = Counter(row.table for row in rows if row.before is None)
    for table, row, column, value in _undeclared_cells(schema, rows) if new_keys else ():
        if column in table.generated or _named_table(table, row, column, context):
            continue
        if str(value) in new_keys:
            is_named = _doubt_cell(schema, table, row, column, new_keys, context)
            if is_named and (doubt := row.doubts[column]).parent and new_rows[doubt.parent.table] > 1:
                refusals.append(context.refusal(row.place, doubt.advice))
        elif table.columns[column] in ("text", "json", "unordered", "any") and isinstance(value, str | list | dict):
            _doubt_contents(table, row, column, new_keys, context)
    return refusals


def _new_keys(schema: Schema, rows: Sequence[RequiredRow]) -> NewKeys:
    keys: NewKeys = defaultdict(list)
    for row in rows:
        table = schema[row.table]
        is_renamed = row.before is None and len(table.key) == 1 and is_renamable(schema, table, table.key[0])
        if is_renamed and row.value(table.key[0]) is not None:
            keys[str(row.value(table.key[0]))].append(row)
    return dict(keys)


def _undeclared_cells(schema: Schema, rows: Sequence[RequiredRow]) -> Iterator[tuple[Table, RequiredRow, str, Any]]:
    for table, row, column, value in open_cells(schema, rows):
        is_declared = any(column in key.columns and applies_to(key, row.after or {}) for key in table.foreign_keys)
        if value is not None and not is_declared and column not in table.unlinked:
            yield table, row, column, value


def _named_table(
    table: Table, row: RequiredRow, column: str, context: TaskContext
) -> tuple[Table, tuple[str, str] | None] | None:
    """Return the table that the cell refers to, with the type that says so where there is one."""
    names: TableNames = context.suite.table_names
    if (type_column := type_column_of(table, column)) and (type_value := row.value(type_column)) is not None:
        content_type = next((r for r in context.content_types if r.get("id") == type_value), None)
        is_djangos = content_type is not None and "content_type" in snake_case(type_column)
        parent = names.of_model(content_type) if is_djangos and content_type else names.of_type(str(type_value))
        if parent is not None:
            return parent, (type_column, str(type_value))
    parent = names.of_column(table, column)
    return None if parent is None else (parent, None)


def _doubt_cell(
    schema: Schema, table: Table, row: RequiredRow, column: str, new_keys: NewKeys, context: TaskContext
) -> bool:
    """Return whether the cell has become a doubt, and its very name says that it is a link."""
    value, name = row.value(column), snake_case(column)
    if table.columns[column] not in ("integer", "text", "any") or (context.said.has(value) and not _relates(column)):
        return False
    type_column = type_column_of(table, column)
    for parent in new_keys[str(value)]:
        is_named = bool(type_column or _NAMES_A_ROW.search(name) or TableNames.hints_at(name, parent.table))
        if parent is row or not _may_be_its_key(schema, row, column, parent, is_named, context):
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


def _may_be_its_key(
    schema: Schema, row: RequiredRow, column: str, parent: RequiredRow, is_named: bool, context: TaskContext
) -> bool:
    table, value, play = schema[row.table], row.value(column), context.play
    is_named = is_named or _relates(column)
    if any(key.table == parent.table and key.when is None for key in table.foreign_keys) and not is_named:
        return False
    may_be_a_position = parent.table == row.table and row.before is None and len(str(value)) < _DISTINCTIVE
    if not is_named and (_MEASURES.search(snake_case(column)) or may_be_a_position):
        return False
    if not type_column_of(table, column) and value in context.sample(row.table, column):
        return False  # it stood there before the new row did
    if play is None:
        is_label = parent.is_stated(schema[parent.table].key[0]) and len(str(value)) >= _DISTINCTIVE
        return is_named or is_label
    calls = play.calls_up_to(row.table, column, value)
    (key,) = schema[parent.table].key
    if len(calls) < len(play.calls_up_to(parent.table, key, parent.value(key))):
        return False  # it was written before the key was known
    if is_named or len(str(value)) >= _DISTINCTIVE:
        return True
    if str(value) == context.suite.store.declared[row.table].defaults.get(column):
        return False
    offered = context.written_sources(row.table, column, value)[:3]
    is_typed = any(str(given) == str(value) for call in calls[-1:] for _, given in call.arguments)
    if is_typed and type(value) is int and not any(text.has(value) for text in offered):
        return True  # the solution has it from nowhere but a result
    return any(
        not call.sent.has(value)
        or any(
            _NAMES_A_ROW.search(snake_case(name)) if str(given) == str(value) else _READS_A_KEY.search(str(given))
            for name, given in call.arguments
        )
        for call in calls[-1:]
    )


def _relates(name: str) -> bool:
    """Return whether the name hints at a link, as `duplicate_of` does. That is too little to refuse a task for."""
    return bool(_RELATES.search(snake_case(name)))


def _follow_key_in_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Let a text that a tool makes from its row's key or link, such as INV-00413, follow that key."""
    play, found, seen = context.play, defaultdict(list), Counter[tuple[str, str]]()
    new_keys = _new_keys(schema, rows)
    for table, row, column, value in _undeclared_cells(schema, rows) if play and new_keys else ():
        if play is None or not isinstance(value, str) or table.columns[column] not in ("text", "any"):
            continue
        seen[table.name, column] += 1
        numbers = {} if play.supplies(table.name, column, value) else _numbers_in(value)
        for source, key in (row.after or {}).items():
            if (
                type(key) is int
                and str(key) in numbers
                and str(key) in new_keys
                and is_renamable(schema, table, source)
            ):
                found[table.name, column, source].append((row, numbers[str(key)]))
    for (name, column, source), matches in found.items():
        keys = {row.value(source) for row, _ in matches}
        is_distinctive = all(len(match[0]) >= _DISTINCTIVE for _, match in matches)
        if len(matches) == seen[name, column] and (len(keys) > 1 or is_distinctive):
            for row, match in matches:
                if not row.is_settled(column):
                    row.conditions.append(Condition(column, _filled_with_key(match), match.string, beside=source))


def _filled_with_key(match: re.Match[str]) -> Test:
    head, tail = match.string[: match.start()], match.string[match.end() :]
    width = len(match[0]) if match[0].startswith("0") else 0
    return lambda pair: pair[0] == f"{head}{str(pair[1]).zfill(width)}{tail}"


def _numbers_in(text: str) -> dict[str, re.Match[str]]:
    """Return the whole numbers and long ids outside dates and amounts, by their text as a key has it."""
    return {
        match[0].lstrip("0") if match[0].isdecimal() else match[0]: match
        for match in _WORD.finditer(text)
        if match["word"]
    }


def _doubt_contents(table: Table, row: RequiredRow, column: str, new_keys: NewKeys, context: TaskContext) -> None:
    """Any other key inside text or JSON cannot be followed, so it decides only an attempt that got the same key."""
    value = row.value(column)
    parsed = parsed_json(value) if str(value)[:1] in "{[" else ABSENT
    for name, leaf in named_values(column, value if parsed is ABSENT else parsed):
        is_named = bool(_NAMES_A_ROW.search(snake_case(name)) or _relates(name)) and parsed is not ABSENT
        is_long = len(str(leaf)) >= _DISTINCTIVE and parsed is not ABSENT and not _MEASURES.search(snake_case(name))
        for word in _numbers_in(str(leaf)).keys() & new_keys if isinstance(leaf, str) or is_named or is_long else ():
            names = "|".join(map(re.escape, singulars(new_keys[word][0].table)))
            is_cited = bool(
                re.search(rf"(#|\b({names})\w{{0,2}}[ /:=-])0*{re.escape(word)}\b", str(leaf), re.IGNORECASE)
            )
            is_likely = (is_named or is_cited or len(word) >= _DISTINCTIVE) and not context.said.has(word)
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


def needs_content_types(schema: Schema) -> str | None:
    """Return the name of Django's table of types, if the database has one."""
    return next((name for name in schema if name.rpartition(".")[2] == CONTENT_TYPES), None)
