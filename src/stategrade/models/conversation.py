"""What the three wire formats have in common."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, ClassVar

from stategrade.core.attempt import Tokens
from stategrade.core.io.text import digest, parse_json
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.core.task import Earlier
from stategrade.models.spec import ModelSpec

Json = dict[str, Any]

_THINKING = re.compile(r"<(think|thinking|reasoning)>(.*?)(</\1>|\Z)", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class RequestedCall:
    id: str
    tool: str
    arguments: Json | None  # None when they are beyond repair
    raw_arguments: str
    sendable_tool: str  # a provider refuses a history that holds a malformed name, even one that its own model wrote
    repair: str | None = None

    @property
    def sendable_arguments(self) -> str:
        return (
            self.raw_arguments if self.arguments is not None and not self.repair else json.dumps(self.arguments or {})
        )


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    reasoning: str
    calls: list[RequestedCall]
    tokens: Tokens | None
    cut_off: bool  # by the limit on output
    history: list[Json] = field(repr=False)  # the reply as the provider wants it back

    @property
    def is_empty(self) -> bool:
        return not self.text and not self.calls


class Conversation(ABC):
    """A history in one provider's own format. Replies go back into it as they came."""

    path: ClassVar[str]

    def __init__(self, spec: ModelSpec, system: Sequence[str], tools: Sequence[ToolSpec], seed: int) -> None:
        self.spec, self.system = spec, [text for text in system if text.strip()]
        self._real_names = _by_sendable_name([tool.name for tool in tools])
        self.tools = [replace(tool, name=name) for tool, name in zip(tools, self._real_names, strict=True)]
        self.history: list[Json] = []
        # One seed for every attempt would make each a copy of the first.
        self.seed = None if spec.settings.seed is None else (spec.settings.seed + seed) % 2**31
        self._call_ids: set[str] = set()

    @abstractmethod
    def request(self) -> Json: ...

    @abstractmethod
    def parse(self, body: Json) -> Reply:
        """Raises KeyError, IndexError, TypeError or AttributeError for a body of another shape."""

    @abstractmethod
    def add_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None: ...

    def add_user(self, text: str) -> None:
        self.history.append({"role": "user", "content": text})

    def add_said(self, text: str) -> None:
        """The model's own words, from a record."""
        self.history.append({"role": "assistant", "content": text})

    def add_system(self, text: str) -> None:
        self.history.append({"role": "system", "content": text})

    def add_shown(self, text: str) -> None:
        """After results: what the user was shown in the model's name."""
        self.add_said(text)

    @abstractmethod
    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        """The model's own calls, from a record."""

    def add_history(self, history: Sequence[Earlier]) -> None:
        waiting: dict[str, RequestedCall] = {}
        for are_results, messages in groupby(history, lambda message: message.role == "tool"):
            if are_results:
                self.add_results([(waiting[result.call_id], ToolResult(result.text)) for result in messages])
                continue
            for message in messages:
                for call_id, step in message.calls:
                    arguments = json.dumps(step.arguments)
                    waiting[call_id] = self.requested_call(call_id, step.tool, arguments, unfinished=False)
                if message.calls:
                    self.add_calls([waiting[call_id] for call_id, _ in message.calls])
                else:
                    adders = {"user": self.add_user, "agent": self.add_said, "system": self.add_system}
                    adders[message.role](message.text)

    def add_reply(self, reply: Reply) -> None:
        self.history.extend(reply.history)

    def reseed(self) -> None:
        """Before asking again, so that a seeded server does not give the same reply."""
        self.seed = None if self.seed is None else (self.seed + 1) % 2**31

    @property
    def cache_key(self) -> str:
        """Routes the requests that share a prefix to the same cache."""
        return digest([self.system, [tool.name for tool in self.tools]])

    def requested_call(self, call_id: object, tool: object, arguments: object, *, unfinished: bool) -> RequestedCall:
        """Some servers send no ids, or the same ones again. Such a call gets an id of ours."""
        unique, number = call_id if isinstance(call_id, str) else "", len(self._call_ids)
        while not unique or unique in self._call_ids:
            unique, number = f"sg{number:07d}", number + 1  # nine letters and digits, as Mistral demands
        self._call_ids.add(unique)
        raw = arguments if isinstance(arguments, str) else json.dumps(arguments)
        parsed, repair = _read_arguments(arguments)
        if unfinished and (repair or not parsed):  # what a server made of a call that was cut off must not run
            parsed, repair = None, None
        name = str(tool or "")
        return RequestedCall(unique, self._real_names.get(name, name), parsed, raw, _sendable(name), repair)


def _sendable(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "unnamed"


def _by_sendable_name(names: Sequence[str]) -> dict[str, str]:
    """MCP allows names, such as `orders.get`, that the providers refuse."""
    real: dict[str, str] = {}
    for number, name in enumerate(names):
        sendable = _sendable(name)
        taken = sendable in real or (sendable != name and sendable in names)
        real[f"{sendable[:58]}_{number}" if taken else sendable] = name
    return real


def _read_arguments(arguments: object) -> tuple[Json | None, str | None]:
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
    """The visible text, and the reasoning that a server with no parser for it left inside."""
    head, closed, tail = content.partition("</think>")
    if closed and "<think>" not in head:  # the chat template opened the tag
        content = f"<think>{head}</think>{tail}"
    thoughts = [match[2].strip() for match in _THINKING.finditer(content)]
    return _THINKING.sub("", content).strip(), "\n".join(thoughts)


def without_none(values: Json) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def inclusive_tokens(usage: object, prompt_key: str, output_key: str) -> Tokens | None:
    """OpenAI's counts, where the prompt's includes what was cached."""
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
