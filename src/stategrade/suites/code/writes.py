"""Tell from a Python tool's code whether it writes, for an audit's list of coverage."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from stategrade.suites.checks import list_reachable_strings

# A method of `Database` or of a connection, or the start of a statement.
_WRITE = re.compile(
    r"(insert|commit|update )$|\s*((insert|replace)( or \w+)?\s+into|update\s+\S+\s+set|delete\s+from)\s"
)


def has_write(tool: Callable[..., Any]) -> bool:
    """Return whether the tool, or a function of its module that it uses, has a statement that writes."""
    function = inspect.unwrap(tool)
    return inspect.isfunction(function) and any(map(_WRITE.match, list_reachable_strings(function)))
