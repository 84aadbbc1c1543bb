"""Define a conversation with a model, and the parts of it that all wire formats share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

from stategrade.core.attempt import Tokens
from stategrade.core.io.text import digest, parse_json
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.core.task import HistoryMessage
from stategrade.models.formats.dialect import Dialect
from stategrade.models.images import Part, describe_unseen, list_parts
from stategrade.models.spec import ModelSpec
from stategrade.models.tools.sendable import SendableTools, sanitize_tool_name

Json = dict[str, Any]
FieldPath = tuple[str, ...]  # the keys that lead to a field of a request

_THINKING = re.compile(r"<(think|thinking|thought|reasoning)>(.*?)(</\1>|\Z)", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class RequestedCall:
    """This is a tool call that a model asked for, under the suite's own names for the tool and its arguments."""

    id: str
    tool: str
    arguments: Json | None  # None if they cannot be read, and then the call must not run
    raw_arguments: str
    sendable_tool: str  # a provider refuses a history with a malformed name, even one that its own model wrote
    sendable_arguments: str  # JSON that a provider accepts in a history, under the names that the model used
    repair: str | None = None  # what was wrong with the arguments, as in "were blank"


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    reasoning: str
    calls: list[RequestedCall]
    tokens: Tokens | None
    cut_off: bool  # by the limit on output tokens
    history: list[Json] = field(repr=False)  # the reply in the form in which it goes back to the provider
    effort: str | None = None  # the reasoning effort, if the provider says what it used
    paused: bool = False  # the provider continues this reply when it is sent back

    @property
    def is_empty(self) -> bool:
        return not self.text and not self.calls


