"""Define the record of one attempt and its verdict.

Run files and exports store the fields of `Attempt`, and of the records inside it, under these names.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import fsum
from typing import Any, Literal, NamedTuple

from stategrade.core.changes import Change, Row
from stategrade.core.errors import Party
from stategrade.core.events import Call, Ending, Event

Role = Literal["agent", "user", "judge", "safeguard"]
ROLES: tuple[Role, ...] = ("agent", "user", "judge")  # the roles that every run has
Status = Literal["passed", "failed", "error"]
Severity = Literal["normal", "critical"]
Signature = Literal["tool_usage", "no_state_change", "incomplete_resolution", "wrong_state_update"]


class TimeSpan(NamedTuple):
    """A period of real time, in seconds since 1970."""

    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Finding:
    """One difference between the required changes and the actual ones.

    A finding with no `field` is about a whole row. Its `expected` or `actual` is then None if that side has no such
    row.
    """

    kind: Literal["wrong", "missing", "extra"]
    table: str
    field: str | None
    expected: Any
    actual: Any
    key: Row  # the key of the row that the attempt left, if there is one

    @property
    def column(self) -> str | None:
        """Return the column of `field`, which may be a path inside JSON such as address.lines[1]."""
        return self.field and self.field.partition(".")[0].partition("[")[0]


@dataclass(frozen=True, slots=True)
class Check:
    """The result of a rubric, a Python check, a dataset's test, a task's rule, or a test of the calls or ending."""

    kind: Literal["rubric", "check", "test", "agent", "call", "rule"]
    name: str
    passed: bool
    detail: str = ""
    severity: Severity = "normal"
    event: int | None = None  # the index in the attempt's events of the call or reply that broke a rule


@dataclass(frozen=True, slots=True)
class Mistake:
    """One thing that the agent did wrong with a tool, and the findings that follow from it."""

    kind: Literal["wrong", "repeated", "needless", "omitted", "failed"]
    tool: str
    call: int | None = None  # its index among the attempt's calls
    findings: list[int] = field(default_factory=list)  # indexes into the attempt's findings
    actual: Row = field(default_factory=dict)  # the wrong arguments
    expected: Row = field(default_factory=dict)  # their right values, or all the arguments of a missing call
    times: int = 1  # how often a repeated call was made, or how many other calls an omitted one's tool got
    instead_of: str | None = None  # the tool that was needed in place of a needless one
    endpoint: str | None = None  # of a call of `http_request`, as in `PUT /orders/{id}`


@dataclass(frozen=True, slots=True)
class Verdict:
    """The result of grading an attempt."""

    passed: bool
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    only_generated_ids: bool = False  # it failed, but the rows differ only in generated ids
    reward: float | None = None  # from 0 to 1, if it passed and the suite's format grades passes
    has_records: bool = True  # False if the sandbox reports no tables, so that changes are invisible
    span: TimeSpan | None = None  # when the attempt ran; set if a required value depends on the current time
    blame: int | None = None  # the index of the call that caused the failure, if no finding points to it
    # If true, a pass also needs the agent to have replied and finished. None means true if no record changed.
    requires_no_change: bool | None = None
    # The agent did nothing wrong but left something undone. Worked out only if the simulated user was unsure.
    is_only_incomplete: bool = False
    details: dict[str, str] = field(default_factory=dict)  # what the suite's format adds, to be stored and shown
    severity: Severity = "normal"  # the task's
    solutions: list[list[Call]] | None = None  # the writing calls of each right way. Default: the task's solution


@dataclass(frozen=True, slots=True)
class Tokens:
    """The token counts of one or more requests to a model."""

    input: int = 0  # neither read from the cache nor written to it
    cached: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0  # a part of `output`

    @property
    def prompt(self) -> int:
        return self.input + self.cached + self.cache_write


@dataclass(frozen=True, slots=True)
class SettingInForce:
    """The value of a model's setting, and who chose it. None stands for a provider's unknown default."""

    value: str | bool | int | float | None
    chosen_by: Literal["user", "suite", "stategrade", "provider"]


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens, cost and duration of one answered model request. A value that was not reported is None."""

    role: Role
    tokens: Tokens | None
    cost_usd: float | None = None
    seconds: float | None = None
    settings: dict[str, SettingInForce] | None = None  # those that turned out to differ from the run's description


