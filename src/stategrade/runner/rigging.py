"""A run's faults and safeguards: reads the options, refuses what cannot work, and sets them up for each attempt."""

import inspect
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Protocol, runtime_checkable

from stategrade.agents.importing import imported
from stategrade.core.changes import Row
from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import digest
from stategrade.core.phrases import some
from stategrade.core.protocols import Sandbox, Suite
from stategrade.core.task import Task
from stategrade.episode.journal import Journal
from stategrade.episode.last_look import LastLook
from stategrade.episode.prompts import prompt_for
from stategrade.faults.injector import Injector
from stategrade.faults.kinds import FaultRates, amount, read_faults
from stategrade.faults.recorder import Recorder
from stategrade.models.model import Model
from stategrade.models.spec import CONNECTION_SETTINGS, ModelSpec
from stategrade.runner.options import OF_SAFEGUARDS, PERSON, RunOptions
from stategrade.runner.settings import settings_by_role
from stategrade.safeguards import approvers, narrow
from stategrade.safeguards.adviser import Adviser
from stategrade.safeguards.approve import Approve, Approver
from stategrade.safeguards.guarded import GuardedSandbox
from stategrade.safeguards.protocol import Safeguard
from stategrade.safeguards.rehearsal import Rehearsal
from stategrade.safeguards.retry import FIRST_WAIT, Retry
from stategrade.safeguards.verify import Verify

logger = logging.getLogger(__name__)

_FORMS = ("verify", "retry", "narrow", "approve", "python:MODULE:NAME")
# From the agent inwards. So nobody is asked about a call that is refused anyway, nor twice about one that is retried.
_ORDER = ("narrow", "python", "verify", "approve", "retry")
_READ_THE_RECORDS = ("lost-reply", "empty", "verify", "retry", "approve")


@runtime_checkable
class _SelfReporting(Protocol):
    """A sandbox whose records are known only as far as its servers report them."""

    async def start_rows(self) -> dict[str, list[Row]]: ...


@dataclass(frozen=True, slots=True)
class _Choice:
    kind: str
    name: str
    make: Callable[[Journal, int], Safeguard]
    definition: object = None  # what else decides how it behaves


@dataclass
class Rigging:
    suite: Suite
    faults: FaultRates
    choices: list[_Choice] = field(default_factory=list)
    model: str | None = None  # that a safeguard asks

    @property
    def conditions(self) -> dict[str, str]:
        stated = {"faults": str(self.faults), "safeguards": ", ".join(choice.name for choice in self.choices)}
        return {name: text for name, text in stated.items() if text}

    @property
    def identity(self) -> dict[str, str]:
        flags = {f"--{name.removesuffix('s')}": text for name, text in self.conditions.items()}
        return flags | {f"definition of {c.name}": digest(c.definition) for c in self.choices if c.definition}

    @asynccontextmanager
    async def around(
        self, sandbox: Sandbox, task: Task, seed: int, journal: Journal, *, scripted: bool
    ) -> AsyncIterator[GuardedSandbox]:
        await self._require_records(sandbox, task)
        provisions, backend = self.suite.provisions, Recorder(sandbox)
        injector = Injector(backend, self.faults, seed, provisions.ungraded_tables, journal)
        rehearsal = Rehearsal(task.id, backend, partial(self.suite.backend.sandbox, task), provisions.invariants)
        guarded = GuardedSandbox(backend, injector, None if provisions.one_sandbox_at_a_time else rehearsal, journal)
        try:
            toolset = self._toolset(task, sandbox) if self.choices else None
            for choice in reversed(self.choices):
                make = partial(choice.make, journal, seed)
                label = choice.name if choice.kind == "python" else choice.kind
                await guarded.add(label, make, request=task.request, policy=task.policy, toolset=toolset)
            journal.last_look = LastLook(guarded.review, reaches_the_agent=not scripted) if self.choices else None
            yield guarded
        finally:
            journal.interventions = guarded.interventions()
            await rehearsal.close()

    async def _require_records(self, sandbox: Sandbox, task: Task) -> None:
        kinds = [*self.faults.rates, *(choice.kind for choice in self.choices)]
        needy = next((kind for kind in kinds if kind in _READ_THE_RECORDS), None)
        if needy and isinstance(sandbox, _SelfReporting) and not await sandbox.start_rows():
            raise BadInput(f"{needy} has to see what a call changes, and the servers of {task.id} report no records")

    def _toolset(self, task: Task, sandbox: Sandbox) -> tuple[str, ...] | None:
        matching = {key: names for key, names in self.suite.provisions.toolsets.items() if _names(key, task)}
        known = [tool.name for tool in sandbox.tools]  # a server's are not known when the suite is loaded
        for key, names in matching.items():
            if stray := next((glob for glob in names if not any(fnmatchcase(name, glob) for name in known)), None):
                raise BadInput(f"{self.suite.name}: toolsets.{key}: {unknown('tool', stray, known)}")
        globs = [glob for names in matching.values() for glob in names]
        return tuple(name for name in known if any(fnmatchcase(name, glob) for glob in globs)) if matching else None


