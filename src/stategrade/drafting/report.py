"""Format the result of drafting as a page for the terminal."""

from stategrade.core.formatting import format_count, format_names
from stategrade.core.limits import MAX_DRAFTS
from stategrade.drafting.draft import Drafting
from stategrade.drafting.replay import Reason
from stategrade.drafting.task_file import UNFINISHED_SUFFIX
from stategrade.results.report.text.page import Page, Section

# The noun that is counted, what is the matter, and the remedy.
_LEFT_OUT: dict[Reason, tuple[str, str, str]] = {
    "unreadable": ("line", "could not be read", ""),
    "disagrees": (
        "conversation",
        "met another database: the replay's results differ from the log's",
        "Use a copy of the database from before the log began, and set `now` to that time. "
        "If a field of the results means nothing, pass --ignore FIELD.",
    ),
    "unknown_tool": ("conversation", "used an unknown tool", "If that tool changes nothing, pass --ignore TOOL."),
    "broken": ("conversation", "broke the backend", ""),
    "no_task": ("conversation", "gave a task that the audit refuses", "The logged agent may have broken a rule."),
    "unfinished": ("conversation", "stopped before the end", ""),
    "not_passed": ("attempt", "did not pass, so the end state is not the right one", ""),
}
_ON_CONFLICTS = "If the users meant the same, one of the states is a bug. Delete its draft."


def build_drafting_page(suite: str, result: Drafting) -> Page:
    summary = f"{format_count(result.read, 'conversation')}: {format_count(len(result.written), 'new draft')}"
    summary += f", and {result.existing:,} there already" if result.existing else ""
    sections = []
    if result.groups:
        rows = [[f"{group.conversations:,}", str(len(group.drafts)), group.kind] for group in result.groups]
        title, more = format_count(result.group_count, "group"), _count_rest(result.group_count, len(rows))
        sections.append(Section(title, ["conversations", "drafts", "what they did"], rows, more, text_columns=(2,)))
    if result.conflicts:
        lines = []
        for ends in result.conflicts:
            lines.append(f'"{ends[0].request}"')
            for end in ends:
                wording = "" if end.request == ends[0].request else f' ("{end.request}")'
                lines.append(f"  {end.count:,} like {end.place}{wording}: {'; '.join(end.changes) or 'no change'}")
        title = f"{format_count(result.conflict_count, 'conflict')}: the same request ended in different states"
        more = _count_rest(result.conflict_count, len(result.conflicts))
        sections.append(Section(title, [], [], [*lines, *more, _ON_CONFLICTS]))
    for reason, (noun, matter, remedy) in _LEFT_OUT.items():
        if count := result.left_out[reason]:
            causes = [] if reason == "not_passed" else result.causes[reason]
            notes = [*causes, *(_count_rest(count, len(causes)) if causes else []), *filter(None, [remedy])]
            sections.append(Section(f"{format_count(count, noun)} {matter}", [], [], notes))
    return Page(f"Drafts for {suite}", summary, _list_notices(result), sections)


def _list_notices(result: Drafting) -> list[str]:
    notices = []
    if result.renamed:
        names = ", ".join(f"{old} is now {new}" for old, new in result.renamed.items())
        notices.append(f"Fields of the results were renamed since the log, and their values agree: {names}.")
    if result.with_findings:
        notices.append(f"The audit found something in {format_names(result.with_findings)}; each file says what.")
    if unfinished := [path.name for path in result.written if path.name.endswith(UNFINISHED_SUFFIX)]:
        notices.append(f"A secret is masked in {format_names(unfinished)}. Put in a test value before running it.")
    if result.is_full:
        notices.append(f"One command considers at most {MAX_DRAFTS:,} drafts, so later conversations gave none.")
    return notices


def _count_rest(total: int, shown: int) -> list[str]:
    return [f"And {total - shown:,} more."] if total > shown else []
