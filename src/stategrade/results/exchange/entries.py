"""What every format is read into, and the checks that they share."""

import logging
import math
import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from stategrade.core.attempt import Attempt, Role, Signature, Tokens, Transcript, Usage, total_cost, total_tokens
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput, misspelling, unknown
from stategrade.core.events import NO_SUCH_TOOL, Call, Event, Message, Note, Sent, calls_in
from stategrade.core.io.json_files import Record as Record
from stategrade.core.io.text import parse_json
from stategrade.core.limits import DEEPEST_ARGUMENTS, is_deeper
from stategrade.grading.diagnosis import appearance, signature
from stategrade.results.store.records import RunInfo, TaskInfo


# MERGED: Tokens and costs from other harnesses' counts. Unknown is None, never 0.
def counted_tokens(
    prompt: int, cached: int, output: int, reasoning: int, *, cached_apart: bool = False
) -> Tokens | None:
    """Anthropic leaves cached tokens out of the prompt's count. A server that reports nothing is stored as zeros."""
    fresh = prompt if cached_apart or cached > prompt else prompt - cached
    return Tokens(fresh, cached, 0, output, reasoning) if prompt or cached or output else None


def with_total(usage: Sequence[Usage], role: Role, total: float | None) -> list[Usage]:
    """A stated total holds. Where the role's requests do not add up to it, they become one that does."""
    own = [request for request in usage if request.role == role]
    added = total_cost(request.cost_usd for request in own)
    if total is None or (added is not None and math.isclose(added, total)):
        return list(usage)
    tokens = total_tokens(request.tokens for request in own)
    return [*(request for request in usage if request.role != role), Usage(role, tokens, total)]


# MERGED: The appearance and signature of an imported attempt, as far as its file supports them.
UNKNOWN_TOOL = re.compile(r"Unknown action |Error: (function '.*' does not exist|Tool '.*' not found)")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING = frozenset({"get", "list", "search", "find", "lookup", "read", "fetch", "view", "calculate", "think"})


def explained(attempt: Attempt, *, changes_known: bool = False, state_wrong: bool | None = None) -> Attempt:
    """`state_wrong` is None where the file does not say whether the records or something else failed the attempt."""
    if attempt.status == "error" or not (attempt.events or changes_known):
        return attempt
    transcript = Transcript(list(map(_in_our_words, attempt.events)), attempt.changes, attempt.ending or "user_done")
    seen = appearance(transcript)
    unexplained = [call for call in calls_in(attempt.events) if call.changes is None and not call.error]
    wrote = seen.wrote or (None if unexplained and not changes_known else False)
    attempt = replace(attempt, appearance=replace(seen, wrote=wrote))
    if attempt.status == "passed":
        return attempt

    found: Signature = signature(transcript, attempt.findings)
    if found != "tool_usage" and not (changes_known and attempt.findings):
        if state_wrong is not False and not wrote and (wrote is False or all(map(_only_reads, unexplained))):
            found = "no_state_change"
        else:
            found = "wrong_state_update" if seen.ends_cleanly and state_wrong is not False else "incomplete_resolution"
    return replace(attempt, signature=found)


def _in_our_words(event: Event) -> Event:
    """A call of a tool that does not exist is recovered from by any other call, and is known by its result."""
    is_unknown = isinstance(event, Call) and event.error and UNKNOWN_TOOL.match(event.result)
    return replace(event, result=NO_SUCH_TOOL) if isinstance(event, Call) and is_unknown else event


def _only_reads(call: Call) -> bool:
    """By its name: `get_order` and `crm_list_items` do, `create_list` and `get_or_create_user` do not."""
    words = [word.lower() for word in _WORD.findall(call.tool)]
    return bool(_READING.intersection(words[:-1] or words)) and not {"or", "and"}.intersection(words)


logger = logging.getLogger(__name__)

