"""Convert between a conversation and a model's tokens.

Sampled tokens are never rendered again, because templates drop earlier reasoning, and text does not always encode to
the ids that it came from. The template renders only what lies between two of the agent's turns.

Tool calls are read with the tokenizer's own parser, from the common `<tool_call>` tags, or from a compact
`name(key=value)` form for templates that have no tools.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from os.path import commonprefix
from typing import Any, Literal

from jinja2 import TemplateError

from stategrade.core.errors import BadInput
from stategrade.core.io.text import parse_json
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import HistoryMessage
from stategrade.models.conversation import split_thinking

_CALL_START = re.compile(r"\s*([\w.-]+)\((.*)", re.DOTALL)
_ARGUMENT = re.compile(r"\s*([^\s=,()]+)\s*=\s*")
_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)


Json = dict[str, Any]
Answer = str | Sequence[tuple[str, str]]  # what the user said, or each tool's name and result

_MARK = "stategrade7mark"
_QUESTION = {"role": "user", "content": "Hello."}
_DEFAULT_TEMPLATE = (
    "{% for message in messages %}{{ message.role + ':\n' + message.content + eos_token + '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\n' }}{% endif %}"
)


@dataclass(frozen=True, slots=True)
class WrittenCall:
    """This is a tool call as the model wrote it."""

    tool: str
    arguments: dict[str, Any] | str  # a string could not be parsed; the episode refuses it


@dataclass(frozen=True, slots=True)
class Turn:
    """A turn is one parsed reply of the model."""

    text: str = ""
    calls: list[WrittenCall] = field(default_factory=list)
    reasoning: str = ""


class ChatFormat:
    """This class wraps a Hugging Face tokenizer's chat template. `stop_ids` are further tokens that end a turn."""

    def __init__(self, tokenizer: Any, stop_ids: Collection[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._template = None if tokenizer.chat_template else _DEFAULT_TEMPLATE
        added = {text: token for text, token in tokenizer.get_added_vocab().items() if len(text.strip()) > 1}
        closing = self._render([_QUESTION, {"role": "assistant", "content": _MARK}]).rpartition(_MARK)[2]
        closers = [token for token in self._encode(closing) if token in added.values()]
        self.stop_ids = frozenset({*stop_ids, tokenizer.eos_token_id, *closers[:1]} - {None})
        if not self.stop_ids:
            raise BadInput(f"{tokenizer.name_or_path}: its tokenizer has no token that ends a turn")
        self._stop = re.compile("|".join(re.escape(self._decode([token])) for token in sorted(self.stop_ids)))
        self._control = re.compile("|".join([*map(re.escape, added), self._stop.pattern]))
        self._has_system = _MARK in self._try_render([{"role": "system", "content": _MARK}, _QUESTION])
        self.call_format = self._detect_call_format()

    def encode_prompt(
        self, system: str, tools: Sequence[ToolSpec], request: str, history: Sequence[HistoryMessage] = ()
    ) -> list[int]:
        """Return the tokens of the prompt for the agent's first turn."""
        system = "\n\n".join([system, *(earlier.text for earlier in history if earlier.role == "system")]).strip()
        if self.call_format == "compact" and tools:
            system, tools = f"{system}\n\n{_describe_tools(tools)}".strip(), ()
        messages = [*self._history_messages(history), {"role": "user", "content": self._escape(request)}]
        if system and self._has_system:
            messages.insert(0, {"role": "system", "content": system})
        else:
            messages[0]["content"] = f"{system}\n\n{messages[0]['content']}".strip()
        return self._encode(self._render(messages, tools, prompt=True))

    def encode_answer(self, sampled: Sequence[int], answer: Answer) -> list[int]:
        """Return the tokens from the end of a turn to the start of the model's next. Close a turn that was cut off."""
        turn, following = self._build_exchange(answer)
        tail = self._render([_QUESTION, turn, *following], prompt=True).partition(_MARK)[2]
        if (stop := self._stop.search(tail)) is not None:
            is_closed = bool(sampled) and self._decode(sampled[-1:]) == stop[0]
            tail = tail[stop.end() if is_closed else stop.start() :]
        return self._encode(tail)

    def parse_turn(self, prompt: Sequence[int], sampled: Sequence[int], tools: Sequence[ToolSpec]) -> Turn:
        """Parse the tokens that the model sampled after `prompt`."""
        if self.call_format == "template":
            with suppress(ValueError, TypeError, KeyError):
                return self._parse_with_template(prompt, sampled, tools)
        text = self._decode([token for token in sampled if token not in self.stop_ids])
        if self._decode(prompt[-3:]).rstrip().endswith("<think>"):  # the template opened it
            text = f"<think>{text}"
        text, reasoning = split_thinking(text)
        turn = (
            parse_compact(text, {tool.name for tool in tools}) if self.call_format == "compact" else parse_tagged(text)
        )
        return replace(turn, reasoning=reasoning)

    def encode_turn(self, turn: Turn) -> list[int]:
        """Return the tokens that the model would have to sample to take this turn."""
        message = self._to_message(turn)
        prompt = self._render([_QUESTION], prompt=True)
        whole = self._render([_QUESTION, message])
        text = whole[len(commonprefix([prompt, whole])) :]  # noqa: RUF071 (text, not paths)
        if self._stop.search(text) is None:  # in some templates the next speaker's name ends the turn
            following = self._build_exchange([(call.tool, "") for call in turn.calls] or "Thanks.")[1]
            stop = self._stop.search(self._render([_QUESTION, message, *following])[len(prompt) :])
            text += stop[0] if stop else self._tokenizer.eos_token
        stop = self._stop.search(text)
        return self._encode(text[: stop.end()] if stop else text)

    def _history_messages(self, history: Sequence[HistoryMessage]) -> Iterator[Json]:
        tools = {call_id: step.tool for earlier in history for call_id, step in earlier.calls}
        for role, run in groupby(history, lambda earlier: earlier.role):
            if role == "tool":
                yield from self._build_exchange([(tools.get(result.call_id, ""), result.text) for result in run])[1]
            elif role == "user":
                yield from ({"role": "user", "content": self._escape(earlier.text)} for earlier in run)
            elif role == "agent":
                for earlier in run:
                    calls = [WrittenCall(step.tool, step.arguments) for _, step in earlier.calls]
                    yield self._to_message(Turn(earlier.text, calls))

    def _build_exchange(self, answer: Answer) -> tuple[Json, list[Json]]:
        """Return a placeholder for the agent's turn, with a mark at its end, and the messages that answer it."""
        if isinstance(answer, str) or self.call_format == "compact":
            text = answer if isinstance(answer, str) else "\n".join(f"Result: {result}" for _, result in answer)
            return {"role": "assistant", "content": _MARK}, [{"role": "user", "content": self._escape(text)}]
        names = [self._escape(tool).replace(_MARK, "") for tool, _ in answer]
        calls = [WrittenCall(name, {}) for name in names[:-1]] + [WrittenCall(names[-1], {"key": _MARK})]
        results = [
            {"role": "tool", "name": name, "tool_call_id": _call_id(number), "content": self._escape(result)}
            for number, (name, (_, result)) in enumerate(zip(names, answer, strict=True))
        ]
        return self._to_message(Turn(calls=calls)), results

    def _to_message(self, turn: Turn) -> Json:
        if self.call_format == "compact" or not turn.calls:
            return {"role": "assistant", "content": format_compact(turn)}
        calls = [
            {"type": "function", "id": _call_id(number), "function": {"name": call.tool, "arguments": call.arguments}}
            for number, call in enumerate(turn.calls)
        ]
        return {"role": "assistant", "content": turn.text, "tool_calls": calls}

    def _parse_with_template(self, prompt: Sequence[int], sampled: Sequence[int], tools: Sequence[ToolSpec]) -> Turn:
        offered = [tool.for_openai() for tool in tools]
        message = self._tokenizer.parse_response(list(sampled), prefix=list(prompt), tools=offered)
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        return Turn(
            self._stop.sub("", message.get("content") or "").strip(),
            [WrittenCall(str(call["name"]), call.get("arguments") or {}) for call in calls],
            message.get("reasoning_content") or message.get("thinking") or "",
        )

    def _detect_call_format(self) -> Literal["tagged", "template", "compact"]:
        """Return the model's own format if its template shows tools and its calls can be parsed, or else "compact"."""
        call = {"type": "function", "id": _call_id(0), "function": {"name": "probe", "arguments": {"key": _MARK}}}
        result = {"role": "tool", "name": "probe", "tool_call_id": _call_id(0), "content": "result7"}
        tool = ToolSpec("probe", "description7", {"type": "object", "properties": {}})
        text = self._try_render([_QUESTION, {"role": "assistant", "content": "", "tool_calls": [call]}, result], [tool])
        if not all(part in text for part in (_MARK, "result7", "description7")):
            return "compact"
        if WrittenCall("probe", {"key": _MARK}) in parse_tagged(text[text.rfind("<tool_call>") :]).calls:
            return "tagged"
        return "template" if getattr(self._tokenizer, "response_template", None) else "compact"

    def _escape(self, text: str) -> str:
        """Break up any control token in a user's or a tool's text, so that it stays plain text."""
        return self._control.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)

    def _try_render(self, messages: list[Json], tools: Sequence[ToolSpec] = ()) -> str:
        try:
            return self._render(messages, tools)
        except BadInput:
            return ""

    def _render(self, messages: list[Json], tools: Sequence[ToolSpec] = (), *, prompt: bool = False) -> str:
        offered = [tool.for_openai() for tool in tools] or None
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tools=offered, chat_template=self._template, add_generation_prompt=prompt, tokenize=False
                )
            )
        except (TemplateError, TypeError) as error:
            raise BadInput(f"{self._tokenizer.name_or_path}: its chat template failed: {error}") from None

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False))

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False))


