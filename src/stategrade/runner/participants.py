"""Who plays the agent, the user and the judge."""

import json
import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stategrade.agents.base import AgentAdapter
from stategrade.agents.external.command import CommandAgent
from stategrade.agents.external.importing import agent_words, imported
from stategrade.agents.external.python import PythonAgent
from stategrade.agents.external.supervisor import OwnSettings
from stategrade.agents.model import ModelAgent
from stategrade.agents.scripted import Idle, Reference, Replay, Sloppy
from stategrade.core.attempt import ROLES, Role
from stategrade.core.errors import BadInput, unknown
from stategrade.core.io.text import digest
from stategrade.core.protocols import Judge, Suite
from stategrade.core.task import Task
from stategrade.episode.episode import Agent, User
from stategrade.episode.judge import ModelJudge
from stategrade.episode.prompts import prompt_for
from stategrade.episode.state import AttemptState
from stategrade.episode.users.model import ModelUser
from stategrade.episode.users.scripted.user import ScriptedUser
from stategrade.episode.users.tools import UserTools
from stategrade.models.model import Model
from stategrade.models.spec import CONNECTION_SETTINGS, ModelSpec, Settings, without_credentials
from stategrade.runner.options import OF_SAFEGUARDS, RunOptions
from stategrade.runner.settings import settings_by_role

if TYPE_CHECKING:
    from stategrade.episode.users.personas import Persona
    from stategrade.runner.interventions.setup import Interventions

logger = logging.getLogger(__name__)

SCRIPTED_USER = "scripted"
_OWN_FORMS = ("python:MODULE:FUNCTION", "command:COMMAND", "http://HOST/PATH", "https://HOST/PATH")
_AGENT_FORMS = ("reference", "idle", "sloppy:P", "replay:FILE", "PROVIDER/MODEL", "hf:MODEL", *_OWN_FORMS)
_INHERITED = CONNECTION_SETTINGS | {"api"}


@dataclass(frozen=True)
class Participants:
    player: AgentAdapter
    models: Mapping[Role, Model]
    interventions: "Interventions | None" = field(default=None, kw_only=True)  # where there are faults or safeguards
    persona: "type[Persona] | None" = field(default=None, kw_only=True)

    @cached_property
    def prompts(self) -> dict[Role, str]:
        return {role: prompt_for(role, model.spec.settings.prompt) for role, model in self.models.items()}

    @property
    def agent_is_hosted(self) -> bool:
        spec = self.models["agent"].spec if "agent" in self.models else None
        return spec is not None and str(spec.url() or "https:").startswith("https:") and not spec.settings.base_url

    def user(self, task: Task, seed: int, tools: UserTools | None = None) -> User:
        if self.player.scripted or not (tools and tools.specs):
            tools = None  # a script holds the user's steps too, which would be made twice
        user: User
        if "user" in self.models:
            prompt = "\n\n".join(filter(None, [self.prompts["user"], self.persona.manner if self.persona else ""]))
            user = ModelUser(self.models["user"], prompt, task, seed, tools)
        else:
            user = ScriptedUser(task, seed, tools)
        return user if self.persona is None else self.persona(user, task, seed)

    def judge(self, state: AttemptState, seed: int) -> Judge | None:
        return ModelJudge(self.models["judge"], self.prompts["judge"], state, seed) if "judge" in self.models else None

    def name_of(self, role: Role) -> str | None:
        return self.models[role].spec.name if role in self.models else SCRIPTED_USER if role == "user" else None

    def recorded_settings(self) -> dict[str, dict[str, Any]]:
        recorded: dict[str, dict[str, Any]] = {}
        for role, model in self.models.items():
            spec = model.spec
            recorded[role] = spec.settings.model_dump(exclude_defaults=True, exclude={*CONNECTION_SETTINGS, "prompt"})
            recorded[role] |= {"api": spec.api, "prompt": digest(self.prompts[role])}
            if url := spec.url():
                recorded[role]["base_url"] = without_credentials(url)
        return recorded

    def identity(self) -> dict[str, str]:
        identity = {**self.player.identity, "user": str(self.name_of("user")), "judge": self.name_of("judge") or "none"}
        for role, settings in self.recorded_settings().items():
            shaping = {key: value for key, value in settings.items() if key not in CONNECTION_SETTINGS}
            identity |= {f"{role}.{key}": json.dumps(value, sort_keys=True) for key, value in shaping.items()}
        return identity


