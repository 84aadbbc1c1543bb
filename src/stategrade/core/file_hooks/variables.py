"""Sets the hooks in the Python and Node that an agent's command or a suite's server starts."""

import json
import os
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path

from stategrade.core.file_hooks.python_hook import LOG_VARIABLE

_HOOKS = Path(__file__).resolve().parent
STARTUP = str(_HOOKS / "startup")

suite_logs = ContextVar[Path | None]("suite_logs", default=None)  # a folder with a log for each part of the suite


def hook_variables(log: Path, environment: Mapping[str, str]) -> dict[str, str]:
    preload = json.dumps(str(_HOOKS / "node_hook.cjs"), ensure_ascii=False)
    return {
        LOG_VARIABLE: str(log),
        "PYTHONPATH": os.pathsep.join(filter(None, [STARTUP, environment.get("PYTHONPATH")])),
        "NODE_OPTIONS": f"--require {preload} {environment.get('NODE_OPTIONS', '')}".strip(),
    }


def variables_for_server(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables under which a server logs its files, while a run watches its suite."""
    return {} if (logs := suite_logs.get()) is None else hook_variables(logs / "servers", environment)