class Conversation(ABC):
    """A conversation keeps its history in one wire format, so that replies go back to the provider as they came."""

    default_path: ClassVar[str]  # of the API's route, after the base URL

    def __init__(self, spec: ModelSpec, system: Sequence[str], tools: Sequence[ToolSpec], seed: int) -> None:
        self.spec = spec
        self.system = [text for text in system if text.strip()]
        self.dialect = spec.dialect
        self.set_tools(tools)
        self.refused_images = False
        self._without_images: list[tuple[slice, list[Json]]] = []  # parts of the history, each with its plain form
        self.history: list[Json] = []
        self.seed = spec.settings.seed
        if self.seed is not None and self.dialect.vary_seed:
            self.seed = (self.seed + seed) % 2**31
        self._call_ids: set[str] = set()

    def use_dialect(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.set_tools(self.original_tools)

    @property
    def path(self) -> str:
        return self.dialect.path or self.default_path

    @property
    @abstractmethod
    def setting_fields(self) -> Mapping[str, FieldPath]:
        """Return where a request holds `reasoning_effort`, `max_tokens`, `temperature` and `top_p`."""

    @abstractmethod
    def messages(self) -> list[Json]:
        """Return the whole conversation as the wire format lists it."""

    @abstractmethod
    def build_request(self) -> Json:
        """Return the body of the next request. The model adds the `setting_fields` and `extra` to it."""

    @abstractmethod
    def parse(self, body: Json) -> Reply:
        """Read a reply. A body of another shape raises KeyError, IndexError, TypeError or AttributeError."""

    @abstractmethod
    def read_tokens(self, body: Json) -> Tokens | None:
        """Read a reply's token counts, which even a reply that `parse` refuses may have."""

    @abstractmethod
    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        """Add calls that the model did not make in this conversation, as if it had."""

    @abstractmethod
    def add_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None: ...

    @abstractmethod
    def format_results_with_images(self, results: Sequence[tuple[RequestedCall, ToolResult, list[Part]]]) -> list[Json]:
        """Return the messages for results of which at least one has an image among its parts."""

    def complete_settings(self, request: Json) -> Json:
        """Return the request with the fields that its `setting_fields` need beside them."""
        return request

    def set_tools(self, tools: Sequence[ToolSpec]) -> None:
        self.original_tools = tools
        self._sendable = SendableTools(tools, self.dialect)
        self.tools = self._sendable.tools

    def show_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None:
        """Add results with their images. Say so where the model cannot be given an image, a sound or a file."""
        start = len(self.history)
        self.add_results([(call, describe_unseen(result)) for call, result in results])
        if self.refused_images or not any(result.content for _, result in results):
            return
        with_parts = [(call, result, list_parts(result)) for call, result in results]
        if not all(isinstance(part, str) for *_, parts in with_parts for part in parts):
            plain, self.history[start:] = self.history[start:], self.format_results_with_images(with_parts)
            self._without_images.append((slice(start, len(self.history)), plain))

    def drop_images(self) -> bool:
        """Replace every image by a note, now and in later results. Return whether there were any."""
        if not self._without_images:
            return False
        while self._without_images:
            place, plain = self._without_images.pop()
            self.history[place] = plain
        self.refused_images = True
        return True

    def drop_reasoning(self) -> bool:
        """Remove the signed reasoning from the history so far. Return whether there was any."""
        before, self.history = self.history, [self.remove_reasoning(message) for message in self.history]
        return self.history != before

    def remove_reasoning(self, message: Json) -> Json:
        """Return a message without the fields in which this format carries Claude's thinking."""
        return message

    def add_reply(self, reply: Reply) -> None:
        self.history.extend(reply.history)

    def add_user(self, text: str) -> None:
        self.history.append({"role": "user", "content": text})

    def add_assistant(self, text: str) -> None:
        """Add text as if the model had written it."""
        self.history.append({"role": "assistant", "content": text})

    def add_system(self, text: str) -> None:
        self.history.append({"role": "system", "content": text})

    def add_shown_text(self, text: str) -> None:
        """Add text that a tool showed to the user in the model's name. Call this after `add_results`."""
        self.add_assistant(text)

    def add_history(self, history: Sequence[HistoryMessage]) -> None:
        """Add the messages that a task says were exchanged before its request."""
        calls: dict[str, RequestedCall] = {}
        for are_results, messages in groupby(history, lambda message: message.role == "tool"):
            if are_results:
                self.add_results([(calls[result.call_id], ToolResult(result.text)) for result in messages])
                continue
            for message in messages:
                for call_id, step in message.calls:
                    tool, arguments = self._sendable.rename_call(step.tool, step.arguments)
                    calls[call_id] = self.read_call(call_id, tool, json.dumps(arguments), unfinished=False)
                if message.calls:
                    self.add_calls([calls[call_id] for call_id, _ in message.calls])
                else:
                    adders = {"user": self.add_user, "agent": self.add_assistant, "system": self.add_system}
                    adders[message.role](message.text)

    def reseed(self) -> None:
        """Change the seed before asking again, so that a seeded server does not repeat its reply."""
        if self.seed is not None:
            self.seed = (self.seed + 1) % 2**31

    @property
    def cache_key(self) -> str:
        """Return a key that routes all requests with the same prefix to the same cache."""
        return digest([self.system, [tool.name for tool in self.tools]])

    def read_call(self, call_id: object, tool: object, arguments: object, *, unfinished: bool) -> RequestedCall:
        """Read a tool call from the fields of a reply, and repair what can be repaired."""
        name = str(tool or "")
        raw = arguments if isinstance(arguments, str) else json.dumps(arguments)
        parsed, repair = _parse_arguments(arguments)
        if unfinished and (repair or not parsed):  # a server's guess at a call that was cut off must not run
            parsed, repair = None, None
        sendable = raw if parsed is not None and not repair else json.dumps(parsed or {})
        if parsed is not None:
            parsed = self._sendable.restore_arguments(name, parsed)
        original_name = self._sendable.restore_name(name)
        return RequestedCall(
            self._unique_id(call_id), original_name, parsed, raw, sanitize_tool_name(name), sendable, repair
        )

    def _unique_id(self, given: object) -> str:
        """Return the server's id for a call, or a new one if the server sent none or repeated one."""
        call_id = given if isinstance(given, str) else ""
        number = len(self._call_ids)
        while not call_id or call_id in self._call_ids:
            call_id = f"sg{number:07d}"  # Mistral demands nine letters and digits
            number += 1
        self._call_ids.add(call_id)
        return call_id


def _parse_arguments(arguments: object) -> tuple[Json | None, str | None]:
    """Return a call's arguments, or None if they cannot be read, and what had to be repaired."""
    if isinstance(arguments, dict):
        return arguments, "arrived as an object"
    if arguments is None or (isinstance(arguments, str) and arguments.strip() in ("", "null")):
        return {}, "were blank"
    for repair in (None, "were encoded twice"):
        try:
            arguments = parse_json(arguments) if isinstance(arguments, str) else None
        except ValueError:
            break
        if isinstance(arguments, dict):
            return arguments, repair
    return None, None


def split_thinking(content: str) -> tuple[str, str]:
    """Split a reply into its visible text and the reasoning that the server left inside tags such as `<think>`."""
    head, closed, tail = content.partition("</think>")
    if closed and "<think>" not in head:  # the chat template opened the tag
        content = f"<think>{head}</think>{tail}"
    thoughts = [match[2].strip() for match in _THINKING.finditer(content)]
    return _THINKING.sub("", content).strip(), "\n".join(thoughts)


def without_none(values: Json) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def mark_shared_prefix(system: list[Json], text_type: str) -> list[Json]:
    """End the last two system messages with a cache breakpoint. The last one may belong to a single task."""
    marker = {"type": text_type, "prompt_cache_breakpoint": {"mode": "explicit"}}
    return [*system[:-2], *(message | {"content": [marker | {"text": message["content"]}]} for message in system[-2:])]


def read_billed_cost(usage: object) -> float | None:
    """Read what OpenRouter billed. With the user's own key at the upstream provider, that is only its fee."""
    if not isinstance(usage, dict) or type(usage.get("cost")) not in (int, float) or usage["cost"] < 0:
        return None
    details = usage.get("cost_details")
    upstream = (isinstance(details, dict) and details.get("upstream_inference_cost")) if usage.get("is_byok") else 0
    return float(usage["cost"] + upstream) if type(upstream) in (int, float) else None


def read_openai_usage(usage: object, prompt_key: str, output_key: str) -> Tokens | None:
    """Read OpenAI's token counts, in which the prompt includes the cached tokens."""
    if not isinstance(usage, dict) or not usage.get(prompt_key) or usage.get(output_key) is None:
        return None
    details = usage.get(f"{prompt_key}_details") or {}
    cached = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
    written = int(details.get("cache_write_tokens") or 0)
    reasoning = int((usage.get(f"{output_key}_details") or {}).get("reasoning_tokens") or 0)
    prompt, output = int(usage[prompt_key]), int(usage[output_key])
    # Gemini and xAI count reasoning in the total and leave it out of the output, though it is billed as output.
    uncounted = max(int(usage.get("total_tokens") or 0) - prompt - output, 0)
    return Tokens(max(prompt - cached - written, 0), cached, written, output + uncounted, reasoning or uncounted)
