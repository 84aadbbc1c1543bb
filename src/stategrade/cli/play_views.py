"""What `play` writes, for a program and for a person."""

import json
from typing import Any, Protocol, TextIO

from rich.console import Group, RenderableType
from rich.text import Text

from stategrade.cli.output import print_result
from stategrade.core.attempt import Attempt
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.episode.episode import Episode
from stategrade.models.tool_schemas import self_contained
from stategrade.report.export import verdict_record
from stategrade.report.transcript import STATUS_STYLES, plain, verdict_view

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
