"""Flags that several commands take together, each declared once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from stategrade.cli import options
from stategrade.runner.options import DEFAULT_JOBS, DEFAULT_K, JOBS_WITH_A_PROVIDER, RunOptions

if TYPE_CHECKING:
    from stategrade.core.protocols import Suite

_AGENTS = (
    "A model, as PROVIDER/MODEL (openai, anthropic, azure, openrouter, ollama) or hf:MODEL (in this process); "
    "your own, as python:MODULE:FUNCTION, command:COMMAND or a URL; "
    "or a scripted one: reference, idle, sloppy:P, replay:FILE."
)
_USERS = "A model, or `scripted`. Default: the agent's model, else scripted."
_JOBS = f"The most attempts at once. Default: {DEFAULT_JOBS} a process, and {JOBS_WITH_A_PROVIDER} for a hosted model."
_RESUME = "Add to --out although stategrade cannot tell that the agent is unchanged, as with a web service."
_WORKERS = "Processes that make attempts. Default: one, or every core if that helps."


@dataclass(frozen=True)
class LoadFlags:
    now: options.Now = None
    server_python: options.ServerPython = None
    typesense: options.Typesense = None

    def load(self, suite: str) -> "Suite":
        from stategrade import api

        return api.load(suite, server_python=self.server_python, now=self.now, typesense=self.typesense)


@dataclass(frozen=True)
class RunFlags:
    agent: Annotated[str, Option("--agent", metavar="AGENT", help=_AGENTS)]
    k: Annotated[int, Option("-k", metavar="N", help="Attempts at each task.")] = DEFAULT_K
    task: options.TaskGlobs = None
    sample: options.Sample = None
    user: Annotated[str | None, Option("--user", metavar="USER", help=_USERS)] = None
    persona: options.Persona = None
    judge: options.Judge = None
    state_only: options.StateOnly = False
    base_url: options.BaseUrl = None
    settings: options.Settings = None
    seed: options.Seed = 0
    jobs: Annotated[int | None, Option("-j", metavar="N", help=_JOBS)] = None
    workers: Annotated[int | None, Option(metavar="N", help=_WORKERS)] = None
    max_cost: Annotated[float | None, Option(metavar="USD", help="Stop a run before all its roles cost more.")] = None
    prices: options.Prices = None
    fault: options.Faults = None
    resume: Annotated[bool, Option("--resume", help=_RESUME)] = False

    def run_options(self, safeguards: list[str] | None) -> RunOptions:
        from stategrade.price_file import price_table

        return RunOptions(
            k=self.k,
            tasks=self.task or (),
            sample=self.sample,
            user=self.user,
            persona=self.persona,
            judge=self.judge,
            state_only=self.state_only,
            base_url=self.base_url,
            settings=options.parsed_settings(self.settings),
            seed=self.seed,
            jobs=self.jobs,
            workers=self.workers,
            max_cost=self.max_cost,
            prices=price_table(self.prices),
            faults=self.fault or (),
            resume=self.resume,
            safeguards=safeguards or (),
        )


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads flags from a signature alone, so a parameter that is a dataclass is replaced by its fields."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: given.annotation for name, given in own.items() if is_dataclass(given.annotation)}
    spread = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, given in own.items()
        for parameter in (inspect.signature(groups[name]).parameters.values() if name in groups else [given])
    ]

    @wraps(command)
    def gathering(**values: Any) -> None:
        gathered = {name: group(*(values.pop(field.name) for field in fields(group))) for name, group in groups.items()}
        command(**values, **gathered)

    gathering.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return gathering
