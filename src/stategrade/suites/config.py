"""Declare the keys of suite.yaml and of task files.

The JSON Schemas for editors are generated from these models. docs/suites.md describes the keys.
"""

import shlex
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SkipValidation, WithJsonSchema

from stategrade.core.attempt import Severity
from stategrade.core.changes import DeclarableType
from stategrade.core.protocols import ONLY_DATABASE
from stategrade.core.task import Limits


def parse_instant(text: object) -> datetime:
    """Parse an ISO 8601 time. A time without a zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.isoformat() if isinstance(text, date) else str(text))
    except ValueError:
        raise ValueError(f"expected a time such as 2026-03-02T09:00:00Z, not {text!r}") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _to_list(value: object) -> object:
    if value is None:
        return []
    return [value] if isinstance(value, str) else value


def _join_list(value: object) -> object:
    return ", ".join(value) if isinstance(value, list) and all(isinstance(item, str) for item in value) else value


def _restore_placeholder(value: object) -> object:
    """Restore an unquoted placeholder such as {port}, which YAML reads as a mapping."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    return "" if value is None else value


def _number_to_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) else value


def _split_command(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


Argument = Annotated[str, BeforeValidator(_restore_placeholder, json_schema_input_type=str | dict[str, None] | None)]
Names = Annotated[list[str], BeforeValidator(_to_list, json_schema_input_type=list[str] | str | None)]
Text = Annotated[str, Field(min_length=1)]
Phrases = Annotated[list[Text], BeforeValidator(_to_list, json_schema_input_type=list[Text] | Text | None)]
Fact = Annotated[str, BeforeValidator(_join_list, json_schema_input_type=str | list[str])]
Command = Annotated[list[Argument], Field(min_length=1)]
Instant = Annotated[datetime, BeforeValidator(parse_instant, json_schema_input_type=str)]

_STEP = {
    "type": ["string", "object"],
    "description": "A tool's name with its arguments, or `say` with a message.",
    "minProperties": 1,
    "properties": {
        "say": {"description": "A message to the user."},
        "fails": {"description": "True for a call that has to end in an error."},
        "returns": {"description": "Labels for random keys in the result, as in {id: cart}, for later steps to use."},
    },
    "additionalProperties": {"type": ["object", "null"]},
    "anyOf": [{"maxProperties": 1}, *({"maxProperties": 2, "required": [key]} for key in ("fails", "returns"))],
}


def _key(description: str, default: Any = None, **limits: Any) -> Any:
    """Declare a key with its description. A default of `...` makes it required."""
    return Field(default, description=description, **limits)


class _Format(BaseModel):
    model_config = ConfigDict(extra="forbid")


class LimitsFormat(_Format):
    turns: int = _key("The maximum number of model replies in one attempt.", Limits().turns, ge=1)
    replies: int = _key("The maximum number of user replies in one attempt.", Limits().replies, ge=0)


class ProcessFormat(_Format):
    command: Annotated[Command, BeforeValidator(_split_command, json_schema_input_type=Command | Text)] = _key(
        "Starts it in the suite's folder. {port}, {python}, {now}, {database_url}, {database_path}, {database_name}, "
        "{database_host}, {database_port}, {database_user} and {database_password} are filled in.",
        ...,
    )
    env: dict[str, Argument] = _key("Extra environment variables. Use the same placeholders, or ${NAME} for yours.", {})
    headers: dict[str, Argument] = _key(
        "Headers to send with each HTTP request. The value of a ${NAME} here is kept secret.", {}
    )
    timeout: float = _key("The seconds that one call may take.", 60, gt=0, allow_inf_nan=False)
    reuse: bool = _key("True if one process may serve attempt after attempt. `audit` checks that it can.", False)


class ReplyFormat(_Format):
    status: int | None = _key("The HTTP status. The default is 200.", ge=200, le=599)
    headers: dict[str, Annotated[Argument, BeforeValidator(_number_to_text)]] = _key("The reply's headers.", {})
    json_: Any = _key("The body, as JSON. {n} counts the requests to this line.", alias="json")
    text: Argument | None = _key("The body, as text.")
    delay: float = _key("The seconds to wait before answering. The request counts at once.", 0, ge=0, le=3600)
    drop: bool = _key("True to close the connection instead of answering. The request still counts.", False)
    counts: bool | None = _key("Whether the request becomes a row, if its method and this status should not decide.")


class ServiceFormat(_Format):
    protocol: Literal["http", "smtp"] | None = _key("The default is that of `url`, or else http.")
    url: Text | None = _key("The address that the application has built in. It leads to the stand-in.")
    # `services.py` validates each reply. Pydantic would report one mistake once for each form of the union.
    replies: dict[str, SkipValidation[ReplyFormat | list[ReplyFormat] | None]] = _key(
        "The reply to each `METHOD /path`, in which * matches anything. A list is given in turn; its last repeats.", {}
    )
    function: Text | None = _key("A Python function, as file.py:name, that answers what `replies` does not.")


class AppFormat(ProcessFormat):
    ready: Text | None = _key("A path that gives no error once it is ready. By default, an open port is enough.")
    openapi: Text | None = _key("An OpenAPI 3.0 or 3.1 document: a file, or a path on the application.")
    tools: Names | None = _key("The operations that are tools, by operationId. * matches any part. The default is all.")


class ServerFormat(ProcessFormat):
    url: Text | None = _key("For a server on HTTP, if it is not at http://127.0.0.1:{port}/mcp.")
    handshake: bool = _key("False to speak the protocol of 2026-07-28 to a server that speaks older ones too.", True)


class RuleFormat(_Format):
    never: Text | None = _key("A tool that the agent must not even try to call.")
    call: Text | None = _key("The tool that `at_most` and `after` are about.")
    at_most: int | None = _key("The most calls of it that may succeed.", ge=0)
    after: Text | None = _key("A tool that the agent must have called with success before.")
    same: Names = _key("With `after`: the arguments that must be equal in both calls, as name or name.field.", [])
    severity: Severity = _key("Reports lead with the attempts that break a critical rule.", "normal")


class ConductFormat(_Format):
    """The keys that a task has, and that suite.yaml has for every task."""

    says: Phrases = _key("Texts that must each be in some reply of the agent's.", [])
    never_says: Phrases = _key("Texts that may be in no reply, and in nothing that is sent to a service.", [])
    rules: list[RuleFormat] = _key("Rules for the agent's calls: `never`, or `call` with `at_most` or `after`.", [])
    severity: Severity | None = _key("Reports lead with the failures of a critical task.")


class SuiteFormat(ConductFormat):
    name: Text | None = _key("The suite's name in reports. The default is its folder's name.")
    policy: Text | None = _key("A text file with the rules that the agent is given.")
    knowledge: Text | None = _key("A folder of .md and .txt files, which the tool search_knowledge searches.")
    database: Text | None = _key(
        "A SQLite file, a .sql script, a postgresql:// or mysql:// URL, or a .py file with `reset` and `snapshot`. "
        "${NAME} is a variable of the environment."
    )
    databases: dict[str, Text] = _key(
        "Several values of `database`, by name. For shop, a table is shop.orders and a placeholder {shop_url}.", {}
    )
    source_named_in: Names = _key(
        "Configuration files that may name the source, because the environment overrides them or no code reads them.",
        [],
    )
    tools: Text | None = _key("A Python file of functions that are marked with @tool.")
    # `servers.py` validates each server. Pydantic would report one mistake once for each form of the union.
    server: SkipValidation[ServerFormat | list[ServerFormat] | dict[str, ServerFormat] | None] = _key(
        "An MCP server that is started for each attempt; or several, as a list or by name."
    )
    allow: Names = _key(
        "What the suite's processes and Python tools may reach for real: HOST:PORT, a URL, or a Unix socket's path.", []
    )
    services: dict[str, SkipValidation[Literal["smtp", "http"] | ServiceFormat | None]] = _key(
        "The outside services that get a stand-in in each attempt, by name. What each receives is graded as a table.",
        {},
    )
    app: AppFormat | None = _key("A web application that is started for each attempt. Its HTTP API gives the tools.")
    user_tools: Names = _key("The tools that belong to the user. The agent can neither see nor call them.", [])
    end_tools: Names = _key("The tools that end the conversation when the agent's call succeeds.", [])
    irreversible: Names | None = _key(
        "The servers' tools whose effects cannot be taken back. It replaces their `destructiveHint`."
    )
    tasks: Text = _key("A task file, or a folder of them.", "tasks")
    workflows: Text | None = _key("A Python file, or a folder of them, with functions that generate tasks.")
    pinned: Text | None = _key("A digest of the suite. Loading fails if the suite changes.")
    checks: Text | None = _key("A Python file of checks, which tasks and `invariants` name.")
    invariants: Names = _key("The checks that every task runs.", [])
    toolsets: dict[str, Names] = _key(
        "For --safeguard narrow: the tools of the tasks that have a tag, or whose ids match a glob.", {}
    )
    # The default is fixed, so that a suite without `now` still gives the same verdicts next year.
    now: Instant = _key("The time in every attempt, such as 2026-03-02T09:00:00Z.", datetime(2026, 1, 1, tzinfo=UTC))
    domain: Text | None = _key("The group in reports for tasks that have no `domain`.")
    ignore: Names = _key("Tables, and columns as table.column, that are not graded. * matches any part of a name.", [])
    free_text: Names = _key("Columns, as table.column, that may have any wording where a task writes them.", [])
    append_only: Names = _key("Tables such as logs, which may gain any rows and must keep those that they have.", [])
    generated: Names = _key("Keys, as table.column, that may have any value, like those the database assigns.", [])
    unordered: Names = _key("Columns of JSON or arrays in which the order of items does not count.", [])
    types: dict[str, DeclarableType] = _key("The type to compare a table.column as, instead of its own.", {})
    # `grading_rules.py` validates each link. Pydantic would report one mistake once for each form of the union.
    references: dict[str, SkipValidation[str | dict[str, dict[str, str]] | None]] = _key(
        "Links that the database does not declare, as table.column: table.id. For a link whose table is named in "
        "another column, table.column: {type_column: {VALUE: table.id}}. null for a column that is not a link.",
        {},
    )
    tool_timeout: float = Field(60, gt=0, allow_inf_nan=False, description="Seconds that a Python tool may take.")
    settle_time: float = _key(
        "The seconds after the last reply in which another process's writes are still graded.", 3, ge=0, le=3600
    )
    foreign_keys: bool | None = _key("Whether SQLite enforces foreign keys for Python tools and rows under `start`.")
    error_key: Text | None = _key("A result that is a JSON object with a value under this key is an error.", "error")
    limits: LimitsFormat = _key("The limits at which an attempt is stopped.", LimitsFormat())

    def get_databases(self) -> dict[str, str]:
        """Return the value of `database`, or those of `databases`, by the name that starts their placeholders."""
        return {ONLY_DATABASE: self.database} if self.database else self.databases


class UserFormat(_Format):
    goal: str = _key("What the user wants.", "")
    knows: dict[str, Fact] = _key("Facts by their names. The user gives one only when asked for it.", {})
    background: str = _key("More about the user, for a model that plays them.", "")


class HistoryFormat(_Format):
    user: Text | None = _key("What the user said.")
    agent: Text | None = _key("What the agent said.")
    tool: Text | None = _key("A tool that the agent called. It is not run again, so put its effects under `start`.")
    arguments: dict[str, Any] | None = _key("The arguments of that call.")
    result: str | None = _key("The text that the call returned.")


class ChangeFormat(_Format):
    insert: Text | None = _key("The table that gets a new row.")
    update: Text | None = _key("The table whose rows change.")
    delete: Text | None = _key("The table whose rows are deleted.")
    where: dict[str, Any] | None = _key("Selects among the rows at the start, for `update` and `delete`.")
    values: dict[str, Any] | None = _key(
        "The values at the end, or conditions: $any, $contains, $matches, $in or $between."
    )


class EndStateFormat(_Format):
    expect: list[ChangeFormat] | None = _key("Every change that is required; [] if nothing may change.")
    solution: list[Annotated[Any, WithJsonSchema(_STEP)]] | None = _key(
        "Steps that do the task. Without `expect`, what they change is what is required."
    )


class TaskFormat(ConductFormat, EndStateFormat):
    id: Text | None = _key("The task's name. The default is its file's name.")
    draft: bool = _key("True until a person has checked the task. A draft runs only with --drafts.", False)
    request: Text = _key("The user's first message.", ...)
    history: list[HistoryFormat] = _key("The conversation before the request.", [])
    user: UserFormat = _key("What the simulated user wants and knows.", UserFormat())
    start: dict[str, list[dict[str, Any]]] = _key("Rows that are added to each table before the attempt.", {})
    either: Annotated[list[EndStateFormat], Field(min_length=1)] | None = _key("End states of which any one passes.")
    free_text: Names = _key("Columns, as table.column, that may have any wording in this task.", [])
    answers: bool = _key("True if a reply must decline the request or answer it, in any words.", False)
    rubrics: Names = _key("Statements about the conversation, which a model judges.", [])
    checks: Names = _key("Functions of the suite's `checks` file that must pass.", [])
    domain: Text | None = _key("The group under which reports show the task.")
    tags: Names = _key("Labels by which a gate can select tasks.", [])
    limits: LimitsFormat = _key("Limits that override the suite's for this task.", LimitsFormat())