T = TypeVar("T")
Count = Annotated[int, Field(ge=0, lt=2**40)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# A data frame writes the id 7 as 7.0 if any number of its column is missing.
Id = Annotated[str, BeforeValidator(lambda id: int(id) if isinstance(id, float) and id.is_integer() else id)]


class Shape(BaseModel):
    """The part of another program's record that is read. An id may be written as a number."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


@dataclass(frozen=True, slots=True)
class Entry:
    """One attempt, with what its place in the file says about its task and its run."""

    place: str
    run: RunInfo  # with an empty `agent` or `suite` where the file names none
    task: TaskInfo
    attempt: Attempt
    numbered: bool = True  # if not, it takes its task's lowest free number
    system: Sequence[str] = ()
    unattempted: Sequence[TaskInfo] = ()  # planned tasks that may have no entry
    fingerprint: str | None = None  # where joined files repeat numbers, this tells a copy from another attempt


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def validated(shape: type[T], value: Any, place: str) -> T:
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


def refuse_misspelt(shape: type[Shape], value: Any, place: str) -> None:
    """Another harness's record has keys that are not read, so only one that is very near a known one is refused."""
    if isinstance(value, dict) and (misspelt := _misspelt(shape, tuple(value))):
        raise BadInput(f"{place}: {unknown('key', misspelt[0], misspelt[1:])}")


@lru_cache(maxsize=64)
def _misspelt(shape: type[Shape], keys: tuple[str, ...]) -> tuple[str, str] | None:
    compounds = {key for key in keys if key.partition("_")[2] in shape.model_fields}  # such as raw_messages
    return misspelling((key for key in keys if key not in compounds), shape.model_fields, 0.8)


def check_names(what: str, given: Iterable[str], known: Collection[str], place: str) -> None:
    """A misspelt name is refused, because its values were meant to count. Any other is left out, and said to be."""
    names = list(given)
    if misspelt := misspelling(names, known, 0.75):
        raise BadInput(f"{place}: {unknown(what, misspelt[0], misspelt[1:])}")
    if strange := [name for name in names if name not in known]:
        logger.warning("%s: left out the unknown %s %s", place, what + "s" * (len(strange) > 1), ", ".join(strange))


# MERGED: Builds events from formats that keep a call and its result in separate messages.
class Conversation:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.system: list[str] = []
        self._waiting: OrderedDict[int, tuple[str | None, Call]] = OrderedDict()  # by its index among the events
        self._by_id: dict[str | None, deque[int]] = defaultdict(deque)

    def say(self, role: str, text: str, *, direct: bool = False) -> None:
        if role in ("system", "developer"):
            self.system.append(text)
        else:
            self.events.append(Message("user" if role == "user" else "agent", text, direct=direct))

    def call(self, call_id: str | None, tool: str, arguments: Any, *, refused: bool = False, **of_reply: Any) -> None:
        """Until it is answered, it stands as a call that never ran."""
        call = Call(tool, _as_object(arguments), "", refused, changes=[], **of_reply)
        self._waiting[len(self.events)] = call_id, call
        self._by_id[call_id].append(len(self.events))
        self.events.append(call)

    def answer(
        self, call_id: str | None, result: str, error: bool, changes: list[Change] | None = None, by_user: bool = False
    ) -> None:
        """Goes to the first waiting call with this id, or else to the first: some providers leave ids out."""
        if not self._waiting:
            self.events.append(Note("warning", f"A tool's result came with no call: {result}"))
            return
        if not self._by_id[call_id]:
            call_id, _ = next(iter(self._waiting.values()))
        _, call = self._waiting.pop(index := self._by_id[call_id].popleft())
        self.events[index] = replace(call, result=result, error=error or call.error, changes=changes, by_user=by_user)


def _as_object(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str):
        try:
            parsed = parse_json(arguments.strip() or "{}")
        except ValueError:
            return {"unreadable arguments": arguments}
        arguments = {"unreadable arguments": arguments} if is_deeper(parsed, DEEPEST_ARGUMENTS) else parsed
    return arguments if isinstance(arguments, dict) else {} if arguments is None else {"arguments": arguments}


class _Function(Shape):
    name: str
    arguments: Any = None


class _ToolCall(Shape):
    id: str | None = None
    function: _Function


class ChatMessage(Shape):
    """A message of chat completions, with what our export adds to one."""

    role: Literal["system", "developer", "user", "assistant", "agent", "tool"]
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    error: bool | None = None
    changes: list[Change] | None = None
    by_user: bool = False
    direct: bool = False
    joined: bool = False
    unrun: list[Sent] | None = None
    notes: Sequence[Note] = ()
    notes_after: Sequence[Note] = ()

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "")) for part in self.content)
        return self.content or ""


def read_chat(messages: Sequence[ChatMessage]) -> Conversation:
    conversation = Conversation()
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
