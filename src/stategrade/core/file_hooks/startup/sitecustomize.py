"""Runs as a command's Python starts: logs the files that it uses, and gives way to its own `sitecustomize`."""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

if sys.version_info >= (3, 8) and "_STATEGRADE_FILE_LOG" in os.environ:
    from importlib.machinery import SourceFileLoader

    _hook = type(sys)("stategrade_python_hook")
    _hook.__file__ = os.path.join(os.path.dirname(_folder), "python_hook.py")
    SourceFileLoader(_hook.__name__, _hook.__file__).exec_module(_hook)
    sys.modules[_hook.__name__] = _hook
    _hook.watch_this_process()

if __name__ == "sitecustomize":
    _ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as _problem:
        if getattr(_problem, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
