"""Parse `--fault` and `--safeguard`, and refuse combinations that cannot work."""

import inspect
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from stategrade.agents.external.importing import get_source, import_function
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.formatting import format_names
from stategrade.core.protocols import Suite
from stategrade.episode.judge import ModelAsker
from stategrade.episode.prompts import read_prompt
from stategrade.models.model import Model
from stategrade.models.spec import CONNECTION_SETTINGS, ModelSpec
from stategrade.runner.interventions.approval import (
    APPROVAL_PROMPT,
    Approve,
    Approver,
    FunctionApprover,
    ModelApprover,
    approve_by_rule,
    ask_person,
)
from stategrade.runner.interventions.builtin import DEFAULT_FIRST_WAIT, NARROW_PROMPT, Narrow, Retry, Verify
from stategrade.runner.interventions.faults import parse_amount, parse_faults
from stategrade.runner.interventions.safeguard import Safeguard
from stategrade.runner.interventions.setup import Interventions, SafeguardSpec, matches_task
from stategrade.runner.options import APPROVE_BY_PERSON, SAFEGUARD_SETTINGS_PREFIX, RunOptions
from stategrade.runner.settings import parse_settings

logger = logging.getLogger(__name__)

_FORMS = ("verify", "retry", "narrow", "approve", "python:MODULE:NAME")
# The order from the agent to the backend. It ensures that no approver is asked about a call that another safeguard
# refuses, or asked twice about a call that is retried.
_ORDER = ("narrow", "python", "verify", "approve", "retry")


def build_interventions(suite: Suite, options: RunOptions, stack: AsyncExitStack) -> Interventions:
    """Return the run's faults and safeguards. Their modules and model connections are closed with `stack`."""
    interventions = Interventions(suite, parse_faults(options.faults))
    for given in options.given_safeguards:
        safeguard = _parse_safeguard(given, interventions, options, stack)
        if any(
            other.name == safeguard.name or other.kind == safeguard.kind != "python"
            for other in interventions.safeguards
        ):
            raise BadInput(f"--safeguard {safeguard.name}: this safeguard has been given already")
        interventions.safeguards.append(safeguard)
    interventions.safeguards.sort(key=lambda safeguard: _ORDER.index(safeguard.kind))
    if suite.capabilities.gives_database_access:
        flag = f"--fault {options.faults[0]}" if options.faults else f"--safeguard {interventions.safeguards[0].name}"
        raise BadInput(
            f"{flag} works on an agent's tool calls, and {suite.name} has none: with neither `tools` nor `server`, "
            "it hands the agent its database"
        )
    return interventions


def _parse_safeguard(
    given: str | type[Safeguard], interventions: Interventions, options: RunOptions, stack: AsyncExitStack
) -> SafeguardSpec:
    if not isinstance(given, str):
        name = f"python:{given.__module__}:{given.__qualname__}" if isinstance(given, type) else repr(given)
        return _make_custom_spec(name, given, given)
    kind, _, argument = given.partition(":")
    suite = interventions.suite
    has_invariants = suite.capabilities.invariants is not None
    if suite.capabilities.one_sandbox_at_a_time and (kind == "approve" or (kind == "verify" and has_invariants)):
        raise BadInput(
            f"--safeguard {given} tries calls on a second copy of the backend, and {suite.name} has only one for all "
            "its attempts"
        )
    if kind == "python":
        module, found = _import(given, argument, stack)
        return _make_custom_spec(given, found, module)
    if kind == "approve":
        return _parse_approve(given, argument, interventions, options, stack)
    if kind == "retry":
        if (wait := parse_amount(argument) if argument else DEFAULT_FIRST_WAIT) is None:
            raise BadInput(f"--safeguard {given}: give the first wait in seconds, as in retry:0.5")
        name = kind if wait == DEFAULT_FIRST_WAIT else f"retry:{wait:.15g}"
        return SafeguardSpec(kind, name, lambda *_: Retry(wait, suite.capabilities.ungraded_tables))
    if given == "verify":
        return SafeguardSpec(kind, kind, lambda *_: Verify(has_invariants))
    if kind == "narrow" and argument:
        return _make_model_spec(given, NARROW_PROMPT, Narrow, interventions, options, stack)
    if given == "narrow":
        toolsets = suite.capabilities.toolsets
        if unused := [key for key in toolsets if not any(matches_task(key, task) for task in suite.tasks)]:
            logger.warning(
                "%s: no task has a tag or id that matches these toolsets: %s", suite.name, format_names(unused)
            )
        return SafeguardSpec(kind, kind, lambda *_: Narrow(), toolsets)
    raise BadInput(f"--safeguard {given}: {describe_unknown('safeguard', given, _FORMS)}")


