"""Decide which texts of a task may have any wording, and find those that no agent could be expected to match."""

from collections.abc import Sequence
from dataclasses import dataclass

from stategrade.core.changes import Schema, Table
from stategrade.core.column_names import is_prose_name, to_snake_case
from stategrade.grading.conditions import Condition
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.free_text_conditions import FreeText
from stategrade.suites.required.rows import Doubt, RequiredRow, iter_undecided_cells, must_equal
from stategrade.suites.required.wording import (
    Wording,
    has_words,
    is_free_by_name,
    is_prose,
    may_hold_prose,
    normalize_text,
)


@dataclass(frozen=True, slots=True)
class GradedFreeText:
    """Reports text that a task requires exactly, although no agent could be expected to use the same words."""

    place: str
    advice: str
    columns: Sequence[str]  # those that can be fixed by listing them under `free_text`


def relax_declared_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Allow any wording in the columns listed under `free_text`, unless `expect` gives their value.

    A text that the solution copies from another record must still match.
    """
    for table, row, column, value in list(iter_undecided_cells(schema, rows)):
        if _is_declared_free(table, column, context) and not row.is_stated(column):
            text = Wording(table, column, value if isinstance(value, str) else None, context)
            if text.is_a_copy:
                row.conditions.append(must_equal(table, column, value))
            else:
                FreeText(table, row, column, context).require(text.quotes)


def decide_free_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> GradedFreeText | None:
    """Decide the text cells that are still undecided.

    Free text that an insert leaves out may have any wording. A text that may or may not be free gets a doubt. Return a
    report of the free text that is still graded exactly, if there is any.
    """
    graded: dict[str, tuple[RequiredRow, str]] = {}
    for table, row, column, value in list(iter_undecided_cells(schema, rows)):
        if not may_hold_prose(table, column) or not isinstance(value, str | None):
            continue
        text = Wording(table, column, value, context, (row.before or {}).get(column))
        is_inserted_by_solution = row.before is None and row.stated is None
        if (row.is_left_out(column) and text.is_free) or (is_inserted_by_solution and text.is_optional):
            FreeText(table, row, column, context).require(text.quotes)
        elif (not row.is_moved and text.is_invented_sentence) if row.is_stated(column) else text.is_own_words:
            row.doubts[column] = Doubt(_advise_on_graded_text(table, row, column), bool)
            graded.setdefault(f"{table.name}.{column}", (row, column))
        elif not row.is_stated(column) and (test := text.build_other_wordings_test()):
            row.doubts[column] = Doubt(_advise_on_possible_free_text(table, column), test)
    for row in rows:
        if row.before and row.after and row.stated is None:
            _relax_optional_text(schema[row.table], row, context)
    if not graded:
        return None
    advice = ". Also, ".join(row.doubts[column].advice for row, column in graded.values())
    unstated = [name for name, (row, column) in graded.items() if not row.is_stated(column)]
    return GradedFreeText(next(iter(graded.values()))[0].place, advice, unstated)


def relax_if_free_text(table: Table, row: RequiredRow, column: str, context: TaskContext) -> bool:
    """Relax a column that an insert leaves out, if it is free text. Return whether it is."""
    if not (_is_declared_free(table, column, context) or is_free_by_name(table, column, context)):
        return False
    stated = normalize_text([entry.values for end in context.rules.end_states for entry in end.expect or ()])
    quotes = [quote for quote in context.quotes if normalize_text(quote) not in stated]
    if not quotes:
        FreeText(table, row, column, context).require([])
        return True
    # Nothing shows whether the user's quote belongs in this column.
    shown = {"$contains": quotes[0]}
    row.conditions.append(Condition(column, lambda value: any(has_words(value, quote) for quote in quotes), shown))
    advice = (
        f"the user quotes {quotes[0]!r}, and {table.name}.{column} does not hold that. In `expect`, give it "
        "`{$contains: WORDS}` if it has to, and `{$any: true}` if not"
    )
    row.doubts[column] = Doubt(advice)
    return True


def add_prose_doubt(table: Table, row: RequiredRow, column: str) -> None:
    """Add a doubt to a column that must keep its default, since it may be free text despite its name."""
    if may_hold_prose(table, column):
        row.doubts[column] = Doubt(_advise_on_possible_free_text(table, column), is_prose)


def _relax_optional_text(table: Table, row: RequiredRow, context: TaskContext) -> None:
    """Allow any text in an empty column that an optional argument could have filled.

    For example, the solution cancels an order without a `reason`, and the attempt gives one.
    """
    empty = [c for c in table.columns if not (row.value(c) or (row.before or {}).get(c) or row.is_decided(c))]
    empty = [column for column in empty if is_prose_name(column) or _is_declared_free(table, column, context)]
    if not (context.play and empty):
        return
    parameters = {tool.name: tool.parameters.get("properties", {}) for tool in context.suite.tools}
    unused_arguments = {
        to_snake_case(name).rpartition("_")[2]
        for call in context.play.calls
        if any(change.table == table.name for change in call.result.changes or ())
        for name in parameters[call.step.tool]
        if not call.step.arguments.get(name)
    }
    for column in empty:
        is_free = _is_declared_free(table, column, context) or is_free_by_name(table, column, context)
        if is_free and to_snake_case(column).rpartition("_")[2] in unused_arguments:
            row.conditions.append(Condition(column, None, "any wording"))


def _is_declared_free(table: Table, column: str, context: TaskContext) -> bool:
    return column in table.free_text or (table.name, column) in context.rules.free_text


def _advise_on_possible_free_text(table: Table, column: str) -> str:
    return (
        f"{table.name}.{column} may be free text, and only its wording is in question. If it is, add "
        f"`free_text: [{table.name}.{column}]` to suite.yaml or to the task, and if not, give its value in `expect`"
    )


def _advise_on_graded_text(table: Table, row: RequiredRow, column: str) -> str:
    name = f"{table.name}.{column}"
    remedy = "In `expect`, give it `{$any: true}` or `{$contains: WORDS}`"
    if not row.is_stated(column):
        remedy = f"Add `free_text: [{name}]` to suite.yaml or to the task"
    return (
        f"{name} has to be {row.value(column)!r:.200} exactly, and nothing gives the agent those words. "
        f"{remedy}. If they are required, write `{{$in: [WORDS]}}` in `expect`"
    )
