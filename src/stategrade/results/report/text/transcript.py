"""Render attempts for the terminal: the conversation, what each call changed, and the verdict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from textwrap import shorten

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stategrade.core.attempt import Attempt
from stategrade.core.events import Call, Message, list_calls
from stategrade.core.formatting import format_change, format_row
from stategrade.results.report.divergence import Divergence
from stategrade.results.report.explanations import (
    explain_failure,
    find_mismatched_inserts,
    format_missing_calls,
    label_blamed_events,
)
from stategrade.results.report.text.terminal import WordSafeTable, WordWrapped, plain_text
from stategrade.results.report.wording import (
    ENDINGS,
    ONLY_GENERATED_IDS,
    format_check,
    format_finding,
    format_note_label,
    list_problems,
)

STATUS_STYLES = {"passed": "green", "failed": "red", "error": "yellow"}
_NOTE_STYLES = {"fault": "bold yellow", "safeguard": "green"}
_MAX_RESULT_LENGTH = 400  # characters, unless --full is given
_MAX_COMPARED_LENGTH = 80  # characters of a message, when two attempts are shown side by side


def _build_labelled_grid(rows: Iterable[tuple[Text, RenderableType]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def render_attempt(attempt: Attempt, agent: str, *, full: bool = False) -> RenderableType:
    heading = Text.assemble(
        plain_text(f"{attempt.task}, attempt {attempt.number}, by {agent}: ", "bold"),
        (attempt.status, f"bold {STATUS_STYLES[attempt.status]}"),
    )
    conversation = Padding(_build_labelled_grid(_render_events(attempt, full)), (1, 0), expand=False)
    return Group(WordWrapped(heading), conversation, render_verdict(attempt))


def _render_events(attempt: Attempt, full: bool) -> Iterator[tuple[Text, RenderableType]]:
    def truncate(text: str) -> str:
        rest = len(text) - _MAX_RESULT_LENGTH
        return text if full or rest <= 40 else f"{text[:_MAX_RESULT_LENGTH]}... ({rest:,} more characters with --full)"

    number, marks = 0, label_blamed_events(attempt)
    for position, event in enumerate(attempt.events):
        mark = plain_text(f"  <- {marks[position]}" if position in marks else "", "bold red")
        if isinstance(event, Message):
            yield Text(event.role, "bold cyan" if event.role == "user" else "bold"), plain_text(event.text) + mark
        elif isinstance(event, Call):
            call = plain_text(f"{event.tool}({format_row(event.arguments)})") + mark
            text = truncate(event.result)
            result = plain_text(f"error: {text}", "yellow") if event.error else plain_text(text, "dim")
            changes = (plain_text(format_change(change), "magenta") for change in event.changes or ())
            label = f"user's call {number}" if event.by_user else f"call {number}"
            yield Text(label, "blue"), Group(call, result, *changes)
            number += 1
        else:
            style = _NOTE_STYLES.get(event.kind, "dim")
            yield Text(format_note_label(event), style), plain_text(truncate(event.text), style)
    if any(call.changes is None for call in list_calls(attempt.events)) and attempt.changes:
        yield (
            Text("changed", "blue"),
            Group(*(plain_text(format_change(change), "magenta") for change in attempt.changes)),
        )


def render_divergence(divergence: Divergence) -> RenderableType:
    """Show a pass and a failure side by side, and mark the step where they diverge."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(no_wrap=True)
    for attempt in (divergence.passed, divergence.failed):
        table.add_column(f"attempt {attempt.number}, {attempt.status}", ratio=1, overflow="fold")
    for position, pair in enumerate(divergence.pairs):
        if position == divergence.at:
            mark, style = "diverges", "bold red"
        elif position < divergence.at and divergence.has_other_result(pair):
            mark, style = "other result", ""
        elif pair.same:
            mark, style = "", "dim"
        else:
            mark, style = "differs", ""
        passed, failed = _format_step(divergence.passed, pair.passed), _format_step(divergence.failed, pair.failed)
        table.add_row(Text(mark, style), plain_text(passed, style), plain_text(failed, style))
    return table


def _format_step(attempt: Attempt, position: int | None) -> str:
    event = None if position is None else attempt.events[position]
    if isinstance(event, Call):
        call = f"{event.tool}({format_row(event.arguments)})"
        return f"{call} -> error" if event.error else call
    if isinstance(event, Message):
        return f"{event.role}: {shorten(event.text, _MAX_COMPARED_LENGTH, placeholder='...')}"
    return ""


def render_verdict(attempt: Attempt) -> RenderableType:
    rows: list[tuple[Text, RenderableType]] = []
    if attempt.error:
        rows.append((Text("error", "yellow"), plain_text(f"{attempt.error.party}: {attempt.error.message}")))
    if attempt.status == "failed" and (attempt.mistakes or attempt.is_critical):
        for cause in explain_failure(attempt):
            rows.append((Text("critical" if cause.is_critical else "cause", "bold"), plain_text(cause.exact, "bold")))
        rows += [(Text("missing call", "bold red"), plain_text(call)) for call in format_missing_calls(attempt)]
    rows += [(Text(finding.kind, "bold red"), plain_text(format_finding(finding))) for finding in attempt.findings]
    for table, row in find_mismatched_inserts(attempt.findings).items():
        if row.expected:
            text = f"the new row of {table} has {format_row(row.actual)}; expected {format_row(row.expected)}"
            rows.append((Text("in short", "bold"), plain_text(text)))
    for check in attempt.checks:
        rows.append(
            (Text("held", "green") if check.passed else Text("not met", "bold red"), plain_text(format_check(check)))
        )
    if attempt.reward is not None:
        rows.append((Text("reward", "dim"), Text(f"{attempt.reward:.3g}")))
    rows += [(plain_text(name, "dim"), plain_text(text)) for name, text in attempt.details.items()]
    if attempt.only_generated_ids:
        rows.append((Text("note", "dim"), Text(ONLY_GENERATED_IDS)))
    if attempt.signature:
        rows.append((Text("signature", "dim"), Text(attempt.signature.replace("_", " "))))
    if attempt.ending:
        rows.append((Text("ending", "dim"), Text(ENDINGS[attempt.ending])))
    return _build_labelled_grid(rows)


def render_task_list(attempts: Iterable[Attempt]) -> RenderableType:
    """Render a line per task, with a mark for each attempt."""
    by_task: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        by_task[attempt.task].append(attempt)
    header = [Text(name, "dim") for name in ("task", "passed", "attempts (. passed, F failed, E error)")]
    rows = []
    for task, task_attempts in by_task.items():
        marks = Text.assemble(
            *(({"passed": ".", "failed": "F"}.get(a.status, "E"), STATUS_STYLES[a.status]) for a in task_attempts)
        )
        statuses = [attempt.status for attempt in task_attempts]
        rows.append(
            [
                plain_text(task),
                Text(f"{statuses.count('passed')}/{len(task_attempts) - statuses.count('error')}"),
                marks,
            ]
        )
    return WordSafeTable(header, rows, text_columns=(0, 2), folding=(2,))


def render_attempt_list(attempts: Iterable[Attempt]) -> RenderableType:
    """Render a line per attempt, with its status and first problem."""

    def outcome(attempt: Attempt) -> Text:
        causes = list_problems(attempt)
        more = f" (and {len(causes) - 1} more)" if len(causes) > 1 else ""
        return plain_text(causes[0].partition("\n")[0] + more if causes else "")

    return _build_labelled_grid(
        (Text(f"{a.number:>3}  {a.status}", STATUS_STYLES[a.status]), outcome(a)) for a in attempts
    )
