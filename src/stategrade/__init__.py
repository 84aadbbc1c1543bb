"""Run an AI agent many times on a business workflow, and grade what it left in the database.

`__all__` is the public API. Every module under this package is private, except `stategrade.plugins`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stategrade.api import Run, load, open_run, run, run_async
    from stategrade.core.attempt import Attempt, Finding
    from stategrade.core.changes import Change
    from stategrade.core.errors import BadInput, ProviderUnavailable, ToolError
    from stategrade.core.protocols import Suite, ToolResult, ToolSpec
    from stategrade.core.task import Task
    from stategrade.episode.episode import Episode
    from stategrade.runner.interventions.safeguard import Preview, Safeguard
    from stategrade.sandbox.services.request import ServiceRequest, Services
    from stategrade.sandbox.stores.database import Database
    from stategrade.sandbox.tools.python import tool
    from stategrade.suites.builder import Outcome, TaskBuilder, format_date, format_dollars
    from stategrade.suites.checks import Evidence
    from stategrade.suites.workflows import Draw, workflow

__all__ = [
    "Attempt",
    "BadInput",
    "Change",
    "Database",
    "Draw",
    "Episode",
    "Evidence",
    "Finding",
    "Outcome",
    "Preview",
    "ProviderUnavailable",
    "Run",
    "Safeguard",
    "ServiceRequest",
    "Services",
    "Suite",
    "Task",
    "TaskBuilder",
    "ToolError",
    "ToolResult",
    "ToolSpec",
    "format_date",
    "format_dollars",
    "load",
    "open_run",
    "run",
    "run_async",
    "tool",
    "workflow",
]

# Imported at first use, so that the command line starts quickly.
_MODULES = {
    "api": ("Run", "load", "open_run", "run", "run_async"),
    "core.attempt": ("Attempt", "Finding"),
    "core.changes": ("Change",),
    "core.errors": ("BadInput", "ProviderUnavailable", "ToolError"),
    "core.protocols": ("Suite", "ToolResult", "ToolSpec"),
    "core.task": ("Task",),
    "episode.episode": ("Episode",),
    "runner.interventions.safeguard": ("Preview", "Safeguard"),
    "sandbox.services.request": ("ServiceRequest", "Services"),
    "sandbox.stores.database": ("Database",),
    "sandbox.tools.python": ("tool",),
    "suites.builder": ("Outcome", "TaskBuilder", "format_date", "format_dollars"),
    "suites.checks": ("Evidence",),
    "suites.workflows": ("Draw", "workflow"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
