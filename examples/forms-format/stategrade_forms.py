"""Load a folder with a forms.toml as a suite. Each form is a task, whose user can only read the form aloud."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stategrade import BadInput, Suite, Task
from stategrade.plugins import (
    AttemptState,
    Call,
    FormatOption,
    FormatPlugin,
    LoadRequest,
    Transcript,
    User,
    UserSetup,
    UserTurn,
    build_suite,
)

FILE = "forms.toml"


class FormReader:
    """This user answers every message by reading out the form, and leaves when it runs out of patience."""

    def __init__(self, fields: Mapping[str, str], patience: int) -> None:
        self._text = "My form says: " + ", ".join(f"{name} {value}" for name, value in fields.items())
        self._patience = patience

    async def answer(self, state: AttemptState) -> UserTurn:
        self._patience -= 1
        return UserTurn(self._text if self._patience >= 0 else "")  # empty text means that the user leaves

    async def would_leave(self, state: AttemptState) -> bool:
        return self._patience <= 0

    def conclude(self, state: AttemptState) -> None:
        pass


class FormsFormat(FormatPlugin):
    title = f"a folder with a {FILE}"
    options = (FormatOption("patience", default="1"),)

    def find_root(self, path: Path) -> Path | None:
        return path if (path / FILE).is_file() else None

    def load(self, request: LoadRequest) -> Suite:
        if not request.options["patience"].isdecimal():
            raise BadInput(f"the option patience must be a whole number, not {request.options['patience']!r}")
        file = request.path / FILE
        try:
            forms = tomllib.loads(file.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise BadInput(f"{file}: {error}") from None
        tasks = {name: convert_form(form, f"{file}: {name}") for name, form in forms.items()}
        settings = {"database": "schema.sql", "tools": "tools.py"}
        return build_suite(request, file, settings, tasks, describe=count_extra_calls)

    def make_user(self, suite: Suite, setup: UserSetup) -> User:
        return FormReader(setup.task.user.knows, int(suite.format_options["patience"]))


def convert_form(form: Any, place: str) -> dict[str, Any]:
    """Return a form with the keys of a task file. Its fields are the arguments of the one call that is needed."""
    match form:
        case {"request": request, "tool": str(tool), "fields": fields}:
            return {"request": request, "user": {"knows": fields}, "solution": [{tool: fields}]}
    raise BadInput(f"{place}: a form needs request, tool and fields")


def count_extra_calls(task: Task, transcript: Transcript) -> dict[str, str]:
    calls = sum(isinstance(event, Call) for event in transcript.events)
    return {"extra calls": str(max(calls - 1, 0))}


FORMAT = FormsFormat()