@asynccontextmanager
async def casting(suite: Suite, agent: str | Agent | AgentAdapter, options: RunOptions) -> AsyncIterator[Participants]:
    async with AsyncExitStack() as stack:
        stack.enter_context(suite.capabilities.guard_source(agent_words(agent)))
        persona = None
        if options.persona is not None:
            from stategrade.episode.users.personas import persona_named

            persona = persona_named(options.persona)
        interventions = None
        if options.faults or options.safeguards:
            from stategrade.runner.interventions.flags import rigging_for

            if (interventions := rigging_for(suite, options, stack)).model:
                rest = {name: value for name, value in options.settings.items() if not name.startswith(OF_SAFEGUARDS)}
                options = replace(options, settings=rest)
        if isinstance(agent, AgentAdapter):
            player: AgentAdapter | None = agent
        elif isinstance(agent, str) and agent.startswith("hf:"):
            from stategrade.agents.local.agent import LocalAgent
            from stategrade.agents.local.token_loop import LocalSettings

            local, of_others = LocalSettings.split(options.settings)
            player, options = LocalAgent(agent.removeprefix("hf:"), local), replace(options, settings=of_others)
        elif isinstance(agent, str) and not _is_own(agent):
            player = _scripted_player(agent, suite)
        else:
            player = _own_player(agent, OwnSettings.parse(options.settings), stack)
            others = {name: value for name, value in options.settings.items() if not name.startswith("agent.")}
            options = replace(options, settings=others)
        specs = _model_specs(str(agent) if player is None else None, options)
        models: dict[Role, Model] = {}
        for role, spec in specs.items():
            models[role] = Model(spec, role)
            stack.push_async_callback(models[role].close)
        participants = Participants(player or ModelAgent(models["agent"]), models)
        await stack.enter_async_context(participants.player.running())
        yield replace(participants, interventions=interventions, persona=persona)


def _is_own(agent: str) -> bool:
    return agent.partition(":")[0].lower() in (form.partition(":")[0] for form in _OWN_FORMS)


def _own_player(agent: str | Agent, settings: OwnSettings, stack: AsyncExitStack) -> AgentAdapter:
    if not isinstance(agent, str):
        return PythonAgent(agent, settings)
    form, _, argument = agent.partition(":")
    if form.lower() == "python":
        module, function = stack.enter_context(imported(argument))
        return PythonAgent(function, settings, agent, module)
    if form.lower() == "command":
        return CommandAgent(argument, settings)
    from stategrade.agents.external.http import HttpAgent  # its client is slow to import

    return HttpAgent(agent, settings)


def _scripted_player(agent: str, suite: Suite) -> AgentAdapter | None:
    """None for a model."""
    form, _, argument = agent.partition(":")
    if agent in ("reference", "idle"):
        return Reference() if agent == "reference" else Idle()
    if form == "replay" and argument:
        return Replay(Path(os.path.expanduser(argument)), {task.id for task in suite.tasks})
    if form == "sloppy":
        if suite.capabilities.one_sandbox_at_a_time:
            raise BadInput(f"{agent} tries each slip on a second copy, and this suite's backend has none")
        return Sloppy(_share(argument), suite.runtime)
    if "/" not in form:
        raise BadInput(unknown("agent", agent, _AGENT_FORMS))
    return None


def _share(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise BadInput(f"sloppy:{text}: give the share of attempts with a slip, from 0 to 1, as in sloppy:0.2")


def _model_specs(agent_model: str | None, options: RunOptions) -> dict[Role, ModelSpec]:
    """A role that names no model takes the one before it, with its endpoint and none of its sampling."""
    settings = settings_by_role(options.settings)
    named: dict[Role, str | None] = {"agent": agent_model, "user": options.user, "judge": options.judge}
    specs: dict[Role, ModelSpec] = {}
    previous: ModelSpec | None = None
    for role in ROLES:
        name, inherited = named[role], {}
        if name is None and previous is not None:
            name, inherited = previous.name, previous.settings.model_dump(include=set(_INHERITED), exclude_unset=True)
        if name is None or (role == "user" and name == SCRIPTED_USER) or (role == "judge" and options.state_only):
            previous = None
            if settings[role].model_fields_set:
                logger.warning("no model plays the %s, so its settings are not used", role)
            continue
        if options.base_url and name.startswith("openai/"):
            inherited = {"base_url": options.base_url} | inherited
        specs[role] = previous = ModelSpec.parse(
            name, Settings(**inherited | settings[role].model_dump(exclude_unset=True))
        )
    if options.base_url and specs and all(spec.provider != "openai" for spec in specs.values()):
        raise BadInput("--base-url is for openai/ models; for another provider use --set ROLE.base_url=URL")
    return specs
