"""Records in plain words, the same for the terminal and for files."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from math import floor, log10

from stategrade.core.attempt import Attempt, Check, Finding
from stategrade.core.events import Ending, Note
from stategrade.core.phrases import change_text as change_text
from stategrade.core.phrases import printable as printable
from stategrade.core.phrases import row_text as row_text
from stategrade.core.phrases import value_text as value_text
from stategrade.results.stats.reliability import Tally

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


def note_label(note: Note) -> str:
    return note.kind if note.kind in ("reasoning", "fault", "safeguard", "persona") else "note"


def agent_label(agent: str, scripted: bool) -> str:
    return f"{agent} (scripted)" if scripted else agent


def percent(rate: float | None) -> str:
    """Never rounded up to all or down to none."""
    if rate is None:
        return UNKNOWN
    return f"{rate if rate in (0, 1) else min(max(rate, 0.001), 0.999):.1%}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"${amount:,.{2 - floor(log10(amount)) if 0 < amount < 1 else 2}f}"


def finding_text(finding: Finding) -> str:
    expected, actual = finding.expected, finding.actual
    if finding.field is not None:
        subject = f"{finding.table}.{finding.field} ({row_text(finding.key)})"
        return {
            "wrong": f"{subject} is {value_text(actual)}, expected {value_text(expected)}",
            "missing": f"{subject} is still {value_text(actual)}, expected {value_text(expected)}",
            "extra": f"{subject} became {value_text(actual)}, and had to stay {value_text(expected)}",
        }[finding.kind]
    row = expected if actual is None else actual  # imported results may give anything here, or nothing
    shown = "" if row is None else f": {row_text(row) if isinstance(row, dict) else value_text(row)}"
    return f"a row of {finding.table} {row_outcome(finding)}{shown}"


def row_outcome(finding: Finding) -> str:
    """For a finding about a whole row."""
    return {
        ("missing", True): "was not added",
        ("missing", False): "was not deleted",
        ("extra", True): "was deleted",
        ("extra", False): "was added",
    }.get((finding.kind, finding.actual is None), "differs")


def check_text(check: Check) -> str:
    return f"{check.kind} {check.name}" + (f": {check.detail}" if check.detail else "")


def attempt_problems(attempt: Attempt) -> list[str]:
    problems = [f"{finding.kind}: {finding_text(finding)}" for finding in attempt.findings]
    problems += [check_text(check) for check in attempt.checks if not check.passed]
    if attempt.error:
        problems.append(f"{attempt.error.party} error: {attempt.error.message}")
    return problems or ([] if attempt.status == "passed" else [attempt.status])


def shared_problems(attempts: Iterable[Attempt]) -> list[str]:
    """Each once, with the attempts that have it and how often. The commonest comes first."""
    times_in = defaultdict[str, dict[int, int]](dict)
    for attempt in attempts:
        for problem, times in Counter(attempt_problems(attempt)).items():
            times_in[problem][attempt.number] = times
    commonest_first = sorted(times_in.items(), key=lambda item: -len(item[1]))
    return [f"{problem} ({_occurrences(times)})" for problem, times in commonest_first]


def _occurrences(times_in: Mapping[int, int]) -> str:
    numbers = defaultdict(list)
    for number, times in times_in.items():
        numbers[times].append(str(number))
    return "; ".join(
        f"{times:,} times in " * (times > 1) + f"attempt {', '.join(numbers[times])}" for times in sorted(numbers)
    )


def points(difference: float) -> str:
    return f"{difference * 100:+.1f} points"


def tally_text(tally: Tally) -> str:
    return f"{tally.passes}/{tally.n}"
