"""Declare each option of a run, with its default and its flag.

The keywords of `stategrade.run` and the flags of `stategrade run` are both derived from `RunOptions`.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from stategrade.core.errors import BadInput

if TYPE_CHECKING:  # `--help` imports this module, and must stay quick.
    from stategrade.core.prices import PriceTable
    from stategrade.runner.interventions.safeguard import Safeguard

DEFAULT_K = 20  # attempts at each task
DEFAULT_JOBS = 8
DEFAULT_JOBS_FOR_PROVIDER = 32  # Hosted providers only: a user's own server may not report that it is overloaded.
JOBS_PER_WORKER = 8
MAX_LABEL_LENGTH = 200
APPROVE_BY_PERSON = "approve:person"
SAFEGUARD_SETTINGS_PREFIX = "safeguard."  # of the settings for a safeguard's model


@dataclass(frozen=True, slots=True)
class Flag:
    """This class says how the command line takes an option."""

    name: str
    metavar: str | None  # None for a switch
    help: str
    value_type: object = None  # needed only if it is not the option's own type


def _flag(name: str, metavar: str | None, text: str, value_type: object = None) -> dict[str, Flag]:
    return {"flag": Flag(name, metavar, text, value_type)}


def _repeated_flag(name: str, metavar: str, text: str) -> dict[str, Flag]:
    return _flag(name, metavar, f"{text} May be repeated.", list[str] | None)


@dataclass(frozen=True, slots=True)
class _PriceFile:
    """This is a file of prices that has been read. A worker on another machine could not read it again."""

    path: str
    table: "PriceTable"

    def __fspath__(self) -> str:
        return self.path


@dataclass(frozen=True, slots=True, kw_only=True)
class RunOptions:
    """These are the options of one run, in the order of `--help`. A single value in place of a list becomes a list."""

    k: int = field(default=DEFAULT_K, metadata=_flag("-k", "N", "Attempts at each task."))
    tasks: str | Sequence[str] = field(
        default=(), metadata=_repeated_flag("--task", "GLOB", "Only the tasks whose ids match.")
    )
    sample: int | None = field(
        default=None,
        metadata=_flag("--sample", "N", "Only N tasks, spread over the domains. They are the same in every run."),
    )
    failed_in: str | os.PathLike[str] | None = field(
        default=None,
        metadata=_flag(
            "--failed-in", "RUN", "Only the tasks that failed in that run, to try a fix. It meets no gate.", Path | None
        ),
    )
    label: str | None = field(
        default=None, metadata=_flag("--label", "NAME", "The agent's name in every report. Default: --agent.")
    )
    drafts: bool = field(default=False, metadata=_flag("--drafts", None, "Include the tasks that are still drafts."))
    user: str | None = field(
        default=None,
        metadata=_flag("--user", "USER", "A model, or `scripted`. Default: the agent's model, else scripted."),
    )
    persona: str | None = field(
        default=None,
        metadata=_flag("--persona", "NAME", "Make the user difficult: terse, vague, mistaken, wavering or pushy."),
    )
    judge: str | None = field(
        default=None, metadata=_flag("--judge", "MODEL", "The model that answers rubrics. Default: the user's.")
    )
    state_only: bool = field(
        default=False, metadata=_flag("--state-only", None, "Grade the records alone, and leave rubrics out.")
    )
    base_url: str | None = field(
        default=None, metadata=_flag("--base-url", "URL", "Point openai/ models at a compatible server.")
    )
    settings: Mapping[str, object] | None = field(
        default=None, metadata=_repeated_flag("--set", "ROLE.KEY=VALUE", "A role's setting, as in judge.temperature=0.")
    )
    seed: int = field(default=0, metadata=_flag("--seed", "N", "Seeds the scripted agents and user, and the persona."))
    jobs: int | None = field(
        default=None,
        metadata=_flag(
            "-j",
            "N",
            f"The most attempts at once. Default: {DEFAULT_JOBS} a process, "
            f"and {DEFAULT_JOBS_FOR_PROVIDER} for a hosted model.",
        ),
    )
    workers: int | None = field(
        default=None,
        metadata=_flag("--workers", "N", "Processes that make attempts. Default: one, or every core if that helps."),
    )
    max_cost: float | None = field(
        default=None, metadata=_flag("--max-cost", "USD", "Stop before the cost of all roles exceeds this.")
    )
    prices: str | os.PathLike[str] | None = field(
        default=None,
        metadata=_flag("--prices", "FILE", "Your own model prices, which override the list prices.", Path | None),
    )
    faults: str | Sequence[str] = field(
        default=(),
        metadata=_repeated_flag(
            "--fault", "KIND:RATE", "Fail a share of tool calls: transient, lost-reply, slow or empty, as in empty:0.2."
        ),
    )
    resume: bool = field(
        default=False,
        metadata=_flag(
            "--resume",
            None,
            "Add to --out although stategrade cannot tell that the agent is unchanged, as with a web service.",
        ),
    )
    safeguards: "str | type[Safeguard] | Sequence[str | type[Safeguard]]" = field(
        default=(),
        metadata=_repeated_flag(
            "--safeguard",
            "NAME",
            "verify, retry, narrow (or narrow:PROVIDER/MODEL), approve (by a rule; or approve:person, "
            "approve:PROVIDER/MODEL, approve:python:MODULE:FUNCTION), or your own as python:MODULE:NAME.",
        ),
    )
    stop_at_first_failure: bool = field(
        default=False,
        metadata=_flag("--stop-at-first-failure", None, 'Make no more attempts at a task once it is not "always".'),
    )
    ray: str | None = field(
        default=None, metadata=_flag("--ray", "ADDRESS", "Make the attempts on a running Ray cluster.")
    )

    @property
    def given_settings(self) -> Mapping[str, object]:
        return self.settings or {}

    @property
    def given_safeguards(self) -> "Sequence[str | type[Safeguard]]":
        return cast("Sequence[str | type[Safeguard]]", self.safeguards)

    @property
    def price_table(self) -> "PriceTable":
        return self.prices.table if isinstance(self.prices, _PriceFile) else {}

    @property
    def asks_a_person(self) -> bool:
        return APPROVE_BY_PERSON in self.given_safeguards

    @property
    def wants_workers(self) -> bool:
        """Return whether the user asked for worker processes or a cluster."""
        return self.ray is not None or (self.workers or 1) > 1

    def without_settings(self, prefix: str) -> "RunOptions":
        """Return these options without the settings whose names start with `prefix`."""
        kept = {name: value for name, value in self.given_settings.items() if not name.startswith(prefix)}
        return replace(self, settings=kept)

    def __post_init__(self) -> None:
        for name in ("tasks", "faults", "safeguards"):
            if isinstance(value := getattr(self, name), str | type):
                object.__setattr__(self, name, [value])
        if self.prices is not None and not isinstance(self.prices, _PriceFile):
            from stategrade.models.prices import load_price_table

            object.__setattr__(self, "prices", _PriceFile(os.fspath(self.prices), load_price_table(self.prices)))
        if self.label is not None and not (
            self.label.strip() and self.label.isprintable() and len(self.label) <= MAX_LABEL_LENGTH
        ):
            raise BadInput(f"--label must be one line of 1 to {MAX_LABEL_LENGTH} characters, not {self.label!r:.60}")
        if self.k < 1:
            raise BadInput(f"-k must be 1 or more, not {self.k}")
        if self.jobs is not None and self.jobs < 1:
            raise BadInput(f"-j must be 1 or more, not {self.jobs}")
        if self.workers is not None and self.workers < 1:
            raise BadInput(f"--workers must be 1 or more, not {self.workers}")
        if self.max_cost is not None and not self.max_cost > 0:
            raise BadInput(f"--max-cost must be more than 0, not {self.max_cost:g}")


def parse_set_flags(pairs: Iterable[str] | None) -> dict[str, str]:
    """Convert the values of `--set` to a dictionary."""
    settings = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise BadInput(f"--set takes ROLE.KEY=VALUE, as in agent.temperature=0, not {pair!r}")
        settings[name] = value
    return settings