@dataclass(frozen=True, slots=True)
class Transcript:
    """Everything that happened in an attempt, which is what the grader reads."""

    events: list[Event]
    changes: list[Change]  # the net changes between the start and the end
    ending: Ending
    span: TimeSpan | None = None  # when the attempt ran, if it is a stored one
    checks: Sequence[Check] = ()  # those of its stored verdict, some of which saw more than was stored


@dataclass(frozen=True, slots=True)
class SystemFailure:
    """The stored form of an error that was not the agent's fault."""

    party: Party
    message: str


@dataclass(frozen=True, slots=True)
class JudgeAnswer:
    """An answer from the judge, which is stored so that regrading needs no model request."""

    question: str
    text_digest: str
    holds: bool
    words: str | None = None  # the judge's reply, if it was asked for more than yes or no


@dataclass(frozen=True, slots=True)
class SuccessSigns:
    """The signs of success that a grader could see without reading the database."""

    ends_cleanly: bool
    wrote: bool | None  # None if an imported attempt does not say
    last_call_succeeded: bool


@dataclass(frozen=True, slots=True)
class InterventionCounts:
    """Counts what injected faults and safeguards did in an attempt. docs/safeguards.md defines the counts."""

    faults: dict[str, int] = field(default_factory=dict)  # by kind
    duplicate_writes: int = 0
    safeguards: dict[str, int] = field(default_factory=dict)  # by what is counted, such as approvals


@dataclass(frozen=True, slots=True)
class Attempt:
    """The stored record of one try at a task: what happened, how it was graded and what it cost."""

    task: str
    number: int
    status: Status
    findings: list[Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    error: SystemFailure | None = None
    blame: int | None = None
    blamed_tool: str | None = None
    signature: Signature | None = None
    appearance: SuccessSigns | None = None
    only_generated_ids: bool = False
    answers: list[JudgeAnswer] = field(default_factory=list)
    ending: Ending | None = None
    events: list[Event] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    seconds: float | None = None
    interventions: InterventionCounts | None = None  # None in a run with no fault and no safeguard
    reward: float | None = None  # from 0 to 1, if it passed and the suite's format grades passes
    warnings: list[str] = field(default_factory=list)  # the start of each warning, for reports that skip the events
    masks: list[str] = field(default_factory=list)  # the masks that replace secrets in messages, calls and changes
    span: TimeSpan | None = field(default=None, compare=False)  # when the attempt ran, if regrading may need that
    details: dict[str, str] = field(default_factory=dict)  # what the suite's format added to the verdict
    severity: Severity = "normal"  # the task's
    mistakes: list[Mistake] | None = None  # None unless a failure's calls were examined

    @property
    def is_critical(self) -> bool:
        """Return whether the attempt failed a critical task, or broke a critical rule."""
        severities = (self.severity, *(check.severity for check in self.checks if not check.passed))
        return self.status == "failed" and "critical" in severities

    @property
    def cost_usd(self) -> float | None:
        """Return the agent's cost, or None if it is not known."""
        return sum_costs(usage.cost_usd for usage in self.usage if usage.role == "agent")


def sum_costs(costs: Iterable[float | None]) -> float | None:
    """Add up costs. Return None if any cost is unknown, or if there are none."""
    parts = list(costs)
    known = [cost for cost in parts if cost is not None]
    return fsum(known) if known and len(known) == len(parts) else None


def sum_tokens(counts: Iterable[Tokens | None]) -> Tokens | None:
    """Add up token counts. Return None if any count is unknown, or if there are none."""
    parts = list(counts)
    known = [tokens for tokens in parts if tokens is not None]
    if not known or len(known) < len(parts):
        return None
    return Tokens(
        input=sum(tokens.input for tokens in known),
        cached=sum(tokens.cached for tokens in known),
        cache_write=sum(tokens.cache_write for tokens in known),
        output=sum(tokens.output for tokens in known),
        reasoning=sum(tokens.reasoning for tokens in known),
    )
