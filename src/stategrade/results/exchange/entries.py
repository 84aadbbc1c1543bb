"""Define the entry that every importer yields, and the validation, conversation and cost helpers that they share."""

import logging
import math
import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from stategrade.core.attempt import Attempt, Role, Signature, Tokens, Transcript, Usage, sum_costs, sum_tokens
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput, describe_unknown, find_misspelling
from stategrade.core.events import NO_SUCH_TOOL, Call, Event, Message, Note, SentCall, list_calls
from stategrade.core.io.text import parse_json
from stategrade.core.limits import MAX_ARGUMENTS_DEPTH, exceeds_depth
from stategrade.grading.diagnosis import assess_appearance, classify_failure
from stategrade.grading.mistakes import guess_mistakes, may_write
from stategrade.results.store.records import RunInfo, TaskInfo

logger = logging.getLogger(__name__)


_UNKNOWN_TOOL = re.compile(r"Unknown action |Error: (function '.*' does not exist|Tool '.*' not found)")

T = TypeVar("T")
Count = Annotated[int, Field(ge=0, lt=2**40)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# A data frame writes the id 7 as 7.0 if any number of its column is missing.
Id = Annotated[str, BeforeValidator(lambda id: int(id) if isinstance(id, float) and id.is_integer() else id)]


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True, slots=True)
class Entry:
    """Holds one imported attempt, with what the file says there about its task and its run."""

    place: str
    run: RunInfo  # with an empty `agent` or `suite` where the file names none
    task: TaskInfo
    attempt: Attempt
    numbered: bool = True  # if false, the attempt gets the lowest free number of its task
    system: Sequence[str] = ()
    unattempted: Sequence[TaskInfo] = ()  # planned tasks that may have no entry
    fingerprint: str | None = None  # tells a copy from a different attempt, if concatenated files repeat a number


class ForeignModel(BaseModel):
    """Declares the fields that are read from another program's record. A number is accepted as a string id."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


def validate_record(shape: type[T], value: Any, place: str) -> T:
    """Convert `value` to the type `shape`, or raise `BadInput` with the place and the first problem."""
    try:
        result: T = _adapter(shape).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"])) or "the record"
        if problem["type"] == "missing":
            raise BadInput(f"{place}: {key} is missing") from None
        wanted = "should be an object" if problem["type"] in ("model_type", "dataclass_type") else problem["msg"]
        raise BadInput(f"{place}: {key} {wanted.removeprefix('Input ')}, not {problem['input']!r:.60}") from None
    return result


def reject_misspelt_keys(shape: type[ForeignModel], value: Any, place: str) -> None:
    """Reject a key that is very close to a known one. Allow other keys, since other harnesses write many."""
    if isinstance(value, dict) and (misspelt := _find_misspelt_key(shape, tuple(value))):
        raise BadInput(f"{place}: {describe_unknown('key', misspelt[0], misspelt[1:])}")


@lru_cache(maxsize=64)
def _find_misspelt_key(shape: type[ForeignModel], keys: tuple[str, ...]) -> tuple[str, str] | None:
    compounds = {key for key in keys if key.partition("_")[2] in shape.model_fields}  # such as raw_messages
    return find_misspelling((key for key in keys if key not in compounds), shape.model_fields, 0.8)


def check_names(kind: str, given: Iterable[str], known: Collection[str], place: str) -> None:
    """Reject a misspelt key or column, because its values were meant to count. Warn about any other unknown one."""
    names = list(given)
    if misspelt := find_misspelling(names, known, 0.75):
        raise BadInput(f"{place}: {describe_unknown(kind, misspelt[0], misspelt[1:])}")
    if ignored := [name for name in names if name not in known]:
        noun = f"{kind}s" if len(ignored) > 1 else kind
        logger.warning("%s: left out the unknown %s %s", place, noun, ", ".join(ignored))


class ConversationBuilder:
    """Builds a list of events from a format that stores a tool call and its result in separate messages."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.system: list[str] = []
        self._waiting: OrderedDict[int, tuple[str | None, Call]] = OrderedDict()  # by index in `events`
        self._by_id: dict[str | None, deque[int]] = defaultdict(deque)

    def say(self, role: str, text: str, *, direct: bool = False) -> None:
        if role in ("system", "developer"):
            self.system.append(text)
        else:
            self.events.append(Message("user" if role == "user" else "agent", text, direct=direct))

    def call(
        self, call_id: str | None, tool: str, arguments: Any, *, refused: bool = False, **reply_fields: Any
    ) -> None:
        """Add a tool call. Until its result arrives, it counts as a call that never ran."""
        call = Call(tool, _parse_arguments(arguments), "", refused, changes=[], **reply_fields)
        self._waiting[len(self.events)] = call_id, call
        self._by_id[call_id].append(len(self.events))
        self.events.append(call)

    def answer(
        self, call_id: str | None, result: str, error: bool, changes: list[Change] | None = None, by_user: bool = False
    ) -> None:
        """Attach a result to the first waiting call with this id, or else to the oldest: some providers omit ids."""
        if not self._waiting:
            self.events.append(Note("warning", f"A tool's result came with no call: {result}"))
            return
        if not self._by_id[call_id]:
            call_id, _ = next(iter(self._waiting.values()))
        index = self._by_id[call_id].popleft()
        _, call = self._waiting.pop(index)
        self.events[index] = replace(call, result=result, error=error or call.error, changes=changes, by_user=by_user)


