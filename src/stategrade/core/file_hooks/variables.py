"""Build the environment variables that make an agent's command or a suite's server log the files that it uses."""

from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path

from stategrade.core.file_hooks.python_hook import LOG_VARIABLE
from stategrade.core.processes.startup_hooks import make_hook_variables

_HOOKS = Path(__file__).resolve().parent

suite_logs = ContextVar[Path | None]("suite_logs", default=None)  # a folder with a log for each part of the suite


def make_log_variables(log: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make Python and Node processes append the files that they use to `log`."""
    hooks = make_hook_variables(_HOOKS / "python_hook.py", _HOOKS / "node_hook.cjs", environment)
    return {LOG_VARIABLE: str(log), **hooks}


def make_server_log_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make a server log its files, or none if no run is watching the suite."""
    return {} if (logs := suite_logs.get()) is None else make_log_variables(logs / "servers", environment)