def _make_custom_spec(name: str, found: object, defined_in: object) -> SafeguardSpec:
    """Describe a user's own subclass of `Safeguard`."""
    if not (isinstance(found, type) and issubclass(found, Safeguard)):
        raise BadInput(f"--safeguard {name}: this is not a subclass of stategrade.Safeguard")
    _require_arguments(name, found, 0, "be made with no arguments")
    return SafeguardSpec("python", name, lambda *_: found(), get_source(defined_in))


def _parse_approve(
    given: str, argument: str, interventions: Interventions, options: RunOptions, stack: AsyncExitStack
) -> SafeguardSpec:
    def make_spec(approver: Approver, definition: object = None) -> SafeguardSpec:
        return SafeguardSpec("approve", given if argument else "approve", lambda *_: Approve(approver), definition)

    if not argument:
        return make_spec(approve_by_rule)
    if given == APPROVE_BY_PERSON:
        return make_spec(ask_person)
    if argument.startswith("python:"):
        module, rule = _import(given, argument.removeprefix("python:"), stack)
        _require_arguments(given, rule, 1, "be a function of one argument, the Preview")
        return make_spec(FunctionApprover(rule), get_source(module))
    if "/" not in argument:
        forms = ("person", "PROVIDER/MODEL", "python:MODULE:FUNCTION")
        raise BadInput(f"--safeguard {given}: {describe_unknown('approver', argument, forms)}")
    return _make_model_spec(
        given,
        APPROVAL_PROMPT,
        lambda asker: Approve(ModelApprover(asker)),
        interventions,
        options,
        stack,
    )


def _make_model_spec(
    given: str,
    prompt: str,
    make: Callable[[ModelAsker], Safeguard],
    interventions: Interventions,
    options: RunOptions,
    stack: AsyncExitStack,
) -> SafeguardSpec:
    """Describe a safeguard that asks a model, such as `approve:PROVIDER/MODEL`."""
    kind, _, name = given.partition(":")
    spec = _parse_model(name, options)
    model = Model(spec, "safeguard")
    stack.push_async_callback(model.close)
    if interventions.model is not None and (interventions.model != spec.name or spec.settings.prompt):
        raise BadInput(
            f"--safeguard {given}: two safeguards in one run must use the same model, without safeguard.prompt"
        )
    interventions.model = spec.name
    prompt = read_prompt("safeguard", spec.settings.prompt) if spec.settings.prompt else prompt
    return SafeguardSpec(
        kind,
        f"{kind}:{spec.name}",
        lambda state, seed: make(ModelAsker(model, prompt, seed, state.usage.append)),
        [prompt, spec.settings.model_dump(exclude_defaults=True, exclude={*CONNECTION_SETTINGS, "prompt"})],
    )


def _parse_model(name: str, options: RunOptions) -> ModelSpec:
    own = {key: value for key, value in options.given_settings.items() if key.startswith(SAFEGUARD_SETTINGS_PREFIX)}
    settings = parse_settings(own, ["safeguard"])["safeguard"]
    if options.base_url and name.startswith("openai/") and not settings.base_url:
        settings = settings.model_copy(update={"base_url": options.base_url})
    return ModelSpec.parse(name, settings)


def _import(given: str, target: str, stack: AsyncExitStack) -> tuple[object, Any]:
    module, _, name = target.rpartition(":")
    if not module or not name:
        raise BadInput(f"--safeguard {given}: name a module and something in it, as in python:my_guards:NAME")
    return stack.enter_context(import_function(target))


def _require_arguments(name: str, function: Any, count: int, requirement: str) -> None:
    """Raise `BadInput` unless `function` can be called with `count` positional arguments."""
    try:
        with suppress(ValueError):  # Some built-ins have no signature.
            inspect.signature(function).bind(*[None] * count)
    except TypeError as error:
        raise BadInput(f"--safeguard {name}: it must {requirement}: {error}") from None
