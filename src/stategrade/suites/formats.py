"""The keys of suite.yaml and of task files. docs/suites.md describes them."""

import shlex
from datetime import UTC, date, datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SkipValidation

from stategrade.core.changes import ColumnType
from stategrade.core.task import Limits


def parse_instant(text: object) -> datetime:
    """A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.isoformat() if isinstance(text, date) else str(text))
    except ValueError:
        raise ValueError(f"expected a time such as 2026-03-02T09:00:00Z, not {text!r}") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _listed(value: object) -> object:
    return [] if value is None else [value] if isinstance(value, str) else value


def _joined(value: object) -> object:
    return ", ".join(value) if isinstance(value, list) and all(isinstance(item, str) for item in value) else value


def _placeholder(value: object) -> object:
    """Unquoted, YAML reads {port} as a mapping."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    return "" if value is None else value


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


Argument = Annotated[str, BeforeValidator(_placeholder)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Text = Annotated[str, Field(min_length=1)]


class _Format(BaseModel):
    model_config = ConfigDict(extra="forbid")


class LimitsFormat(_Format):
    turns: int = Field(default=Limits().turns, ge=1)
    replies: int = Field(default=Limits().replies, ge=0)


class ServerFormat(_Format):
    command: Annotated[list[Argument], BeforeValidator(_words), Field(min_length=1)]
    env: dict[str, Argument] = {}
    url: Text | None = None
    timeout: float = Field(default=60, gt=0, allow_inf_nan=False)


class SuiteFormat(_Format):
    name: Text | None = None
    policy: Text | None = None
    knowledge: Text | None = None
    database: Text
    tools: Text | None = None
    # Each is validated apart, so that a mistake is not reported once for each of these forms.
    server: SkipValidation[ServerFormat | list[ServerFormat] | dict[str, ServerFormat] | None] = None
    tasks: Text = "tasks"
    workflows: Text | None = None
    pinned: Text | None = None
    checks: Text | None = None
    invariants: Names = []
    # Not the wall clock, so that a suite that names no time still gives the same verdicts next year.
    now: Annotated[datetime, BeforeValidator(parse_instant)] = datetime(2026, 1, 1, tzinfo=UTC)
    domain: Text | None = None
    ignore: Names = []
    generated: Names = []
    unordered: Names = []
    types: dict[str, ColumnType] = {}
    references: dict[str, str] = {}
    error_key: Text | None = "error"
    limits: LimitsFormat = LimitsFormat()


class UserFormat(_Format):
    goal: str = ""
    knows: dict[str, Annotated[str, BeforeValidator(_joined)]] = {}
    background: str = ""


class ChangeFormat(_Format):
    insert: Text | None = None
    update: Text | None = None
    delete: Text | None = None
    where: dict[str, Any] | None = None
    values: dict[str, Any] | None = None


class EndStateFormat(_Format):
    expect: list[ChangeFormat] | None = None
    solution: list[Any] | None = None


class TaskFormat(EndStateFormat):
    id: Text | None = None
    request: Text
    user: UserFormat = UserFormat()
    start: dict[str, list[dict[str, Any]]] = {}
    either: Annotated[list[EndStateFormat], Field(min_length=1)] | None = None
    rubrics: Names = []
    checks: Names = []
    domain: Text | None = None
    tags: Names = []
    limits: LimitsFormat = LimitsFormat()