def _describe_tools(tools: Sequence[ToolSpec]) -> str:
    """Describe the tools for the system message, in the compact form."""
    lines = ["To call a tool, reply with a line such as name(key=value), with JSON values. The tools:"]
    for tool in tools:
        required = tool.parameters.get("required", ())
        arguments = ", ".join(
            f"{name}{'' if name in required else '?'}: {_describe_type(schema)}"
            for name, schema in tool.parameters.get("properties", {}).items()
        )
        definitions = f" $defs: {json.dumps(tool.parameters['$defs'])}" if "$defs" in tool.parameters else ""
        lines.append(f"{tool.name}({arguments}) {tool.description}{definitions}".strip())
    return "\n".join(lines)


def _describe_type(schema: object) -> str:
    if isinstance(schema, Mapping) and schema.keys() == {"type"} and isinstance(schema["type"], str):
        return schema["type"]
    return json.dumps(schema, ensure_ascii=False)


def format_compact(turn: Turn) -> str:
    """Format a turn with its calls in the compact form."""
    lines = [turn.text] if turn.text else []
    for call in turn.calls:
        assert isinstance(call.arguments, dict)
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
        lines.append(f"{call.tool}({', '.join(pairs)})")
    return "\n".join(lines)


def parse_compact(text: str, tools: Collection[str]) -> Turn:
    """Parse a turn in the compact form.

    A line is a call if it starts with a tool's name and a bracket, or if it is a complete call to an unknown name.
    """
    said, calls = [], []
    for line in text.split("\n"):
        opening = _CALL_START.match(line)
        arguments = _parse_compact_arguments(opening[2].rstrip()) if opening else None
        if opening and (opening[1] in tools or arguments is not None):
            calls.append(WrittenCall(opening[1], line.strip() if arguments is None else arguments))
        else:
            said.append(line)
    return Turn("\n".join(said).strip(), calls)


