"""Start the hooks that the environment names, and then run the interpreter's own `sitecustomize`.

Every Python that a run starts loads this file, so it imports nothing of stategrade and its syntax suits any version.
See `stategrade.core.processes.startup_hooks`.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

# A script that runs this file itself may choose the hooks, as the clock's `isolated.py` does.
_paths = globals().get("HOOKS") or os.environ.get("_STATEGRADE_HOOKS", "").split(os.pathsep)

if sys.version_info >= (3, 8):  # noqa: UP036 (this runs in the user's interpreter)
    from importlib.machinery import SourceFileLoader

    for _path in filter(None, _paths):
        _name = "stategrade_" + os.path.splitext(os.path.basename(_path))[0]
        if _name in sys.modules:
            continue
        _hook = sys.modules[_name] = type(sys)(_name)
        _hook.__file__ = _path
        try:
            SourceFileLoader(_name, _path).exec_module(_hook)
            _hook.start()
        except Exception as _error:  # the other hooks and the user's program can still run
            sys.stderr.write("stategrade could not start its hook " + _path + ": " + repr(_error) + "\n")

if __name__ == "sitecustomize":
    _ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as _error:
        if getattr(_error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
