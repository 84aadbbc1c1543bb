"""Format rates, amounts, findings and checks as text, in the same way for the terminal and for files."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from math import floor, log10

from stategrade.core.attempt import Attempt, Check, Finding
from stategrade.core.events import Ending, Note
from stategrade.core.formatting import format_row, format_value
from stategrade.grading.values import differ_only_in_order
from stategrade.results.stats.reliability import Tally

_LONG_TEXT = 200  # characters
_CONTEXT = 30  # characters on each side of a difference
UNKNOWN = "unknown"
ONLY_GENERATED_IDS = "only generated ids differ, which the dataset's own test counts"
ENDINGS: dict[Ending, str] = {
    "agent_done": "the agent ended the conversation",
    "user_done": "the user ended the conversation",
    "end_turn_tool": "the agent called a tool that ends the conversation",
    "reply_limit": "the user's limit of replies was reached",
    "turn_limit": "the agent's limit of turns was reached",
    "context_overflow": "the conversation outgrew the model's context",
    "empty_reply": "the model kept sending empty replies",
    "agent_crash": "the agent crashed",
    "system_error": "a system error ended the attempt",
}


def format_note_label(note: Note) -> str:
    return note.kind if note.kind in ("reasoning", "fault", "safeguard", "persona", "form") else "note"


def format_agent(agent: str, scripted: bool) -> str:
    return f"{agent} (scripted)" if scripted else agent


def format_percent(rate: float | None) -> str:
    """Format a rate, without ever rounding it up to 100% or down to 0%."""
    if rate is None:
        return UNKNOWN
    return f"{rate if rate in (0, 1) else min(max(rate, 0.001), 0.999):.1%}"


def format_dollars(amount: float | None) -> str:
    """Format an amount in cents, or with three significant digits if it is below one dollar."""
    if amount is None:
        return UNKNOWN
    decimals = 2 - floor(log10(amount)) if 0 < amount < 1 else 2
    return f"${amount:,.{decimals}f}"


def format_finding(finding: Finding) -> str:
    expected, actual = finding.expected, finding.actual
    if finding.field is not None:
        place = f"{finding.table}.{finding.field} ({format_row(finding.key)})"
        wanted, found = format_field_values(finding)
        return {
            "wrong": f"{place} is {found}, expected {wanted}",
            "missing": f"{place} is still {found}, expected {wanted}",
            "extra": f"{place} became {found}, and had to stay {wanted}",
        }[finding.kind]
    row = expected if actual is None else actual  # an imported finding may hold any value here, or none
    shown = "" if row is None else f": {format_row(row) if isinstance(row, dict) else format_value(row)}"
    return f"a row of {finding.table} {describe_row_finding(finding)}{shown}"


def format_field_values(finding: Finding) -> list[str]:
    """Format the expected and the actual value. Of long texts, such as mails, leave out the ends that they share."""
    values = [finding.expected, finding.actual]
    if all(isinstance(value, str) and len(value) > _LONG_TEXT for value in values):
        shared = _count_shared(*values)
        head = max(shared - _CONTEXT, 0)
        tail = max(_count_shared(*(value[shared:][::-1] for value in values)) - _CONTEXT, 0)
        values = [("…" if head else "") + value[head : len(value) - tail] + ("…" if tail else "") for value in values]
    wanted, found = map(format_value, values)
    if finding.field and differ_only_in_order(finding.expected, finding.actual):
        column = f"{finding.table}.{finding.field.partition('.')[0]}"
        wanted += f" (if any order is right, add `unordered: [{column}]` to suite.yaml)"
    return [wanted, found]


def _count_shared(first: str, second: str) -> int:
    """Count the characters that both texts start with."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))


def describe_row_finding(finding: Finding) -> str:
    """Say what happened to the row, for a finding about a whole row."""
    return {
        ("missing", True): "was not added",
        ("missing", False): "was not deleted",
        ("extra", True): "was deleted",
        ("extra", False): "was added",
    }.get((finding.kind, finding.actual is None), "differs")


def format_check(check: Check) -> str:
    return f"{check.kind} {check.name}" + (f": {check.detail}" if check.detail else "")


def list_problems(attempt: Attempt) -> list[str]:
    """Return a line for each finding, failed check and error of an attempt."""
    problems = [f"{finding.kind}: {format_finding(finding)}" for finding in attempt.findings]
    problems += [format_check(check) for check in attempt.checks if not check.passed]
    if attempt.error:
        problems.append(f"{attempt.error.party} error: {attempt.error.message}")
    return problems or ([] if attempt.status == "passed" else [attempt.status])


def summarise_problems(attempts: Iterable[Attempt]) -> list[str]:
    """List each problem once, with the attempts that have it and how often. The most frequent comes first."""
    times_in = defaultdict[str, dict[int, int]](dict)
    for attempt in attempts:
        for problem, times in Counter(list_problems(attempt)).items():
            times_in[problem][attempt.number] = times
    commonest_first = sorted(times_in.items(), key=lambda item: -len(item[1]))
    return [f"{problem} ({_format_occurrences(times)})" for problem, times in commonest_first]


def _format_occurrences(times_in: Mapping[int, int]) -> str:
    numbers = defaultdict(list)
    for number, times in times_in.items():
        numbers[times].append(str(number))
    parts = []
    for times in sorted(numbers):
        attempts = f"attempt {', '.join(numbers[times])}"
        parts.append(f"{times:,} times in {attempts}" if times > 1 else attempts)
    return "; ".join(parts)


def format_points(difference: float) -> str:
    return f"{difference * 100:+.1f} points"


def format_tally(tally: Tally) -> str:
    return f"{tally.passes}/{tally.n}"
