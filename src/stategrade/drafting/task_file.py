"""Write a draft as a task file, and find the drafts that an earlier run wrote."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.formatting import escape_controls
from stategrade.core.io.outputs import draft_beside, publish_new, report_write_errors
from stategrade.core.io.text import read_text
from stategrade.suites.task_yaml import WIDTH, dump_yaml

UNFINISHED_SUFFIX = ".yaml.todo"  # no suite reads such a file
_NAME = r"[a-z\d-]+-[0-9a-f]{9}"
_HEADER = re.compile(rf"^# Draft ({_NAME}),", re.MULTILINE)


def format_task(data: Mapping[str, Any]) -> str:
    """Return a task's YAML, with each change and each step on one line where it fits."""
    return "".join(_format_key(key, value) for key, value in data.items())


def format_header(name: str, place: str, notes: Sequence[str]) -> str:
    """Return the comment that says where a draft is from, and what to check."""
    lines = [f"# Draft {name}, from {_to_one_line(place)}", "# Check, and then remove `draft: true`:"]
    for note in notes:
        lines += textwrap.wrap(_to_one_line(note), WIDTH, initial_indent="# - ", subsequent_indent="#   ")
    return "\n".join(lines) + "\n"


def format_inline(value: Any) -> str:
    return dump_yaml(value, True, width=2**30).strip()


def write_new(path: Path, text: str) -> None:
    """Write a file that must not exist. Raise `BadInput` if that fails."""
    with report_write_errors(path), draft_beside(path) as draft:
        draft.write_bytes(text.encode(errors="backslashreplace"))
        publish_new(draft, path)


def find_drafted_names(folders: Iterable[Path]) -> set[str]:
    """Return the names of earlier drafts, also of those that were accepted, edited or renamed since."""
    names = set()
    for file in (file for folder in folders for file in [folder, *folder.rglob("*")]):
        if file.name.endswith((".yaml", ".yml", UNFINISHED_SUFFIX)) and file.is_file():
            names.update(re.findall(rf"^{_NAME}(?=\.)", file.name))
            with suppress(BadInput):
                names.update(_HEADER.findall(read_text(file)))
    return names


def _format_key(key: str, value: Any) -> str:
    if key in ("expect", "solution") and value:
        return f"{key}:\n" + "".join(_format_entry(key, entry) for entry in value)
    if key == "start":
        tables = (
            f"  {format_inline({name: []})[1:-4]}\n{''.join(_list_rows(rows))}" for name, rows in value.items() if rows
        )
        return f"start:\n{''.join(tables)}"
    return dump_yaml({key: value}, None if isinstance(value, list) or key == "limits" else False)


def _list_rows(rows: Iterable[Any]) -> Iterator[str]:
    return (f"    - {format_inline(row)}\n" for row in rows)


def _format_entry(key: str, entry: dict[str, Any]) -> str:
    line = format_inline(entry)
    if key == "solution" and len(entry) == 1:
        line = "" if "say" in entry else line[1:-1]
    if line and len(line) + 4 <= WIDTH and "\n" not in line:
        return f"  - {line}\n"
    return textwrap.indent(dump_yaml([entry], False if "say" in entry else None, WIDTH - 2), "  ")


def _to_one_line(text: str) -> str:
    return escape_controls(" ".join(text.split()))
