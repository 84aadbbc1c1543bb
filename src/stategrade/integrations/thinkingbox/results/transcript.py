"""Format one result in the sections that `tb pp` shows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from stategrade.core.formatting import escape_controls
from stategrade.integrations.thinkingbox.messages import MessageT, TestResult, Text, ToolResponse, list_calls
from stategrade.integrations.thinkingbox.results.result import Result

_ITALIC, _RED, _YELLOW, _CYAN, _GREEN, _WHITE = 3, 31, 33, 36, 92, 97  # ANSI codes
_ROLES = {"user": _CYAN, "assistant": _GREEN}


@dataclass(frozen=True, slots=True)
class _Section:
    title: str
    colour: int
    body: str


def format_transcript(result: Result, *, coloured: bool) -> str:
    """Format a result as text. The only escape sequences in it are the colours of the titles."""

    def format_section(section: _Section) -> str:
        title = f"[{escape_controls(section.title)}]"
        title = f"\x1b[{section.colour}m{title}\x1b[0m" if coloured else title
        return f"{title}\n{escape_controls(section.body)}".rstrip("\n") + "\n\n"

    return "".join(map(format_section, _build_sections(result)))


def _build_sections(result: Result) -> Iterator[_Section]:
    yield _Section("info", _ITALIC, dump_yaml({"uid": result.uid, "result": _summarise(result)}))
    for message in result.messages:
        yield from _split_message(message)
    if result.test_context:
        yield _Section("test_context", _ITALIC, dump_yaml(result.test_context))
    if test := result.test_result:
        yield _Section("test::result", _GREEN if test.result else _RED, "\n".join(_format_verdict(test)))


def _summarise(result: Result) -> str:
    if result.is_system_error:
        return "Decode Error"
    if (test := result.test_result) is None:
        return ""
    return "Test Error" if test.is_system_error else f"{test.result} ({test.reward:.2f})"


def _split_message(message: MessageT) -> Iterator[_Section]:
    if isinstance(message, Text):
        colour = _WHITE if message.tag == "think" else _ROLES.get(message.role, _WHITE)
        yield _Section(f"{message.role}::{message.tag}", colour, message.content)
    elif isinstance(message, ToolResponse):
        yield _Section(f"{message.name}::result", _WHITE, message.content)
        if (direct := message.metadata.get("direct_response")) is not None:
            yield _Section(f"{message.name}::direct", _GREEN, str(direct))
    for call in list_calls(message):
        if error := call.metadata.get("error"):
            yield _Section("assistant::call", _RED, str(error))
        else:
            arguments = (f"{name}={json.dumps(value, default=str)}" for name, value in call.arguments.items())
            yield _Section("assistant::call", _YELLOW, f"{call.name}({', '.join(arguments)})")


def _format_verdict(test: TestResult) -> Iterator[str]:
    yield f"Result: {test.result} (error in test!)" if test.is_system_error else f"Result: {test.result}"
    if test.prints:
        yield from ("Prints:", test.prints)
    judged = test.metadata.get("judge_motivation")
    if isinstance(judged, list) and (answers := [answer for answer in judged if isinstance(answer, dict)]):
        yield "Judge motivation:"
        for answer in answers:
            word = "Yes" if answer.get("answer") else "No"
            yield f"- {word}: {answer.get('question', '')} :: {answer.get('motivation', '')}"
    if not test.result:
        yield from (test.tb, f"Line content ({test.lineno}):", test.line_content)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def dump_yaml(value: Any) -> str:
    """Return YAML without anchors, and with the keys in their given order."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False)