def _parse_arguments(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str):
        try:
            parsed = parse_json(arguments.strip() or "{}")
        except ValueError:
            return {"unreadable arguments": arguments}
        arguments = {"unreadable arguments": arguments} if exceeds_depth(parsed, MAX_ARGUMENTS_DEPTH) else parsed
    if arguments is None:
        return {}
    return arguments if isinstance(arguments, dict) else {"arguments": arguments}


class _Function(ForeignModel):
    name: str
    arguments: Any = None


class _ToolCall(ForeignModel):
    id: str | None = None
    function: _Function


class ChatMessage(ForeignModel):
    """Holds a message in the Chat Completions format, with the fields that `export` adds."""

    role: Literal["system", "developer", "user", "assistant", "agent", "tool"]
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    error: bool | None = None
    changes: list[Change] | None = None
    by_user: bool = False
    direct: bool = False
    joined: bool = False
    unrun: list[SentCall] | None = None
    notes: Sequence[Note] = ()
    notes_after: Sequence[Note] = ()

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "")) for part in self.content)
        return self.content or ""


def read_chat(messages: Sequence[ChatMessage]) -> ConversationBuilder:
    conversation = ConversationBuilder()
    for message in messages:
        conversation.events += message.notes
        if message.role == "tool":
            conversation.answer(
                message.tool_call_id, message.text, bool(message.error), message.changes, message.by_user
            )
        elif message.text or not message.tool_calls:
            conversation.say(message.role, message.text, direct=message.direct)
        for call in message.tool_calls or ():
            conversation.call(
                call.id, call.function.name, call.function.arguments, joined=message.joined, unrun=message.unrun
            )
        conversation.events += message.notes_after
    return conversation


def convert_token_counts(
    prompt: int, cached: int, output: int, reasoning: int, *, cached_apart: bool = False
) -> Tokens | None:
    """Convert another harness's token counts. Return None if all are 0, which means that the server reported none.

    `cached_apart` means that `prompt` excludes the cached tokens, as Anthropic's count does.
    """
    fresh = prompt if cached_apart or cached > prompt else prompt - cached
    return Tokens(fresh, cached, 0, output, reasoning) if prompt or cached or output else None


def apply_total_cost(usage: Sequence[Usage], role: Role, total: float | None) -> list[Usage]:
    """Make a role's usage match the total cost that the file states.

    If the role's requests do not add up to `total`, replace them with a single request that does.
    """
    requests = [request for request in usage if request.role == role]
    added = sum_costs(request.cost_usd for request in requests)
    if total is None or (added is not None and math.isclose(added, total)):
        return list(usage)
    tokens = sum_tokens(request.tokens for request in requests)
    return [*(request for request in usage if request.role != role), Usage(role, tokens, total)]


def diagnose_imported(
    attempt: Attempt,
    *,
    changes_known: bool = False,
    state_wrong: bool | None = None,
    solution: Sequence[SentCall] | None = None,
) -> Attempt:
    """Add an appearance, a failure signature and mistakes to an imported attempt, as far as its file supports them.

    `state_wrong` is None if the file does not say whether the attempt failed on its records or on something else.
    """
    if attempt.status == "error" or not (attempt.events or changes_known):
        return attempt
    transcript = Transcript(
        list(map(_normalise_unknown_tool, attempt.events)), attempt.changes, attempt.ending or "user_done"
    )
    seen = assess_appearance(transcript)
    unknown_calls = [call for call in list_calls(attempt.events) if call.changes is None and not call.error]
    wrote = seen.wrote or (None if unknown_calls and not changes_known else False)
    attempt = replace(attempt, appearance=replace(seen, wrote=wrote))
    if attempt.status == "passed":
        return attempt

    found: Signature = classify_failure(transcript, attempt.findings)
    if found != "tool_usage" and not (changes_known and attempt.findings):
        if state_wrong is not False and not wrote and (wrote is False or not any(map(may_write, unknown_calls))):
            found = "no_state_change"
        else:
            found = "wrong_state_update" if seen.ends_cleanly and state_wrong is not False else "incomplete_resolution"
    if solution is not None and state_wrong is not False:
        steps = [Call(step.tool, step.arguments, "") for step in solution]
        attempt = replace(attempt, mistakes=guess_mistakes(list_calls(attempt.events), steps))
    return replace(attempt, signature=found)


def _normalise_unknown_tool(event: Event) -> Event:
    """Give a call to a nonexistent tool the standard result, so that diagnosis counts any later call as a recovery."""
    is_unknown = isinstance(event, Call) and event.error and _UNKNOWN_TOOL.match(event.result)
    return replace(event, result=NO_SUCH_TOOL) if isinstance(event, Call) and is_unknown else event
