"""Build the agent, the simulated user and the judge of a run from its options."""

import json
import logging
import os
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stategrade.agents.base import AgentAdapter
from stategrade.agents.external.command import CommandAgent
from stategrade.agents.external.importing import find_agent_locations, import_function
from stategrade.agents.external.python import PythonAgent
from stategrade.agents.external.supervisor import ExternalAgentSettings
from stategrade.agents.model import ModelAgent
from stategrade.agents.scripted import IdleAgent, ReferenceAgent, ReplayAgent, SloppyAgent
from stategrade.core.attempt import ROLES, Role, SettingInForce
from stategrade.core.errors import BadInput, blame_plugin, describe_unknown
from stategrade.core.io.text import digest
from stategrade.core.plugin_values import validate_returned
from stategrade.core.protocols import Judge, Suite
from stategrade.core.settings import split_settings
from stategrade.core.task import Task
from stategrade.episode.episode import Agent, OpeningUser, User
from stategrade.episode.judge import ModelJudge
from stategrade.episode.prompts import read_prompt
from stategrade.episode.state import AttemptState
from stategrade.episode.users.setup import UserSetup
from stategrade.episode.users.tools import UserTools
from stategrade.models.model import Model
from stategrade.models.spec import CONNECTION_SETTINGS, ModelSpec, Settings, strip_credentials
from stategrade.runner.options import SAFEGUARD_SETTINGS_PREFIX, RunOptions
from stategrade.runner.settings import parse_settings
from stategrade.suites.formats import get_format

if TYPE_CHECKING:
    from stategrade.episode.users.personas import Persona
    from stategrade.runner.interventions.setup import Interventions

logger = logging.getLogger(__name__)

SCRIPTED_USER = "scripted"
_EXTERNAL_AGENT_FORMS = ("python:MODULE:FUNCTION", "command:COMMAND", "http://HOST/PATH", "https://HOST/PATH")
_AGENT_FORMS = ("reference", "idle", "sloppy:P", "replay:FILE", "PROVIDER/MODEL", "hf:MODEL", *_EXTERNAL_AGENT_FORMS)
_INHERITED_SETTINGS = CONNECTION_SETTINGS | {"api"}


