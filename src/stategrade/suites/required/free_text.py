"""Decides which texts of a task are free, and which are graded although no agent would word them alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from stategrade.core.changes import Schema, Table
from stategrade.core.names import is_prose_name, snake_case
from stategrade.grading.conditions import Condition
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.free_text_conditions import FreeText
from stategrade.suites.required.rows import Doubt, RequiredRow, equal_to, open_cells
from stategrade.suites.required.wording import Wording, folded, has_words, is_free_by_name, is_prose, may_hold_prose


@dataclass(frozen=True, slots=True)
class GradedFreeText:
    """Text that a task requires to the letter, and that no agent could be expected to word alike."""

    place: str
    advice: str
    columns: Sequence[str]  # those that `free_text` would mend


def free_declared_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Free the wording of the columns that the suite or the task lists, unless `expect` states it."""
    for table, row, column, value in list(open_cells(schema, rows)):
        if _is_declared_free(table, column, context) and not row.is_stated(column):
            text = Wording(table, column, value if isinstance(value, str) else None, context)
            if text.is_a_copy:
                row.conditions.append(equal_to(table, column, value))
            else:
                FreeText(table, row, column, context).require(text.quotes)


def settle_text(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> GradedFreeText | None:
    """Free the free text that an insert leaves out, and return any other."""
    graded: dict[str, tuple[RequiredRow, str]] = {}
    for table, row, column, value in list(open_cells(schema, rows)):
        if not may_hold_prose(table, column) or not isinstance(value, str | None):
            continue
        text = Wording(table, column, value, context, (row.before or {}).get(column))
        if (row.is_left_out(column) and text.is_free) or (
            row.before is None and row.stated is None and text.is_optional
        ):
            FreeText(table, row, column, context).require(text.quotes)
        elif (not row.is_moved and text.is_a_sentence_of_its_own) if row.is_stated(column) else text.is_own_words:
            row.doubts[column] = Doubt(_graded_advice(table, row, column), bool)
            graded.setdefault(f"{table.name}.{column}", (row, column))
        elif not row.is_stated(column) and (test := text.other_wordings()):
            row.doubts[column] = Doubt(_undeclared_advice(table, column), test)
    for row in rows:
        if row.before and row.after and row.stated is None:
            _free_optional_text(schema[row.table], row, context)
    if not graded:
        return None
    advice = ". Also, ".join(row.doubts[column].advice for row, column in graded.values())
    unstated = [name for name, (row, column) in graded.items() if not row.is_stated(column)]
    return GradedFreeText(next(iter(graded.values()))[0].place, advice, unstated)


def free_without_solution(table: Table, row: RequiredRow, column: str, context: TaskContext) -> bool:
    """Free a column that an insert leaves out, and return whether it is free text."""
    if not (_is_declared_free(table, column, context) or is_free_by_name(table, column, context)):
        return False
    stated = folded([entry.values for end in context.rules.end_states for entry in end.expect or ()])
    quotes = [quote for quote in context.quotes if folded(quote) not in stated]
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


def doubt_other_prose(table: Table, row: RequiredRow, column: str) -> None:
    """A column that has to keep its default may be free text under a name that does not show it."""
    if may_hold_prose(table, column):
        row.doubts[column] = Doubt(_undeclared_advice(table, column), is_prose)


def _free_optional_text(table: Table, row: RequiredRow, context: TaskContext) -> None:
    """Let an attempt fill an empty text through an argument that the solution's update leaves out, as a reason."""
    empty = [c for c in table.columns if not (row.value(c) or (row.before or {}).get(c) or row.is_settled(c))]
    if not (context.play and (empty := [c for c in empty if is_prose_name(c) or _is_declared_free(table, c, context)])):
        return
    parameters = {tool.name: tool.parameters.get("properties", {}) for tool in context.suite.tools}
    offered = {
        snake_case(name).rpartition("_")[2]
        for call in context.play.calls
        if any(change.table == table.name for change in call.result.changes or ())
        for name in parameters[call.step.tool]
        if not call.step.arguments.get(name)
    }
    for column in empty:
        is_free = _is_declared_free(table, column, context) or is_free_by_name(table, column, context)
        if is_free and snake_case(column).rpartition("_")[2] in offered:
            row.conditions.append(Condition(column, None, "any wording"))


def _is_declared_free(table: Table, column: str, context: TaskContext) -> bool:
    return column in table.free_text or (table.name, column) in context.rules.free_text


def _undeclared_advice(table: Table, column: str) -> str:
    return (
        f"{table.name}.{column} may be free text, and only its wording is in question. If it is, add "
        f"`free_text: [{table.name}.{column}]` to suite.yaml or to the task, and if not, give its value in `expect`"
    )


def _graded_advice(table: Table, row: RequiredRow, column: str) -> str:
    name = f"{table.name}.{column}"
    remedy = "In `expect`, give it `{$any: true}` or `{$contains: WORDS}`"
    if not row.is_stated(column):
        remedy = f"Add `free_text: [{name}]` to suite.yaml or to the task"
    return (
        f"{name} has to be {row.value(column)!r:.200} to the letter, and nothing gives the agent those words. "
        f"{remedy}. If they are required, write `{{$in: [WORDS]}}` in `expect`"
    )
