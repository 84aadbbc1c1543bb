"""Runs as a Python of the run starts: guards the source, and then gives way to the next `sitecustomize`."""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

if sys.version_info >= (3, 8):  # noqa: UP036 (it runs in the user's interpreter)
    from importlib.machinery import SourceFileLoader

    _hooks = type(sys)("stategrade_source_hooks")
    _hooks.__file__ = os.path.join(os.path.dirname(_folder), "hooks.py")
    SourceFileLoader(_hooks.__name__, _hooks.__file__).exec_module(_hooks)
    _hooks.guard_this_process()

if __name__ == "sitecustomize":
    _ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as _problem:
        if getattr(_problem, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
