"""The agent of `play`: whoever writes to standard input."""

import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

from stategrade.agents.player import Player
from stategrade.agents.replay import read_step
from stategrade.cli.play_views import View
from stategrade.core.errors import unknown
from stategrade.core.files import parse_json
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import SayStep, Step, Task, ToolStep
from stategrade.episode.episode import Episode
from stategrade.episode.journal import Journal
from stategrade.suites.document import Plain
from stategrade.suites.values import argument_value


class Visitor(Player):
    name = "play"

    def __init__(self, view: View) -> None:
        self._view = view

    async def play(self, task: Task, episode: Episode, journal: Journal) -> None:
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
