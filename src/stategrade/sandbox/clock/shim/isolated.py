"""Starts a Python program whose options turn `sitecustomize` off: `isolated.py (SCRIPT | -m MODULE | -c CODE) ...`."""

import os
import runpy
import sys
import types


def main() -> None:
    folder, (first, *rest) = os.path.dirname(os.path.realpath(__file__)), sys.argv[1:]
    if sys.path[0] == folder:
        sys.path[0] = {"-m": os.getcwd(), "-c": ""}.get(first, os.path.dirname(os.path.realpath(first)))
    runpy.run_path(os.path.join(folder, "startup", "sitecustomize.py"))
    if first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv, sys.modules["__main__"] = [first, *rest[1:]], types.ModuleType("__main__")
        exec(rest[0], vars(sys.modules["__main__"]))
    else:
        sys.argv = [first, *rest]
        runpy.run_path(os.path.abspath(first), run_name="__main__")


if __name__ == "__main__":
    main()
