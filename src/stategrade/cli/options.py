"""Define the exit codes, and the arguments and flags that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stategrade.core.errors import BadInput
from stategrade.runner.options import DEFAULT_JOBS, DEFAULT_JOBS_FOR_PROVIDER, DEFAULT_K, RunOptions

if TYPE_CHECKING:
    from stategrade.core.protocols import Suite


NOT_MET = 1
BAD_INPUT = 2
SYSTEM_ERRORS = 3
INTERNAL_ERROR = 70
INTERRUPTED = 130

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
Prices = Annotated[Path | None, Option(metavar="FILE", help="Your own model prices, which override the list prices.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write one page that needs no network.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Write a summary for a pull request; - prints it.")]


_AGENTS = (
    "A model, as PROVIDER/MODEL (openai, anthropic, azure, openrouter, ollama) or hf:MODEL (in this process); "
    "your own, as python:MODULE:FUNCTION, command:COMMAND or a URL; "
    "or a scripted one: reference, idle, sloppy:P, replay:FILE."
)
_USERS = "A model, or `scripted`. Default: the agent's model, else scripted."
_JOBS = (
    f"The most attempts at once. Default: {DEFAULT_JOBS} a process, and {DEFAULT_JOBS_FOR_PROVIDER} for a hosted model."
)
_RESUME = "Add to --out although stategrade cannot tell that the agent is unchanged, as with a web service."
_WORKERS = "Processes that make attempts. Default: one, or every core if that helps."


@dataclass(frozen=True)
class LoadFlags:
    """Groups the flags that control how a suite is loaded."""

    now: Now = None
    server_python: ServerPython = None
    typesense: Typesense = None

    def load(self, suite: str) -> "Suite":
        from stategrade import api

        return api.load(suite, server_python=self.server_python, now=self.now, typesense=self.typesense)


@dataclass(frozen=True)
class RunFlags:
    """Groups the flags that `run` and `experiment` share."""

    agent: Annotated[str, Option("--agent", metavar="AGENT", help=_AGENTS)]
    k: Annotated[int, Option("-k", metavar="N", help="Attempts at each task.")] = DEFAULT_K
    task: TaskGlobs = None
    sample: Sample = None
    user: Annotated[str | None, Option("--user", metavar="USER", help=_USERS)] = None
    persona: Persona = None
    judge: Judge = None
    state_only: StateOnly = False
    base_url: BaseUrl = None
    settings: Settings = None
    seed: Seed = 0
    jobs: Annotated[int | None, Option("-j", metavar="N", help=_JOBS)] = None
    workers: Annotated[int | None, Option(metavar="N", help=_WORKERS)] = None
    max_cost: Annotated[float | None, Option(metavar="USD", help="Stop before the cost of all roles exceeds this.")] = (
        None
    )
    prices: Prices = None
    fault: Faults = None
    resume: Annotated[bool, Option("--resume", help=_RESUME)] = False

    def run_options(self, safeguards: list[str] | None) -> RunOptions:
        from stategrade.models.prices import load_price_table

        return RunOptions(
            k=self.k,
            tasks=self.task or (),
            sample=self.sample,
            user=self.user,
            persona=self.persona,
            judge=self.judge,
            state_only=self.state_only,
            base_url=self.base_url,
            settings=parse_set_flags(self.settings),
            seed=self.seed,
            jobs=self.jobs,
            workers=self.workers,
            max_cost=self.max_cost,
            prices=load_price_table(self.prices),
            faults=self.fault or (),
            resume=self.resume,
            safeguards=safeguards or (),
        )


def parse_set_flags(pairs: list[str] | None) -> dict[str, str]:
    """Convert the values of `--set` to a dictionary."""
    for pair in pairs or ():
        if "=" not in pair:
            raise BadInput(f"--set takes ROLE.KEY=VALUE, as in agent.temperature=0, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())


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

    wrapper.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in expanded}
    return wrapper