@dataclass(frozen=True)
class Participants:
    """These are the agent and the models that all attempts of a run share."""

    agent: AgentAdapter
    models: Mapping[Role, Model]
    make_user: Callable[[UserSetup], User] = UserSetup.make_builtin_user
    interventions: "Interventions | None" = field(default=None, kw_only=True)  # faults and safeguards
    persona: "type[Persona] | None" = field(default=None, kw_only=True)
    user_without_model: str = field(default=SCRIPTED_USER, kw_only=True)  # what reports call it

    @cached_property
    def prompts(self) -> dict[Role, str]:
        return {role: read_prompt(role, model.spec.settings.prompt) for role, model in self.models.items()}

    @property
    def agent_is_hosted(self) -> bool:
        """Return whether the agent is a model at a public provider, and not on the user's own server."""
        if "agent" not in self.models:
            return False
        spec = self.models["agent"].spec
        return str(spec.url() or "https:").startswith("https:") and not spec.settings.base_url

    async def start_user(self, task: Task, seed: int, tools: UserTools) -> tuple[Task, User]:
        """Make one attempt's user. Return it with the task, whose request an opening user replaces."""
        model, prompt = self.models.get("user"), ""
        if model is not None:
            prompt = "\n\n".join(filter(None, [self.prompts["user"], self.persona.manner if self.persona else ""]))
        # A script includes the user's calls, so they would be made twice.
        own_tools = tools if tools.specs and not self.agent.scripted else None
        with blame_plugin("the simulated user of the suite's format", "make_user or open", "user"):
            user = self.make_user(UserSetup(task, seed, own_tools, model, prompt))
            if task.user.opens and isinstance(user, OpeningUser):
                task = replace(task, request=validate_returned(await user.open(tools.state), str))
        return task, user if self.persona is None else self.persona(user, task, seed)

    def make_judge(self, state: AttemptState, seed: int) -> Judge | None:
        """Make the judge for one attempt. Return None if the run has no judge."""
        return ModelJudge(self.models["judge"], self.prompts["judge"], state, seed) if "judge" in self.models else None

    def name_of(self, role: Role) -> str | None:
        """Return the name of the model in a role. Without a model, only the user has a name."""
        if role in self.models:
            return self.models[role].spec.name
        return self.user_without_model if role == "user" else None

    def recorded_settings(self) -> dict[str, dict[str, Any]]:
        """Return each model's settings as the run file stores them, without credentials."""
        recorded: dict[str, dict[str, Any]] = {}
        for role, model in self.models.items():
            spec = model.spec
            recorded[role] = spec.settings.model_dump(exclude_defaults=True, exclude={*CONNECTION_SETTINGS, "prompt"})
            recorded[role] |= {"api": spec.api, "prompt": digest(self.prompts[role])}
            if "temperature" in spec.settings.model_fields_set and role != "agent":  # None is not its default
                recorded[role]["temperature"] = spec.settings.temperature
            if url := spec.url():
                recorded[role]["base_url"] = strip_credentials(url)
        return recorded

    def settings_in_force(self, tasks: Sequence[Task]) -> dict[str, dict[str, SettingInForce]]:
        """Return each model's effort, sampling and limits, with the defaults that nobody set."""
        in_force: dict[str, dict[str, SettingInForce]] = {
            role: dict(model.requests.planned_settings) for role, model in self.models.items()
        }
        if own := self.agent.settings_in_force:
            in_force = {"agent": dict(own), **in_force}
        if "agent" in in_force:
            given = self.models["agent"].spec.settings.max_turns if "agent" in self.models else None
            turns = SettingInForce(given, "user") if given else own.get("max_turns")
            turns = turns or _summarize_limit({task.limits.turns for task in tasks})
            replies = _summarize_limit({task.limits.replies for task in tasks})
            in_force["agent"] |= {"max_turns": turns, "max_user_replies": replies}
        return in_force

    def identity(self) -> dict[str, str]:
        """Return the names and settings that must stay the same for a run to be resumed."""
        identity = {**self.agent.identity, "user": str(self.name_of("user")), "judge": self.name_of("judge") or "none"}
        for role, settings in self.recorded_settings().items():
            behavior_settings = {key: value for key, value in settings.items() if key not in CONNECTION_SETTINGS}
            identity |= {f"{role}.{key}": json.dumps(value, sort_keys=True) for key, value in behavior_settings.items()}
        return identity


def _summarize_limit(values: Collection[int]) -> SettingInForce:
    low, high = min(values, default=None), max(values, default=None)
    return SettingInForce(low if low == high else f"{low} to {high}", "suite")


@asynccontextmanager
async def open_participants(
    suite: Suite, agent: str | Agent | AgentAdapter, options: RunOptions
) -> AsyncIterator[Participants]:
    """Build a run's participants, and close their connections and processes on exit."""
    async with AsyncExitStack() as stack:
        stack.enter_context(suite.capabilities.guard_source(find_agent_locations(agent)))
        persona = None
        if options.persona is not None:
            from stategrade.episode.users.personas import find_persona

            persona = find_persona(options.persona)
        interventions = None
        if options.faults or options.safeguards:
            from stategrade.runner.interventions.flags import build_interventions

            interventions = build_interventions(suite, options, stack)
            if interventions.model:
                options = options.without_settings(SAFEGUARD_SETTINGS_PREFIX)
        adapter, options = _make_agent(agent, suite, options, stack)
        models: dict[Role, Model] = {}
        for role, spec in _resolve_models(str(agent) if adapter is None else None, suite, options).items():
            models[role] = Model(spec, role)
            stack.push_async_callback(models[role].close)
        adapter = adapter or ModelAgent(models["agent"])
        await stack.enter_async_context(adapter.running())
        plugin = get_format(suite)
        make_user = UserSetup.make_builtin_user if plugin is None else partial(plugin.make_user, suite)
        user = f"the {suite.format} format's own" if plugin and plugin.has_own_scripted_user() else SCRIPTED_USER
        yield Participants(
            adapter, models, make_user, interventions=interventions, persona=persona, user_without_model=user
        )