def _parse_compact_arguments(rest: str) -> dict[str, Any] | None:
    arguments: dict[str, Any] = {}
    while (rest := rest.strip()) != ")":
        if (name := _ARGUMENT.match(rest)) is None or name[1] in arguments:
            return None
        try:
            arguments[name[1]], end = json.JSONDecoder().raw_decode(rest, name.end())
        except (ValueError, RecursionError):
            return None
        rest = rest[end:].strip()
        if not rest.startswith((",", ")")):
            return None
        rest = rest.removeprefix(",")
    return arguments


def parse_tagged(text: str) -> Turn:
    """Parse a turn whose calls are in `<tool_call>` tags."""
    calls = []
    for written in _TAGGED.findall(text):
        try:
            call = parse_json(written)
            arguments = call.get("arguments", {})
            calls.append(WrittenCall(str(call["name"]), arguments if isinstance(arguments, dict) else str(arguments)))
        except (ValueError, KeyError, AttributeError):
            named = re.search(r'"name"\s*:\s*"([^"]*)"', written)
            calls.append(WrittenCall(named[1] if named else "", f"<tool_call>{written}"))
    return Turn(_TAGGED.sub("", text).strip(), calls)


def _call_id(number: int) -> str:
    return f"call{number:05}"  # nine letters and digits, as Mistral's template demands
