"""Says where an own agent's code is, so that the configuration files beside it can be found."""

import inspect
import shlex
from functools import partial


def agent_words(agent: object) -> list[str] | None:
    """Return the words of a command, or the module or file of a function. Return None for any other agent."""
    if isinstance(agent, str):
        form, _, argument = agent.partition(":")
        if form.lower() == "python":
            return [argument.rpartition(":")[0]]
        try:
            return shlex.split(argument) if form.lower() == "command" else None
        except ValueError:  # the shell reads more than shlex does
            return argument.split()
    while isinstance(agent, partial):
        agent = agent.func
    return [getattr(inspect.getmodule(agent), "__file__", None) or "."] if callable(agent) else None
