"""Reads `--fault` and `--safeguard`, and refuses what cannot work."""

import inspect
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from stategrade.agents.external.importing import imported, source_of
from stategrade.core.errors import BadInput, unknown
from stategrade.core.phrases import some
from stategrade.core.protocols import Suite
from stategrade.episode.judge import Asker
from stategrade.episode.prompts import prompt_for
from stategrade.models.model import Model
from stategrade.models.spec import CONNECTION_SETTINGS, ModelSpec
from stategrade.runner.interventions import approval as approvers
from stategrade.runner.interventions import builtin as narrow
from stategrade.runner.interventions.approval import Approve, Approver
from stategrade.runner.interventions.builtin import FIRST_WAIT, Retry, Verify
from stategrade.runner.interventions.faults import amount, read_faults
from stategrade.runner.interventions.safeguard import Safeguard
from stategrade.runner.interventions.setup import Choice, Interventions, is_for
from stategrade.runner.options import OF_SAFEGUARDS, PERSON, RunOptions
from stategrade.runner.settings import settings_by_role

logger = logging.getLogger(__name__)

_FORMS = ("verify", "retry", "narrow", "approve", "python:MODULE:NAME")
# From the agent inwards. So nobody is asked about a call that is refused anyway, nor twice about one that is retried.
_ORDER = ("narrow", "python", "verify", "approve", "retry")


def rigging_for(suite: Suite, options: RunOptions, stack: AsyncExitStack) -> Interventions:
    interventions = Interventions(suite, read_faults(options.faults))
    for given in options.safeguards:
        choice = _read(given, interventions, options, stack)
        if any(c.name == choice.name or c.kind == choice.kind != "python" for c in interventions.choices):
            raise BadInput(f"--safeguard {choice.name}: this safeguard has been given already")
        interventions.choices.append(choice)
    interventions.choices.sort(key=lambda choice: _ORDER.index(choice.kind))
    if suite.capabilities.hands_database:
        flag = f"--fault {options.faults[0]}" if options.faults else f"--safeguard {interventions.choices[0].name}"
        raise BadInput(
            f"{flag} works on an agent's tool calls, and {suite.name} has none: with neither `tools` nor `server`, "
            "it hands the agent its database"
        )
    return interventions


def _read(
    given: str | type[Safeguard], interventions: Interventions, options: RunOptions, stack: AsyncExitStack
) -> Choice:
    if not isinstance(given, str):
        name = f"python:{given.__module__}:{given.__qualname__}" if isinstance(given, type) else repr(given)
        return _own(name, given, given)
    (kind, _, argument), suite = given.partition(":"), interventions.suite
    has_invariants = suite.capabilities.invariants is not None
    if suite.capabilities.one_sandbox_at_a_time and (kind == "approve" or (kind == "verify" and has_invariants)):
        raise BadInput(
            f"--safeguard {given} tries calls on a second copy of the backend, and {suite.name} has only one for all "
            "its attempts"
        )
    if kind == "python":
        module, found = _import(given, argument, stack)
        return _own(given, found, module)
    if kind == "approve":
        return _approval(given, argument, interventions, options, stack)
    if kind == "retry":
        if (wait := amount(argument) if argument else FIRST_WAIT) is None:
            raise BadInput(f"--safeguard {given}: give the first wait in seconds, as in retry:0.5")
        name = kind if wait == FIRST_WAIT else f"retry:{wait:.15g}"
        return Choice(kind, name, lambda *_: Retry(wait, suite.capabilities.ungraded_tables))
    if given == "verify":
        return Choice(kind, kind, lambda *_: Verify(has_invariants))
    if kind == "narrow" and argument:
        return _advised(given, narrow.PROMPT, narrow.Narrow, interventions, options, stack)
    if given == "narrow":
        toolsets = suite.capabilities.toolsets
        if idle := [key for key in toolsets if not any(is_for(key, task) for task in suite.tasks)]:
            logger.warning("%s: no task has a tag or id that matches these toolsets: %s", suite.name, some(idle))
        return Choice(kind, kind, lambda *_: narrow.Narrow(), toolsets)
    raise BadInput(f"--safeguard {given}: {unknown('safeguard', given, _FORMS)}")


def _own(name: str, found: object, written_in: object) -> Choice:
    if not (isinstance(found, type) and issubclass(found, Safeguard)):
        raise BadInput(f"--safeguard {name}: this is not a subclass of stategrade.Safeguard")
    _require_arguments(name, found, 0, "be made with no arguments")
    return Choice("python", name, lambda *_: found(), source_of(written_in))


def _approval(
    given: str, argument: str, interventions: Interventions, options: RunOptions, stack: AsyncExitStack
) -> Choice:
    def by(approver: Approver, definition: object = None) -> Choice:
        return Choice("approve", given if argument else "approve", lambda *_: Approve(approver), definition)

    if not argument:
        return by(approvers.built_in_rule)
    if given == PERSON:
        return by(approvers.person)
    if argument.startswith("python:"):
        module, rule = _import(given, argument.removeprefix("python:"), stack)
        _require_arguments(given, rule, 1, "be a function of one argument, the Preview")
        return by(approvers.OwnRule(rule), source_of(module))
    if "/" not in argument:
        forms = ("person", "PROVIDER/MODEL", "python:MODULE:FUNCTION")
        raise BadInput(f"--safeguard {given}: {unknown('approver', argument, forms)}")
    return _advised(
        given,
        approvers.PROMPT,
        lambda adviser: Approve(approvers.ModelApprover(adviser)),
        interventions,
        options,
        stack,
    )


def _advised(
    given: str,
    prompt: str,
    make: Callable[[Asker], Safeguard],
    interventions: Interventions,
    options: RunOptions,
    stack: AsyncExitStack,
) -> Choice:
    kind, _, name = given.partition(":")
    spec = _model_spec(name, options)
    model = Model(spec, "safeguard")
    stack.push_async_callback(model.close)
    if interventions.model is not None and (interventions.model != spec.name or spec.settings.prompt):
        raise BadInput(f"--safeguard {given}: two safeguards of one run share a model, and keep their own prompts")
    interventions.model = spec.name
    prompt = prompt_for("safeguard", spec.settings.prompt) if spec.settings.prompt else prompt
    return Choice(
        kind,
        f"{kind}:{spec.name}",
        lambda state, seed: make(Asker(model, prompt, seed, state.usage.append)),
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
