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
from stategrade.agents.scripted import parse_step
from stategrade.cli.output import print_result
from stategrade.core.attempt import Attempt
from stategrade.core.errors import describe_unknown
from stategrade.core.io.text import parse_json
from stategrade.core.io.yaml_files import Unquoted
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.core.task import SayStep, Step, Task, ToolStep
from stategrade.episode.episode import Episode
from stategrade.episode.state import AttemptState
from stategrade.models.tools.schemas import inline_references
from stategrade.results.exchange.export import build_verdict_record
from stategrade.results.report.text.terminal import plain_text
from stategrade.results.report.text.transcript import STATUS_STYLES, render_verdict
from stategrade.suites.values import coerce_argument

_HELP = """\
Type a message to send it to the user.
/TOOL name=value ...   call a tool; /TOOL {"name": "value"} works too
/tools, /policy        see them again
/done                  end the attempt and see its verdict"""


class View(Protocol):
    """Prints what happens during `play`."""

    prompt: str

    def start(self, episode: Episode) -> None: ...
    def show_topic(self, episode: Episode, topic: str) -> None: ...
    def show_problem(self, problem: str) -> None: ...
    def show_result(self, result: ToolResult) -> None: ...
    def show_user_reply(self, text: str | None) -> None: ...
    def show_verdict(self, attempt: Attempt, *, state_only: bool) -> None: ...


class ConsoleAgent(AgentAdapter):
    """Acts as the agent in `play`, by reading its steps from standard input."""

    name = "play"

    def __init__(self, view: View) -> None:
        self._view = view

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        self._view.start(episode)
        while (line := _read_next_line(self._view.prompt)) not in (None, "/done", '{"done": true}', '{"done":true}'):
            if line in ("/help", "/tools", "/policy"):
                self._view.show_topic(episode, line[1:])
                continue
            try:
                step = parse_line(line, episode.tools) if line else None
            except ValueError as problem:
                self._view.show_problem(str(problem))
                continue
            if isinstance(step, ToolStep):
                self._view.show_result(await episode.call(step.tool, step.arguments))
            elif isinstance(step, SayStep):
                self._view.show_user_reply(await episode.say(step.text))


def _read_next_line(prompt: str) -> str | None:
    """Return the next line of input, or None at its end."""
    # Nothing else has to run while we wait. asyncio's handler would hold Ctrl-C back until the line has ended.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if not (prompt and sys.stdin.isatty()):
            raw = sys.stdin.buffer.readline()
            return raw.decode("utf-8-sig", "replace").strip() if raw else None
        with suppress(ImportError):
            import readline  # noqa: F401  (importing it gives input() its history and editing)
        with redirect_stdout(sys.__stdout__):
            return input(prompt).strip()
    except EOFError:
        return None
    finally:
        signal.signal(signal.SIGINT, handler)


def parse_line(line: str, tools: Sequence[ToolSpec]) -> Step:
    """Parse a line of input as a step. Raise `ValueError` for a bad line, which does not count against the agent."""
    if line.startswith("{"):
        return parse_step(_parse_json_step(line))
    if not line.startswith("/"):
        return SayStep(line)
    name, _, rest = line[1:].partition(" ")
    schemas = {tool.name: tool.parameters for tool in tools}
    if name not in schemas:
        raise ValueError(describe_unknown("tool", name, [*schemas, "done", "help", "tools", "policy"]))
    if rest.lstrip().startswith("{"):
        return parse_step({"tool": name, "arguments": _parse_json_step(rest)})
    arguments: dict[str, Any] = {}
    for word in shlex.split(rest):
        key, equals, value = word.partition("=")
        if not equals:
            raise ValueError(f"expected name=value, not {word!r}; put quotes around a value with spaces")
        arguments[key] = None if value == "null" else Unquoted(value)
        if value.startswith(("[", "{")):
            with suppress(ValueError):
                arguments[key] = parse_json(value)
    return ToolStep(name, coerce_argument(arguments, schemas[name], schemas[name]))


def _parse_json_step(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise ValueError(f"this is not JSON: {error}") from None


class JsonView:
    """Prints a line of JSON per event, for a program."""

    prompt = ""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def start(self, episode: Episode) -> None:
        tools = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in episode.tools]
        self._write("start", request=episode.request, policy=episode.policy, tools=tools)

    def show_topic(self, episode: Episode, topic: str) -> None:
        self.start(episode)

    def show_problem(self, problem: str) -> None:
        self._write("bad_step", message=problem)

    def show_result(self, result: ToolResult) -> None:
        self._write("result", content=result.text, error=result.error)

    def show_user_reply(self, text: str | None) -> None:
        self._write("user", content=text)

    def show_verdict(self, attempt: Attempt, *, state_only: bool) -> None:
        self._write("verdict", task=attempt.task, **build_verdict_record(attempt), state_only=state_only)

    def _write(self, kind: str, **fields: Any) -> None:
        print(json.dumps({"type": kind, **fields}), file=self._stream, flush=True)


class TextView:
    """Prints formatted text, for a person."""

    prompt = "> "

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def start(self, episode: Episode) -> None:
        for topic in ("policy", "tools", "help"):
            self.show_topic(episode, topic)
        self.show_user_reply(episode.request)

    def show_topic(self, episode: Episode, topic: str) -> None:
        if topic == "tools":
            self._print(Group(*(_render_tool(tool) for tool in episode.tools), ""))
        else:
            self._print(plain_text(f"{episode.policy}\n") if topic == "policy" else plain_text(f"{_HELP}\n", "dim"))

    def show_problem(self, problem: str) -> None:
        self._print(plain_text(problem, "yellow"))

    def show_result(self, result: ToolResult) -> None:
        self._print(plain_text(f"error: {result.text}", "yellow") if result.error else plain_text(result.text))

    def show_user_reply(self, text: str | None) -> None:
        if text is None:
            self._print(plain_text("The user has left. You can still call tools; /done gives the verdict.", "dim"))
        else:
            self._print(Text.assemble(("user: ", "bold cyan"), plain_text(text)))

    def show_verdict(self, attempt: Attempt, *, state_only: bool) -> None:
        caveat = " (the records alone: its rubrics need --judge)" if state_only else ""
        heading = Text.assemble("\n", (attempt.status, f"bold {STATUS_STYLES[attempt.status]}"), caveat)
        self._print(Group(heading, render_verdict(attempt)))

    def _print(self, content: RenderableType) -> None:
        print_result(content, stream=self._stream)


def _render_tool(tool: ToolSpec) -> Text:
    schema = inline_references(tool.parameters)
    parts = []
    for name, parameter in schema.get("properties", {}).items():
        options = [option for option in parameter.get("anyOf", [parameter]) if option.get("type") != "null"]
        choices = "|".join(
            str(choice) for option in options for choice in option.get("enum", [option.get("type", "any")])
        )
        parts.append(f"{name}={choices}" if name in schema.get("required", ()) else f"[{name}={choices}]")
    described = plain_text("\n    " + tool.description.strip().replace("\n", "\n    "), "dim")
    return Text.assemble(plain_text(f"/{tool.name} ", "bold"), plain_text(" ".join(parts)), described)
