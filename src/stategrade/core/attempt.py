"""The record of one attempt and its verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import fsum
from typing import Any, Literal, NamedTuple

from stategrade.core.changes import Change, Row
from stategrade.core.errors import Party
from stategrade.core.events import Ending, Event

Role = Literal["agent", "user", "judge", "safeguard"]
ROLES: tuple[Role, ...] = ("agent", "user", "judge")  # those that every run has
Status = Literal["passed", "failed", "error"]
Signature = Literal["tool_usage", "no_state_change", "incomplete_resolution", "wrong_state_update"]


class Span(NamedTuple):
    """A stretch of real time, in seconds since 1970."""

    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Finding:
    """One difference from the required changes. With no `field` it is about a whole row, and None is no row."""

    kind: Literal["wrong", "missing", "extra"]
    table: str
    field: str | None
    expected: Any
    actual: Any
    key: Row  # of the row that the attempt left, where there is one


@dataclass(frozen=True, slots=True)
class Check:
    """The result of a rubric, a Python check or a dataset's test function; or a rule on how an agent calls and ends."""

    kind: Literal["rubric", "check", "test", "agent", "call"]
    name: str
    passed: bool
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    only_generated_ids: bool = False  # a dataset's own test failed it, and renaming ids would remove every finding
    reward: float | None = None  # from 0 to 1, where a dataset's test passed it and returned one
    has_records: bool = True  # False for a dataset's servers that report no tables, so that no change can be seen
    span: Span | None = None  # when the attempt was made, where a required time follows the clock
    blame: int | None = None  # the call that failed it, where no finding shows that
    requires_no_change: bool = False
    only_lacks: bool = False  # it did nothing wrong, and left something undone; known only where its user was unsure


@dataclass(frozen=True, slots=True)
class Tokens:
    input: int = 0  # neither read from the cache nor written to it
    cached: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0  # a part of `output`

    @property
    def prompt(self) -> int:
        return self.input + self.cached + self.cache_write


@dataclass(frozen=True, slots=True)
class Usage:
    """One answered request to a model. What the provider did not report is None."""

    role: Role
    tokens: Tokens | None
    cost_usd: float | None = None
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Transcript:
    events: list[Event]
    changes: list[Change]  # net, from the start to the end
    ending: Ending
    span: Span | None = None  # when a stored attempt was made


@dataclass(frozen=True, slots=True)
class SystemFailure:
    party: Party
    message: str


@dataclass(frozen=True, slots=True)
class Answer:
    """One of the judge's, kept so that grading again costs nothing."""

    question: str
    text_digest: str
    holds: bool
    words: str | None = None  # where it was asked for more than a yes or no


@dataclass(frozen=True, slots=True)
class Appearance:
    """What graders that never look at the database would go by."""

    ends_cleanly: bool
    wrote: bool | None  # None where an imported attempt does not say
    last_call_succeeded: bool


@dataclass(frozen=True, slots=True)
class InterventionCounts:
    """What injected faults and safeguards did in an attempt. docs/safeguards.md defines the counts."""

    faults: dict[str, int] = field(default_factory=dict)  # by kind
    duplicate_writes: int = 0
    safeguards: dict[str, int] = field(default_factory=dict)  # by what is counted, such as approvals


@dataclass(frozen=True, slots=True)
class Attempt:
    task: str
    number: int
    status: Status
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    error: SystemFailure | None = None
    blame: int | None = None
    blamed_tool: str | None = None
    signature: Signature | None = None
    appearance: Appearance | None = None
    only_generated_ids: bool = False
    answers: list[Answer] = field(default_factory=list)
    ending: Ending | None = None
    events: list[Event] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    seconds: float | None = None
    interventions: InterventionCounts | None = None  # None in a run with no fault and no safeguard
    reward: float | None = None  # from 0 to 1, where a dataset's test passed it and returned one
    warnings: list[str] = field(default_factory=list)  # how its warning notes begin, for reports that read no events
    masks: list[str] = field(default_factory=list)  # those that stand for secrets in its messages, calls and changes
    span: Span | None = field(default=None, compare=False)  # when it was made, where grading it again may need that

    @property
    def cost_usd(self) -> float | None:
        """The agent's cost, or None where it is not known."""
        return total_cost(usage.cost_usd for usage in self.usage if usage.role == "agent")


def total_cost(costs: Iterable[float | None]) -> float | None:
    """A sum that is unknown when any part is, or when there are no parts."""
    parts = list(costs)
    known = [cost for cost in parts if cost is not None]
    return fsum(known) if known and len(known) == len(parts) else None


def total_tokens(counts: Iterable[Tokens | None]) -> Tokens | None:
    """Unknown in the same cases as `total_cost`."""
    rows = [
        tokens and (tokens.input, tokens.cached, tokens.cache_write, tokens.output, tokens.reasoning)
        for tokens in counts
    ]
    known = [row for row in rows if row]
    return Tokens(*map(sum, zip(*known, strict=True))) if known and len(known) == len(rows) else None