def rigging_for(suite: Suite, options: RunOptions, stack: AsyncExitStack) -> Rigging:
    rigging = Rigging(suite, read_faults(options.faults))
    for given in options.safeguards:
        choice = _read(given, rigging, options, stack)
        if any(c.name == choice.name or c.kind == choice.kind != "python" for c in rigging.choices):
            raise BadInput(f"--safeguard {choice.name}: this safeguard has been given already")
        rigging.choices.append(choice)
    rigging.choices.sort(key=lambda choice: _ORDER.index(choice.kind))
    if suite.provisions.hands_database:
        flag = f"--fault {options.faults[0]}" if options.faults else f"--safeguard {rigging.choices[0].name}"
        raise BadInput(
            f"{flag} works on an agent's tool calls, and {suite.name} has none: with neither `tools` nor `server`, "
            "it hands the agent its database"
        )
    return rigging


def _read(given: str | type[Safeguard], rigging: Rigging, options: RunOptions, stack: AsyncExitStack) -> _Choice:
    if not isinstance(given, str):
        name = f"python:{given.__module__}:{given.__qualname__}" if isinstance(given, type) else repr(given)
        return _own(name, given, given)
    (kind, _, argument), suite = given.partition(":"), rigging.suite
    has_invariants = suite.provisions.invariants is not None
    if suite.provisions.one_sandbox_at_a_time and (kind == "approve" or (kind == "verify" and has_invariants)):
        raise BadInput(
            f"--safeguard {given} tries calls on a second copy of the backend, and {suite.name} has only one for all "
            "its attempts"
        )
    if kind == "python":
        module, found = _import(given, argument, stack)
        return _own(given, found, module)
    if kind == "approve":
        return _approval(given, argument, rigging, options, stack)
    if kind == "retry":
        if (wait := amount(argument) if argument else FIRST_WAIT) is None:
            raise BadInput(f"--safeguard {given}: give the first wait in seconds, as in retry:0.5")
        name = kind if wait == FIRST_WAIT else f"retry:{wait:.15g}"
        return _Choice(kind, name, lambda *_: Retry(wait, suite.provisions.ungraded_tables))
    if given == "verify":
        return _Choice(kind, kind, lambda *_: Verify(has_invariants))
    if kind == "narrow" and argument:
        return _advised(given, narrow.PROMPT, narrow.Narrow, rigging, options, stack)
    if given == "narrow":
        toolsets = suite.provisions.toolsets
        if idle := [key for key in toolsets if not any(_names(key, task) for task in suite.tasks)]:
            logger.warning("%s: no task has a tag or id that matches these toolsets: %s", suite.name, some(idle))
        return _Choice(kind, kind, lambda *_: narrow.Narrow(), toolsets)
    raise BadInput(f"--safeguard {given}: {unknown('safeguard', given, _FORMS)}")


