"""Convert a ThinkingBox test case to a `Task`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import Call, Event, Message
from stategrade.core.io.text import digest
from stategrade.core.task import Limits, Step, Task, ToolStep, UserBrief
from stategrade.integrations.thinkingbox.datasets.case_files import CaseFunction, HydratedCase
from stategrade.integrations.thinkingbox.datasets.dataset import DOMAINS
from stategrade.integrations.thinkingbox.datasets.fixtures import Fixture, resolve_fixtures
from stategrade.integrations.thinkingbox.datasets.formats import UNLIMITED, Scenario
from stategrade.integrations.thinkingbox.datasets.history import convert_history
from stategrade.suites.config import parse_instant

_INSTANT = r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:Z|[+-]\d\d:\d\d)?)"
_STATED_TIME = re.compile(rf"\b(?:current (?:date|time)|today|now|it is)\b[^\n]{{0,120}}?{_INSTANT}", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    """This class pairs a task with the parts of its test case that only this integration needs."""

    task: Task
    hydrated: HydratedCase
    world: dict[str, dict[str, Any]]  # the initial state of each server
    stated_time: datetime | None  # the current time, according to the agent's policy

    @property
    def function(self) -> CaseFunction:
        return self.hydrated.function

    @property
    def scenario(self) -> Scenario:
        return self.hydrated.scenario


def build_case(hydrated: HydratedCase, root: Path | None) -> Case:
    """Build the task for a test case. `root` is the checkout, from which its fixtures are imported."""
    function, scenario, config = hydrated.function, hydrated.scenario, hydrated.function.config
    base = {server: state or {} for server, state in scenario.world_state.items()}
    world = _deep_merge(base, to_jsonable_python(config.init))
    policy = _join_policy(scenario.bot_instructions, config.bot_instructions)
    replies = config.max_user_sim_turns if config.user_context else 0
    actions = None if config.max_agent_sim_turns == UNLIMITED else config.max_agent_sim_turns
    fixtures: Sequence[Fixture] = ()
    if function.test and function.test.parameters:
        with suppress(BadInput):  # it is raised again if this task is run
            fixtures = resolve_fixtures(hydrated, root)
    used = {fixture.name: hydrated.fixtures[fixture.name] for fixture in fixtures}
    extra_parts = [to_jsonable_python(part) for part in (hydrated.history, used) if part]
    task = Task(
        id=hydrated.uid,
        request=config.query,
        policy=policy,
        instructions=hydrated.agent.system_instructions,
        user=UserBrief(background=config.user_context or ""),
        solution=_read_solution(world, function.place),
        needs_judge=bool(function.test and function.test.uses_judge) or any("judge" in f.needs for f in fixtures),
        domain=hydrated.tags.domain or DOMAINS.get(hydrated.scenario_name, hydrated.scenario_name) or None,
        tags=tuple(dict.fromkeys(scenario.tags.words() + config.tags.words())),
        limits=Limits(replies=replies)
        if actions is None
        else Limits(actions, replies, partial(_has_used_actions, actions)),
        digest=digest([function.digest, scenario.digest, *map(_without_ids, extra_parts)]),
        start_digest=digest({name: {**state, "golden_test_case": None} for name, state in world.items()}),
        history=tuple(convert_history(hydrated.history or (), function.place)),
        fill=partial(_fill_placeholders, scenario.bot_instructions, config.bot_instructions)
        if config.format_query
        else None,
    )
    return Case(task, hydrated, world, _find_stated_time(policy))


def _has_used_actions(limit: int, events: Sequence[Event], extra_turns: int) -> bool:
    """Apply `max_agent_sim_turns`, which counts each of the agent's messages and batches of calls as one."""
    said = sum(isinstance(event, Message) and event.role == "agent" for event in events)
    called = sum(isinstance(event, Call) and not (event.joined or event.by_user) for event in events)
    return said + called >= limit + extra_turns


def _without_ids(part: Any) -> Any:
    """Blank the call ids in a history, for a digest. A call without an id gets a random one on each load."""
    if isinstance(part, list):
        return list(map(_without_ids, part))
    if isinstance(part, dict) and "T" in part:
        return part | {"id": None, "tool_calls": _without_ids(part.get("tool_calls"))}
    return part


def _join_policy(*parts: str | None) -> str:
    return "\n".join(part for part in parts if part is not None)


def _fill_placeholders(shared_policy: str | None, own_policy: str | None, task: Task, sandbox: Any) -> Task:
    """Apply `format_query`: fill placeholders in the task's texts with what the servers' init returned."""

    def fill(text: str, key: str) -> str:
        try:
            return text.format(init=sandbox.init_result)
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            known = {server: list(result) for server, result in sandbox.init_result.items()}
            raise InfrastructureError(
                "task", f"format_query cannot fill in {key}: {error!r}; init holds {known}"
            ) from None

    return replace(
        task,
        request=fill(task.request, "query"),
        policy=_join_policy(shared_policy, own_policy and fill(own_policy, "bot_instructions")),
        user=replace(task.user, background=fill(task.user.background, "user_context")),
    )


def _deep_merge(base: Any, addition: Any) -> Any:
    """Merge a test's `init` into its scenario's state. Dictionaries merge by key, and lists are concatenated."""
    if isinstance(base, dict) and isinstance(addition, dict):
        return base | {key: _deep_merge(base.get(key), value) for key, value in addition.items()}
    return base + addition if isinstance(base, list) and isinstance(addition, list) else addition


def _read_solution(world: dict[str, dict[str, Any]], place: str) -> tuple[Step, ...] | None:
    """Return the tool calls of the `golden_test_case`, or None if there is none."""
    golden = [state["golden_test_case"] for state in world.values() if state.get("golden_test_case")]
    try:
        steps = [step for case in golden for step in case.get("tool_interactions") or () if step.get("tool")]
        return tuple(ToolStep(step["tool"], dict(step.get("parameters") or {})) for step in steps) if golden else None
    except (AttributeError, TypeError, ValueError):
        raise BadInput(f"{place}: golden_test_case.tool_interactions must list tools with their parameters") from None


@lru_cache(maxsize=32)
def _find_stated_time(policy: str) -> datetime | None:
    """Return the time that a policy calls the current time, or else the only time that it mentions."""
    stated = _STATED_TIME.findall(policy)[:1] or list(set(re.findall(_INSTANT, policy)))
    try:
        return parse_instant(stated[0]) if len(stated) == 1 else None
    except ValueError:
        return None
