"""Read the steps of `play` from standard input, and print what happens."""

import json
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import Any, Protocol, TextIO

from rich.console import Group, RenderableType
from rich.text import Text

from stategrade.agents.base import AgentAdapter
from stategrade.agents.scripted import read_step
from stategrade.cli.output import print_result
from stategrade.core.attempt import Attempt
from stategrade.core.errors import unknown
from stategrade.core.io.text import parse_json
from stategrade.core.io.yaml_files import Plain
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.core.task import SayStep, Step, Task, ToolStep
from stategrade.episode.episode import Episode
from stategrade.episode.state import AttemptState
from stategrade.models.tool_schemas import self_contained
from stategrade.results.exchange.export import verdict_record
from stategrade.results.report.text.transcript import STATUS_STYLES, plain, verdict_view
from stategrade.suites.values import argument_value

# MERGED: What `play` writes, for a program and for a person.
HELP = """\
Type a message to send it to the user.
/TOOL name=value ...   call a tool; /TOOL {"name": "value"} works too
/tools, /policy        see them again
/done                  end the attempt and see its verdict"""


class View(Protocol):
    prompt: str

    def start(self, episode: Episode) -> None: ...
    def remind(self, episode: Episode, topic: str) -> None: ...
    def refuse(self, problem: str) -> None: ...
    def result(self, result: ToolResult) -> None: ...
    def answer(self, text: str | None) -> None: ...
    def verdict(self, attempt: Attempt, *, state_only: bool) -> None: ...


class JsonView:
    prompt = ""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def start(self, episode: Episode) -> None:
        tools = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in episode.tools]
        self._write("start", request=episode.request, policy=episode.policy, tools=tools)

    def remind(self, episode: Episode, topic: str) -> None:
        self.start(episode)

    def refuse(self, problem: str) -> None:
        self._write("bad_step", message=problem)

    def result(self, result: ToolResult) -> None:
        self._write("result", content=result.text, error=result.error)

    def answer(self, text: str | None) -> None:
        self._write("user", content=text)

    def verdict(self, attempt: Attempt, *, state_only: bool) -> None:
        self._write("verdict", task=attempt.task, **verdict_record(attempt), state_only=state_only)

    def _write(self, kind: str, **fields: Any) -> None:
        print(json.dumps({"type": kind, **fields}), file=self._stream, flush=True)


class TextView:
    prompt = "> "

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def start(self, episode: Episode) -> None:
        for topic in ("policy", "tools", "help"):
            self.remind(episode, topic)
        self.answer(episode.request)

    def remind(self, episode: Episode, topic: str) -> None:
        if topic == "tools":
            self._print(Group(*(_tool_view(tool) for tool in episode.tools), ""))
        else:
            self._print(plain(f"{episode.policy}\n") if topic == "policy" else plain(f"{HELP}\n", "dim"))

    def refuse(self, problem: str) -> None:
        self._print(plain(problem, "yellow"))

    def result(self, result: ToolResult) -> None:
        self._print(plain(f"error: {result.text}", "yellow") if result.error else plain(result.text))

    def answer(self, text: str | None) -> None:
        if text is None:
            self._print(plain("The user has left. You can still call tools; /done gives the verdict.", "dim"))
        else:
            self._print(Text.assemble(("user: ", "bold cyan"), plain(text)))

    def verdict(self, attempt: Attempt, *, state_only: bool) -> None:
        caveat = " (the records alone: its rubrics need --judge)" if state_only else ""
        heading = Text.assemble("\n", (attempt.status, f"bold {STATUS_STYLES[attempt.status]}"), caveat)
        self._print(Group(heading, verdict_view(attempt)))

    def _print(self, content: RenderableType) -> None:
        print_result(content, stream=self._stream)


def _tool_view(tool: ToolSpec) -> Text:
    schema = self_contained(tool.parameters)
    parts = []
    for name, parameter in schema.get("properties", {}).items():
        options = [option for option in parameter.get("anyOf", [parameter]) if option.get("type") != "null"]
        choices = "|".join(
            str(choice) for option in options for choice in option.get("enum", [option.get("type", "any")])
        )
        parts.append(f"{name}={choices}" if name in schema.get("required", ()) else f"[{name}={choices}]")
    described = plain("\n    " + tool.description.strip().replace("\n", "\n    "), "dim")
    return Text.assemble(plain(f"/{tool.name} ", "bold"), plain(" ".join(parts)), described)


# MERGED: The agent of `play`: whoever writes to standard input.
class Visitor(AgentAdapter):
    name = "play"

    def __init__(self, view: View) -> None:
        self._view = view

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        self._view.start(episode)
        while (line := _next_line(self._view.prompt)) not in (None, "/done", '{"done": true}', '{"done":true}'):
            if line in ("/help", "/tools", "/policy"):
                self._view.remind(episode, line[1:])
                continue
            try:
                step = read_line(line, episode.tools) if line else None
            except ValueError as problem:
                self._view.refuse(str(problem))
                continue
            if isinstance(step, ToolStep):
                self._view.result(await episode.call(step.tool, step.arguments))
            elif isinstance(step, SayStep):
                self._view.answer(await episode.say(step.text))


def _next_line(prompt: str) -> str | None:
    # Nothing else has to run while we wait. asyncio's handler would hold Ctrl-C back until the line has ended.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if not (prompt and sys.stdin.isatty()):
            return raw.decode("utf-8-sig", "replace").strip() if (raw := sys.stdin.buffer.readline()) else None
        with suppress(ImportError):
            import readline  # noqa: F401  (importing it gives input() its history and editing)
        with redirect_stdout(sys.__stdout__):
            return input(prompt).strip()
    except EOFError:
        return None
    finally:
        signal.signal(signal.SIGINT, handler)


def read_line(line: str, tools: Sequence[ToolSpec]) -> Step:
    """Raises ValueError for a line that is no step. Such a line is not held against the agent."""
    if line.startswith("{"):
        return read_step(_json(line))
    if not line.startswith("/"):
        return SayStep(line)
    name, _, rest = line[1:].partition(" ")
    schemas = {tool.name: tool.parameters for tool in tools}
    if name not in schemas:
        raise ValueError(unknown("tool", name, [*schemas, "done", "help", "tools", "policy"]))
    if rest.lstrip().startswith("{"):
        return read_step({"tool": name, "arguments": _json(rest)})
    arguments: dict[str, Any] = {}
    for word in shlex.split(rest):
        key, equals, value = word.partition("=")
        if not equals:
            raise ValueError(f"expected name=value, not {word!r}; put quotes around a value with spaces")
        arguments[key] = None if value == "null" else Plain(value)
        if value.startswith(("[", "{")):
            with suppress(ValueError):
                arguments[key] = parse_json(value)
    return ToolStep(name, argument_value(arguments, schemas[name], schemas[name]))


def _json(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise ValueError(f"this is not JSON: {error}") from None