def _make_agent(
    agent: str | Agent | AgentAdapter, suite: Suite, options: RunOptions, stack: AsyncExitStack
) -> tuple[AgentAdapter | None, RunOptions]:
    """Return the agent's adapter, or None for a provider's model, and the options without the settings that it used."""
    if isinstance(agent, AgentAdapter):
        return agent, options
    if isinstance(agent, str) and agent.startswith("hf:"):
        from stategrade.agents.local.agent import LocalAgent
        from stategrade.agents.local.token_loop import LocalSettings

        local_settings, other_settings = LocalSettings.split(options.given_settings)
        return LocalAgent(agent.removeprefix("hf:"), local_settings), replace(options, settings=other_settings)
    if isinstance(agent, str) and not _is_external(agent):
        return _make_scripted_agent(agent, suite), options
    settings, others = split_settings(
        ExternalAgentSettings, "agent", options.given_settings, context="for an own agent, "
    )
    return _make_external_agent(agent, settings, stack), replace(options, settings=others)


def _is_external(agent: str) -> bool:
    return agent.partition(":")[0].lower() in (form.partition(":")[0] for form in _EXTERNAL_AGENT_FORMS)


def _make_external_agent(agent: str | Agent, settings: ExternalAgentSettings, stack: AsyncExitStack) -> AgentAdapter:
    """Make the adapter for the user's own agent: a Python function, a command or a web service."""
    if not isinstance(agent, str):
        return PythonAgent(agent, settings)
    form, _, argument = agent.partition(":")
    if form.lower() == "python":
        module, function = stack.enter_context(import_function(argument))
        return PythonAgent(function, settings, agent, module)
    if form.lower() == "command":
        return CommandAgent(argument, settings)
    from stategrade.agents.external.http import HttpAgent  # Its HTTP client is slow to import.

    return HttpAgent(agent, settings)


def _make_scripted_agent(agent: str, suite: Suite) -> AgentAdapter | None:
    """Make the scripted agent of this name. Return None if the name is that of a model."""
    form, _, argument = agent.partition(":")
    if agent in ("reference", "idle"):
        return ReferenceAgent() if agent == "reference" else IdleAgent()
    if form == "replay" and argument:
        return ReplayAgent(Path(os.path.expanduser(argument)), {task.id for task in suite.tasks})
    if form == "sloppy":
        if suite.capabilities.one_sandbox_at_a_time:
            raise BadInput(f"{agent} tries each mistake on a second copy of the backend, and this suite has only one")
        return SloppyAgent(_parse_share(argument), suite.runtime)
    if "/" not in form:
        raise BadInput(describe_unknown("agent", agent, _AGENT_FORMS))
    return None


def _parse_share(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise BadInput(f"sloppy:{text}: give the share of attempts with a mistake, from 0 to 1, as in sloppy:0.2")


def _resolve_models(agent_model: str | None, suite: Suite, options: RunOptions) -> dict[Role, ModelSpec]:
    """Decide which model plays each role.

    A role that names no model uses the model of the role before it, in the order agent, user, judge. It inherits that
    model's endpoint, but not its sampling settings. The suite's defaults fill in what the user has not set.
    """
    settings = parse_settings(options.given_settings)
    defaults = parse_settings(suite.default_settings)
    named: dict[Role, str | None] = {"agent": agent_model, "user": options.user, "judge": options.judge}
    specs: dict[Role, ModelSpec] = {}
    previous: ModelSpec | None = None
    for role in ROLES:
        name = named[role]
        inherited = {}
        if name is None and previous is not None:
            name = previous.name
            inherited = previous.settings.model_dump(include=set(_INHERITED_SETTINGS), exclude_unset=True)
        if name is None or (role == "user" and name == SCRIPTED_USER) or (role == "judge" and options.state_only):
            previous = None
            if settings[role].model_fields_set:
                logger.warning("no model plays the %s, so its settings are not used", role)
            continue
        if options.base_url and name.startswith("openai/"):
            inherited = {"base_url": options.base_url} | inherited
        explicit = settings[role].model_dump(exclude_unset=True)
        previous = ModelSpec.parse(name, Settings(**inherited | explicit))
        specs[role] = previous.with_suite_defaults(defaults[role])
    if options.base_url and specs and all(spec.provider != "openai" for spec in specs.values()):
        raise BadInput("--base-url is for openai/ models; for another provider use --set ROLE.base_url=URL")
    return specs
