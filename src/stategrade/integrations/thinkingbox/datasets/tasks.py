"""A test case as a task."""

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
from stategrade.core.io.text import digest
from stategrade.core.task import Limits, Step, Task, ToolStep, UserBrief
from stategrade.integrations.thinkingbox.datasets.case_files import CaseFunction, Hydrated
from stategrade.integrations.thinkingbox.datasets.case_runner import fixtures_of
from stategrade.integrations.thinkingbox.datasets.dataset import DOMAINS
from stategrade.integrations.thinkingbox.datasets.formats import UNLIMITED, Scenario
from stategrade.integrations.thinkingbox.datasets.history import as_earlier
from stategrade.suites.config import parse_instant

_INSTANT = r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:Z|[+-]\d\d:\d\d)?)"
_STATED_TIME = re.compile(rf"\b(?:current (?:date|time)|today|now|it is)\b[^\n]{{0,120}}?{_INSTANT}", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    task: Task
    written: Hydrated
    world: dict[str, dict[str, Any]]  # what each server is initialised with
    stated_time: datetime | None

    @property
    def function(self) -> CaseFunction:
        return self.written.function

    @property
    def scenario(self) -> Scenario:
        return self.written.scenario


def as_case(written: Hydrated, root: Path | None) -> Case:
    function, scenario, config = written.function, written.scenario, written.function.config
    base = {server: state or {} for server, state in scenario.world_state.items()}
    world = _merged(base, to_jsonable_python(config.init))
    policy = _policy(scenario.bot_instructions, config.bot_instructions)
    replies = config.max_user_sim_turns if config.user_context else 0
    actions = None if config.max_agent_sim_turns == UNLIMITED else config.max_agent_sim_turns
    fixtures: Sequence[Any] = ()
    with suppress(BadInput):  # it is raised again if this task is run
        fixtures = fixtures_of(written, root) if function.test and function.test.parameters else ()
    used = {fixture.name: written.fixtures[fixture.name] for fixture in fixtures}
    own_parts = [to_jsonable_python(part) for part in (written.history, used) if part]
    task = Task(
        id=written.uid,
        request=config.query,
        policy=policy,
        instructions=written.agent.system_instructions,
        user=UserBrief(background=config.user_context or "", may_leave=False),
        solution=_solution(world, function.place),
        needs_judge=bool(function.test and function.test.uses_judge) or any("judge" in f.needs for f in fixtures),
        domain=written.tags.domain or DOMAINS.get(written.scenario_name, written.scenario_name) or None,
        tags=tuple(dict.fromkeys(scenario.tags.words() + config.tags.words())),
        limits=Limits(Limits().turns if actions is None else actions, replies, actions),
        digest=digest([function.digest, scenario.digest, *map(_without_ids, own_parts)]),
        start_digest=digest({name: {**state, "golden_test_case": None} for name, state in world.items()}),
        history=tuple(as_earlier(written.history or (), function.place)),
        fill=partial(_filled, scenario.bot_instructions, config.bot_instructions) if config.format_query else None,
    )
    return Case(task, written, world, _stated_time(policy))


def _without_ids(part: Any) -> Any:
    """A call in a history that has no id is given a new one at each reading."""
    if isinstance(part, list):
        return list(map(_without_ids, part))
    if isinstance(part, dict) and "T" in part:
        return part | {"id": None, "tool_calls": _without_ids(part.get("tool_calls"))}
    return part


def _policy(*parts: str | None) -> str:
    return "\n".join(part for part in parts if part is not None)


def _filled(shared_policy: str | None, own_policy: str | None, task: Task, sandbox: Any) -> Task:
    """`format_query`: a test's own words may name what its servers answered when they were initialised."""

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
        policy=_policy(shared_policy, own_policy and fill(own_policy, "bot_instructions")),
        user=replace(task.user, background=fill(task.user.background, "user_context")),
    )


def _merged(base: Any, addition: Any) -> Any:
    if isinstance(base, dict) and isinstance(addition, dict):
        return base | {key: _merged(base.get(key), value) for key, value in addition.items()}
    return base + addition if isinstance(base, list) and isinstance(addition, list) else addition


def _solution(world: dict[str, dict[str, Any]], place: str) -> tuple[Step, ...] | None:
    golden = [state["golden_test_case"] for state in world.values() if state.get("golden_test_case")]
    try:
        steps = [step for case in golden for step in case.get("tool_interactions") or () if step.get("tool")]
        return tuple(ToolStep(step["tool"], dict(step.get("parameters") or {})) for step in steps) if golden else None
    except (AttributeError, TypeError, ValueError):
        raise BadInput(f"{place}: golden_test_case.tool_interactions must list tools with their parameters") from None


@lru_cache(maxsize=32)
def _stated_time(policy: str) -> datetime | None:
    """The time that the agent is told it is: the one that is called current, or else the only one named."""
    stated = _STATED_TIME.findall(policy)[:1] or list(set(re.findall(_INSTANT, policy)))
    try:
        return parse_instant(stated[0]) if len(stated) == 1 else None
    except ValueError:
        return None