def _own(name: str, found: object, written_in: object) -> _Choice:
    if not (isinstance(found, type) and issubclass(found, Safeguard)):
        raise BadInput(f"--safeguard {name}: this is not a subclass of stategrade.Safeguard")
    _require_arguments(name, found, 0, "be made with no arguments")
    return _Choice("python", name, lambda *_: found(), _source(written_in))


def _approval(given: str, argument: str, rigging: Rigging, options: RunOptions, stack: AsyncExitStack) -> _Choice:
    def by(approver: Approver, definition: object = None) -> _Choice:
        return _Choice("approve", given if argument else "approve", lambda *_: Approve(approver), definition)

    if not argument:
        return by(approvers.built_in_rule)
    if given == PERSON:
        return by(approvers.person)
    if argument.startswith("python:"):
        module, rule = _import(given, argument.removeprefix("python:"), stack)
        _require_arguments(given, rule, 1, "be a function of one argument, the Preview")
        return by(approvers.OwnRule(rule), _source(module))
    if "/" not in argument:
        forms = ("person", "PROVIDER/MODEL", "python:MODULE:FUNCTION")
        raise BadInput(f"--safeguard {given}: {unknown('approver', argument, forms)}")
    return _advised(
        given, approvers.PROMPT, lambda adviser: Approve(approvers.ModelApprover(adviser)), rigging, options, stack
    )


def _advised(
    given: str,
    prompt: str,
    make: Callable[[Adviser], Safeguard],
    rigging: Rigging,
    options: RunOptions,
    stack: AsyncExitStack,
) -> _Choice:
    kind, _, name = given.partition(":")
    spec = _model_spec(name, options)
    model = Model(spec, "safeguard")
    stack.push_async_callback(model.close)
    if rigging.model is not None and (rigging.model != spec.name or spec.settings.prompt):
        raise BadInput(f"--safeguard {given}: two safeguards of one run share a model, and keep their own prompts")
    rigging.model = spec.name
    prompt = prompt_for("safeguard", spec.settings.prompt) if spec.settings.prompt else prompt
    return _Choice(
        kind,
        f"{kind}:{spec.name}",
        lambda journal, seed: make(Adviser(model, prompt, seed, journal.usage.append)),
        [prompt, spec.settings.model_dump(exclude_defaults=True, exclude={*CONNECTION_SETTINGS, "prompt"})],
    )


def _model_spec(name: str, options: RunOptions) -> ModelSpec:
    own = {key: value for key, value in options.settings.items() if key.startswith(OF_SAFEGUARDS)}
    settings = settings_by_role(own, ["safeguard"])["safeguard"]
    if options.base_url and name.startswith("openai/") and not settings.base_url:
        settings = settings.model_copy(update={"base_url": options.base_url})
    return ModelSpec.parse(name, settings)


def _import(given: str, target: str, stack: AsyncExitStack) -> tuple[object, Any]:
    if not all(target.rpartition(":")[::2]):
        raise BadInput(f"--safeguard {given}: name a module and something in it, as in python:my_guards:NAME")
    return stack.enter_context(imported(target))


def _require_arguments(name: str, function: Any, count: int, demand: str) -> None:
    try:
        with suppress(ValueError):  # some built-ins have no signature
            inspect.signature(function).bind(*[None] * count)
    except TypeError as error:
        raise BadInput(f"--safeguard {name}: it must {demand}: {error}") from None


def _source(definition: Any) -> str | None:
    try:
        return inspect.getsource(definition)
    except (OSError, TypeError, SyntaxError):  # typed at a prompt
        return None


def _names(key: str, task: Task) -> bool:
    return key in task.tags or key == task.id or fnmatchcase(task.id, key)
