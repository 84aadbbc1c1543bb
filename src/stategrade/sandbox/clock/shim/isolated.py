"""Set the clock and run a program, in a Python whose options turn `sitecustomize` off.

Usage: `isolated.py (SCRIPT

-m MODULE

-c CODE) ARGUMENTS...`
"""

import os
import runpy
import sys
import types


def main() -> None:
    folder = os.path.dirname(os.path.realpath(__file__))
    first, *rest = sys.argv[1:]
    if sys.path[0] == folder:
        sys.path[0] = {"-m": os.getcwd(), "-c": ""}.get(first, os.path.dirname(os.path.realpath(first)))
    startup = os.path.normpath(os.path.join(folder, "../../../core/processes/startup/sitecustomize.py"))
    runpy.run_path(startup, {"HOOKS": [os.path.join(folder, "python_clock.py")]})
    if first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        sys.modules["__main__"] = types.ModuleType("__main__")
        exec(rest[0], vars(sys.modules["__main__"]))
    else:
        sys.argv = [first, *rest]
        runpy.run_path(os.path.abspath(first), run_name="__main__")


if __name__ == "__main__":
    main()
