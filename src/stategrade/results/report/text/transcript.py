"""An attempt at the terminal: the conversation, what each call changed, and the verdict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from textwrap import shorten

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stategrade.core.attempt import Attempt
from stategrade.core.events import Call, Message, calls_in
from stategrade.results.report.causes import askew_rows
from stategrade.results.report.divergence import Divergence
from stategrade.results.report.text.page import Columns, WholeWords
from stategrade.results.report.wording import (
    ENDINGS,
    ONLY_GENERATED_IDS,
    attempt_problems,
    change_text,
    check_text,
    finding_text,
    note_label,
    printable,
    row_text,
)

STATUS_STYLES = {"passed": "green", "failed": "red", "error": "yellow"}
_NOTE_STYLES = {"fault": "bold yellow", "safeguard": "green"}
LONGEST_RESULT = 400  # characters, unless the whole is asked for
LONGEST_ASIDE = 80  # characters of a message, where two attempts stand side by side


def plain(text: str, style: str = "") -> Text:
    """Never read as markup."""
    return Text(printable(text), style, overflow="fold")


def labelled(rows: Iterable[tuple[Text, RenderableType]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def attempt_view(attempt: Attempt, agent: str, *, full: bool = False) -> RenderableType:
    heading = Text.assemble(
        plain(f"{attempt.task}, attempt {attempt.number}, by {agent}: ", "bold"),
        (attempt.status, f"bold {STATUS_STYLES[attempt.status]}"),
    )
    conversation = Padding(labelled(_conversation(attempt, full)), (1, 0), expand=False)
    return Group(WholeWords(heading), conversation, verdict_view(attempt))


def _conversation(attempt: Attempt, full: bool) -> Iterator[tuple[Text, RenderableType]]:
    def clipped(text: str) -> str:
        rest = len(text) - LONGEST_RESULT
        return text if full or rest <= 40 else f"{text[:LONGEST_RESULT]}... ({rest:,} more characters with --full)"

    number = 0
    for event in attempt.events:
        if isinstance(event, Message):
            yield Text(event.role, "bold cyan" if event.role == "user" else "bold"), plain(event.text)
        elif isinstance(event, Call):
            call = plain(f"{event.tool}({row_text(event.arguments)})")
            if number == attempt.blame:
                call.append("  <- to blame: what it wrote is wrong at the end", "bold red")
            result = plain(f"{'error: ' * event.error}{clipped(event.result)}", "yellow" if event.error else "dim")
            changes = (plain(change_text(change), "magenta") for change in event.changes or ())
            yield Text("user's " * event.by_user + f"call {number}", "blue"), Group(call, result, *changes)
            number += 1
        else:
            style = _NOTE_STYLES.get(event.kind, "dim")
            yield Text(note_label(event), style), plain(clipped(event.text), style)
    if any(call.changes is None for call in calls_in(attempt.events)) and attempt.changes:
        yield Text("changed", "blue"), Group(*(plain(change_text(change), "magenta") for change in attempt.changes))


def parting_view(parting: Divergence) -> RenderableType:
    def step(attempt: Attempt, position: int | None, style: str) -> Text:
        event = None if position is None else attempt.events[position]
        if isinstance(event, Call):
            return plain(f"{event.tool}({row_text(event.arguments)}){' -> error' * event.error}", style)
        return plain(
            f"{event.role}: {shorten(event.text, LONGEST_ASIDE, placeholder='...')}"
            if isinstance(event, Message)
            else "",
            style,
        )

    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(no_wrap=True)
    for attempt in (parting.passed, parting.failed):
        table.add_column(f"attempt {attempt.number}, {attempt.status}", ratio=1, overflow="fold")
    for position, pair in enumerate(parting.pairs):
        mark, style = (
            ("they part", "bold red") if position == parting.at else ("", "dim") if pair.same else ("differs", "")
        )
        if position < parting.at and parting.has_other_result(pair):
            mark, style = "other result", ""
        table.add_row(
            Text(mark, style), step(parting.passed, pair.passed, style), step(parting.failed, pair.failed, style)
        )
    return table


def verdict_view(attempt: Attempt) -> RenderableType:
    rows: list[tuple[Text, RenderableType]] = []
    if attempt.error:
        rows.append((Text("error", "yellow"), plain(f"{attempt.error.party}: {attempt.error.message}")))
    rows += [(Text(finding.kind, "bold red"), plain(finding_text(finding))) for finding in attempt.findings]
    for table, row in askew_rows(attempt.findings).items():
        if row.expected:
            text = f"the new row of {table} has {row_text(row.actual)}; expected {row_text(row.expected)}"
            rows.append((Text("in short", "bold"), plain(text)))
    for check in attempt.checks:
        rows.append((Text("held", "green") if check.passed else Text("not met", "bold red"), plain(check_text(check))))
    if attempt.reward is not None:
        rows.append((Text("reward", "dim"), Text(f"{attempt.reward:.3g}")))
    if attempt.only_generated_ids:
        rows.append((Text("note", "dim"), Text(ONLY_GENERATED_IDS)))
    if attempt.signature:
        rows.append((Text("signature", "dim"), Text(attempt.signature.replace("_", " "))))
    if attempt.ending:
        rows.append((Text("ending", "dim"), Text(ENDINGS[attempt.ending])))
    return labelled(rows)


def task_list(attempts: Iterable[Attempt]) -> RenderableType:
    """A line for each task, with a mark for each attempt."""
    by_task: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        by_task[attempt.task].append(attempt)
    header = [Text(name, "dim") for name in ("task", "passed", "attempts (. passed, F failed, E error)")]
    rows = []
    for task, made in by_task.items():
        marks = Text.assemble(
            *(({"passed": ".", "failed": "F"}.get(a.status, "E"), STATUS_STYLES[a.status]) for a in made)
        )
        statuses = [attempt.status for attempt in made]
        rows.append([plain(task), Text(f"{statuses.count('passed')}/{len(made) - statuses.count('error')}"), marks])
    return Columns(header, rows, text_columns=(0, 2), folding=(2,))


def attempt_list(attempts: Iterable[Attempt]) -> RenderableType:
    def outcome(attempt: Attempt) -> Text:
        causes = attempt_problems(attempt)
        more = f" (and {len(causes) - 1} more)" if len(causes) > 1 else ""
        return plain(causes[0].partition("\n")[0] + more if causes else "")

    return labelled((Text(f"{a.number:>3}  {a.status}", STATUS_STYLES[a.status]), outcome(a)) for a in attempts)
