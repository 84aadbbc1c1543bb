"""Build the list of tools that an agent is offered, from its scenario and its agent file."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.protocols import EndSignal, ToolSpec
from stategrade.integrations.thinkingbox.datasets.formats import AgentFile, Scenario, ScenarioTool
from stategrade.integrations.thinkingbox.servers.hidden_tools import HIDDEN_PREFIX
from stategrade.integrations.thinkingbox.servers.server import Server

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Toolbox:
    """This class holds the tools that a scenario offers. `owners` maps each tool's name to its server's name."""

    tools: Sequence[ToolSpec]
    owners: Mapping[str, str]

    @cached_property
    def final_tools(self) -> frozenset[str]:
        """Return the names of the tools that end the conversation."""
        return frozenset(tool.name for tool in self.tools if tool.ends_conversation)


def build_toolbox(agent: AgentFile, scenario: Scenario, servers: Mapping[str, Server], place: str) -> Toolbox:
    """List the agent's built-in tools first, and then the servers' tools in the servers' order.

    If two servers have a tool of the same name, the later server wins.
    """
    offered = {tool.name: tool for tool in scenario.tools if not tool.name.startswith(HIDDEN_PREFIX)}
    served = {spec.name: (name, spec) for name, server in servers.items() for spec in server.tools}
    if missing := [name for name in offered if name not in served]:
        raise BadInput(f"{place}: {describe_unknown('tool', missing[0], served)}")
    if duplicates := [tool.name for tool in agent.builtin_tools if tool.name in offered]:
        raise BadInput(f"{place}: the tool {duplicates[0]} is one of the agent's built-in tools too")
    builtin = [
        _choose_class(t.is_end_turn)(t.name, t.description, t.input_schema, direct_response=t.direct_response)
        for t in agent.builtin_tools
    ]
    tools = [_apply_overrides(spec, offered[name], place) for name, (_, spec) in served.items() if name in offered]
    return Toolbox(builtin + tools, {name: served[name][0] for name in offered})


def flatten_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a schema as ThinkingBox lists it: with references inlined, and without titles at the top level.

    ThinkingBox refuses a schema that refers to itself. Here the inner reference becomes a plain object.
    """

    def inline(node: Any, enclosing: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, enclosing) for item in node]
        if not isinstance(node, dict):
            return node
        if not isinstance(reference := node.get("$ref"), str):
            return {
                key: inline(value, enclosing) for key, value in node.items() if key != "$defs" or node is not schema
            }
        target: Any = schema if reference.startswith("#/") and reference not in enclosing else None
        for part in reference.split("/")[1:]:
            target = target.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return {"type": "object"} if target is None else inline(target, (*enclosing, reference))

    listed: dict[str, Any] = inline(schema, ())
    for part in (listed, *(listed.get("properties") or {}).values()):
        if isinstance(part, dict):
            part.pop("title", None)
    return listed


def _apply_overrides(spec: ToolSpec, offer: ScenarioTool, place: str) -> ToolSpec:
    """Apply a scenario's overrides to a server's tool."""
    parameters = flatten_schema(spec.parameters)
    arguments = parameters.get("properties") or {}
    for name, text in (offer.override_arg_description or {}).items():
        if isinstance(arguments.get(name), dict):
            arguments[name]["description"] = text
        else:
            logger.warning(
                "%s: %s: override_arg_description: %s", place, spec.name, describe_unknown("argument", name, arguments)
            )
    description = spec.description if offer.override_description is None else offer.override_description
    return _choose_class(offer.is_end_turn)(spec.name, description, parameters, direct_response=offer.direct_response)


def _choose_class(is_end_turn: bool) -> type[ToolSpec]:
    return EndSignal if is_end_turn else ToolSpec
