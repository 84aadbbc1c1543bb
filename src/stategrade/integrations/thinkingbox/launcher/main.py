"""Start an unmodified server under the launcher: `main.py OPTIONS (-m MODULE | SCRIPT) ARGUMENTS...`."""

import importlib
import importlib.util
import json
import os
import runpy
import sys

PACKAGE = "stategrade_launcher"


def main() -> None:
    options, command = json.loads(sys.argv[1]), sys.argv[2:]
    folder = os.path.dirname(os.path.abspath(__file__))
    if sys.path and os.path.abspath(sys.path[0]) == folder:
        sys.path[0] = os.getcwd() if command[0] == "-m" else os.path.dirname(os.path.abspath(command[0]))
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(folder, "__init__.py"))
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    _load_reaper(os.path.dirname(os.path.dirname(os.path.dirname(folder))))
    importlib.import_module(f"{PACKAGE}.stages").install_hooks(options)
    if command[0] == "-m":
        sys.argv = command[1:]
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")


def _load_reaper(package: str) -> None:
    """Make the reaper module importable by its usual name, in an interpreter that may not have stategrade."""
    name = "stategrade.core.processes.reaper"
    spec = importlib.util.spec_from_file_location(name, os.path.join(package, "core", "processes", "reaper.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


if __name__ == "__main__":
    main()
