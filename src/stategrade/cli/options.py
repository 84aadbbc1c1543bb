"""The exit codes, and the arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stategrade.core.errors import BadInput

NOT_MET, BAD_INPUT, SYSTEM_ERRORS, INTERNAL_ERROR, INTERRUPTED = 1, 2, 3, 70, 130

SuiteName = Annotated[
    str, Argument(metavar="SUITE", help="A bundled world, a folder with a suite.yaml, or a ThinkingBox dataset.")
]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run file.")]
TaskGlobs = Annotated[
    list[str] | None, Option("--task", metavar="GLOB", help="Only the tasks whose ids match. May be repeated.")
]
Sample = Annotated[
    int | None, Option(metavar="N", help="Only N tasks, spread over the domains. They are the same in every run.")
]
SelectedTasks = Annotated[
    Path | None, Option("--tasks", metavar="FILE", help="Only the tasks that this list from `select` keeps.")
]
User = Annotated[str | None, Option("--user", metavar="USER", help="A model, or `scripted` (the default).")]
Persona = Annotated[
    str | None,
    Option(metavar="NAME", help="Make the user difficult: terse, vague, mistaken, wavering or pushy."),
]
Judge = Annotated[str | None, Option(metavar="MODEL", help="The model that answers rubrics. Default: the user's.")]
Seed = Annotated[int, Option(metavar="N", help="Seeds the scripted agents and user, and the persona.")]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="Point openai/ models at a compatible server.")]
StateOnly = Annotated[bool, Option("--state-only", help="Grade the records alone, and leave rubrics out.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="ROLE.KEY=VALUE", help="A role's setting, as in judge.temperature=0. May be repeated."),
]
ServerPython = Annotated[
    str | None, Option(metavar="PATH", help="The interpreter that can import a ThinkingBox dataset's servers.")
]
Now = Annotated[str | None, Option(metavar="TIME", help="Hold the clock at another time than the suite's, or `real`.")]
Typesense = Annotated[
    str | None, Option(metavar="WHICH", help="A ThinkingBox dataset's search: auto (default), embedded or HOST:PORT.")
]
Faults = Annotated[
    list[str] | None,
    Option(
        "--fault",
        metavar="KIND:RATE",
        help="Fail a share of tool calls: transient, lost-reply, slow or empty, as in empty:0.2. May be repeated.",
    ),
]
Prices = Annotated[Path | None, Option(metavar="FILE", help="Your own prices for models, over the list prices.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write one page that needs no network.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Write a summary for a pull request; - prints it.")]


def parsed_settings(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            raise BadInput(f"--set takes ROLE.KEY=VALUE, as in agent.temperature=0, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())
