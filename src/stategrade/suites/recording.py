"""Writes what was played as a task file."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from stategrade.core.errors import BadInput
from stategrade.core.events import Call, Event, Message
from stategrade.core.files import read_text
from stategrade.core.protocols import Suite
from stategrade.suites.backend import SuiteBackend
from stategrade.suites.document import Document, Plain, untyped
from stategrade.suites.yaml_slips import invites_a_slip

END_STATE_KEYS = ("expect", "solution", "either")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _plain(dumper: _Dumper, value: Plain) -> yaml.Node:
    tag = dumper.resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
    return dumper.represent_scalar(tag, str(value))


def _text(dumper: _Dumper, value: str) -> yaml.Node:
    if not {"\x85", "\u2028", "\u2029"}.isdisjoint(value):  # line breaks to YAML, which only an escape keeps
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, '"')
    looks_typed = untyped(Plain(value)) != value or invites_a_slip(value)
    return dumper.represent_scalar("tag:yaml.org,2002:str", value, "'" if looks_typed else None)


_Dumper.add_representer(Plain, _plain)
_Dumper.add_representer(str, _text)


def _yaml(data: dict[str, Any], flow: bool | None) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=120)


@dataclass(frozen=True)
class Recording:
    file: Path
    head: str  # all of the task but its end state
    is_draft: bool  # it had no end state, so the play has no verdict

    def save(self, events: Sequence[Event]) -> None:
        steps = list(_steps(events))
        text = self.head + (_yaml({"solution": steps}, False) if steps else "solution: []\n")
        partial = self.file.with_name(f".{self.file.name}.partial")
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            partial.write_text(text, encoding="utf-8")
            partial.replace(self.file)
        except OSError as error:
            print(text, file=sys.stderr)
            raise BadInput(f"{self.file}: cannot be written, so the task is printed above: {error.strerror}") from None


def begin_recording(suite: Suite, task: str, file: Path) -> Recording:
    """Refuses before anything is played. The only file that it writes to again is the task's own draft."""
    if not isinstance(suite.backend, SuiteBackend):
        raise BadInput(f"{suite.name}: --record writes task files, and only a suite with a suite.yaml has those")
    if file.suffix.lower() not in (".yaml", ".yml"):
        raise BadInput(f"{file}: the name of a task file ends in .yaml")
    written = suite.backend.rules[task].written
    is_draft = all(written.get(key) is None for key in END_STATE_KEYS)
    if not file.exists():
        kept = {key: value for key, value in written.items() if key not in (*END_STATE_KEYS, "id")}
        return Recording(
            file, "".join(_yaml({k: v}, False if isinstance(v, str) else None) for k, v in kept.items()), is_draft
        )
    if written.keys() & END_STATE_KEYS or Document(file).data != written or not _can_go_on(head := read_text(file)):
        raise BadInput(f"{file}: this file exists, and is not a draft of {task} to add a solution to; name a new one")
    return Recording(file, head.rstrip("\n") + "\n", is_draft)


def _can_go_on(text: str) -> bool:
    try:
        return yaml.compose(f"{text}\nsolution: []") is not None
    except yaml.YAMLError:
        return False


def _steps(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """A call that failed and changed nothing was a slip, and is left out."""
    for event in events:
        if isinstance(event, Message) and event.role == "agent":
            yield {"say": event.text}
        elif isinstance(event, Call) and not event.error:
            yield {event.tool: event.arguments}
        elif isinstance(event, Call) and event.changes:
            yield {event.tool: event.arguments, "fails": True}
