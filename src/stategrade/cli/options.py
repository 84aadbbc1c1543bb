"""Define the exit codes, and the arguments and flags that several commands share."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stategrade.core.errors import BadInput
from stategrade.core.signatures import set_parameters
from stategrade.runner.options import RunOptions, parse_set_flags

if TYPE_CHECKING:
    from stategrade.core.protocols import Suite

Command = Callable[..., None]

NOT_MET = 1
BAD_INPUT = 2
SYSTEM_ERRORS = 3
INTERNAL_ERROR = 70
INTERRUPTED = 130

_RUN_OPTIONS = {field.name: field for field in fields(RunOptions)}


def _build_option(name: str) -> Any:
    """Return Typer's description of the flag that sets a field of `RunOptions`."""
    flag = _RUN_OPTIONS[name].metadata["flag"]
    return Option(flag.name, metavar=flag.metavar, help=flag.help)


SuiteName = Annotated[
    str,
    Argument(
        metavar="SUITE",
        help="A bundled world, a folder with a suite.yaml, a ThinkingBox dataset, τ²-bench as CHECKOUT:DOMAIN, "
        "or a plug-in's suite.",
    ),
]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run file.")]
TaskGlobs = Annotated[list[str] | None, _build_option("tasks")]
Sample = Annotated[int | None, _build_option("sample")]
Drafts = Annotated[bool, _build_option("drafts")]
SelectedTasks = Annotated[
    Path | None, Option("--tasks", metavar="FILE", help="Only the tasks that this list from `select` keeps.")
]
User = Annotated[str | None, Option("--user", metavar="USER", help="A model, or `scripted` (the default).")]
Persona = Annotated[str | None, _build_option("persona")]
Judge = Annotated[str | None, _build_option("judge")]
Seed = Annotated[int, _build_option("seed")]
BaseUrl = Annotated[str | None, _build_option("base_url")]
StateOnly = Annotated[bool, _build_option("state_only")]
Settings = Annotated[list[str] | None, _build_option("settings")]
ServerPython = Annotated[
    str | None, Option(metavar="PATH", help="The interpreter for τ²-bench, or a ThinkingBox dataset's servers.")
]
Now = Annotated[str | None, Option(metavar="TIME", help="Hold the clock at another time than the suite's, or `real`.")]
Typesense = Annotated[
    str | None, Option(metavar="WHICH", help="A ThinkingBox dataset's search: auto (default), embedded or HOST:PORT.")
]
FormatOptions = Annotated[
    list[str] | None, Option("--option", metavar="NAME=VALUE", help="An option of the suite's format. May be repeated.")
]
Faults = Annotated[list[str] | None, _build_option("faults")]
Prices = Annotated[Path | None, _build_option("prices")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write one page that needs no network.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Write a summary for a pull request; - prints it.")]


_AGENTS = (
    "A model, as PROVIDER/MODEL (openai, anthropic, azure, gemini, bedrock, vertex, openrouter, ollama) "
    "or hf:MODEL (in this process); "
    "your own, as python:MODULE:FUNCTION, command:COMMAND or a URL; "
    "or a scripted one: reference, idle, sloppy:P, replay:FILE."
)
AgentName = Annotated[str, Option("--agent", metavar="AGENT", help=_AGENTS)]


@dataclass(frozen=True)
class LoadFlags:
    """Groups the flags that control how a suite is loaded."""

    now: Now = None
    server_python: ServerPython = None
    typesense: Typesense = None
    option: FormatOptions = None

    @property
    def format_options(self) -> dict[str, str]:
        return parse_format_options(self.option, server_python=self.server_python, typesense=self.typesense)

    def load(self, suite: str) -> "Suite":
        from stategrade import api

        return api.load(suite, now=self.now, **self.format_options)


def add_run_flags(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Return a decorator that turns a command's `run_options` parameter into a flag for each field of `RunOptions`."""
    flags = [_build_parameter(name) for name in _RUN_OPTIONS if name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**values: Any) -> None:
            given = {flag.name: value for flag in flags if (value := values.pop(flag.name)) is not None}
            given["settings"] = parse_set_flags(given.get("settings"))
            command(**values, run_options=RunOptions(**given))

        parameters = inspect.signature(command).parameters
        expanded = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for name, given in parameters.items()
            for parameter in (flags if name == "run_options" else [given])
        ]
        set_parameters(wrapper, expanded)
        return wrapper

    return decorate


def _build_parameter(name: str) -> inspect.Parameter:
    field = _RUN_OPTIONS[name]
    value_type = field.metadata["flag"].value_type
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if value_type else field.default,
        annotation=Annotated[value_type or field.type, _build_option(name)],
    )


def parse_format_options(pairs: list[str] | None, **flags: str | None) -> dict[str, str]:
    """Merge the values of `--option` with those of the options that have flags of their own."""
    from stategrade.suites.formats import check_option_names

    given = {name: value for name, value in flags.items() if value is not None}
    for pair in pairs or ():
        name, _, value = pair.partition("=")
        if not (name and value):
            raise BadInput(f"--option takes NAME=VALUE, not {pair!r}")
        if given.setdefault(name.replace("-", "_"), value) != value:
            raise BadInput(f"the option {name} is given twice, with different values")
    check_option_names(given)
    return given


def expand_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that each dataclass parameter becomes one flag per field. Typer reads only the signature."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: given.annotation for name, given in parameters.items() if is_dataclass(given.annotation)
    }
    expanded = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, given in parameters.items()
        for parameter in (inspect.signature(groups[name]).parameters.values() if name in groups else [given])
    ]

    @wraps(command)
    def wrapper(**values: Any) -> None:
        grouped = {name: group(*(values.pop(field.name) for field in fields(group))) for name, group in groups.items()}
        command(**values, **grouped)

    set_parameters(wrapper, expanded)
    return wrapper
