"""Make the Python and Node processes of a run load our hooks as they start.

Hooks log the files that a process uses, set its clock, or keep it from writing to the source database. A Python hook
is one file with a `start()` function, which `startup/sitecustomize.py` calls. It runs in the user's interpreter, so it
may use only the standard library of Python 3.8. A Node hook is a file for `--require`.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path

STARTUP_FOLDER = str(Path(__file__).resolve().with_name("startup"))
HOOKS_VARIABLE = "_STATEGRADE_HOOKS"  # the Python hooks' files, in the order in which they start


def make_hook_variables(python_hook: Path, node_hook: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that add a hook to those that `environment` has. The new hook starts first."""
    require = f"--require {json.dumps(str(node_hook), ensure_ascii=False)}"
    node_options = environment.get("NODE_OPTIONS", "")
    return {
        HOOKS_VARIABLE: _put_first(str(python_hook), environment.get(HOOKS_VARIABLE)),
        "PYTHONPATH": _put_first(STARTUP_FOLDER, environment.get("PYTHONPATH")),
        "NODE_OPTIONS": node_options if require in node_options else f"{require} {node_options}".strip(),
    }


def _put_first(path: str, paths: str | None) -> str:
    others = [other for other in paths.split(os.pathsep) if other != path] if paths else []
    return os.pathsep.join([path, *others])
