"""Runs as a server's Python starts: sets its clock, and then gives way to the interpreter's own `sitecustomize`.

Every Python that the server starts reads this file, so its syntax has to suit them all.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

try:
    import importlib.util

    _init = os.path.join(os.path.dirname(_folder), "__init__.py")
    _spec = importlib.util.spec_from_file_location("stategrade_clock_shim", _init)
    assert _spec is not None
    sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
    importlib.import_module(_spec.name + ".start").start()
except Exception as _problem:  # It leaves no receipt, so the run says that its clock is real.
    sys.stderr.write("stategrade could not set this process's clock: " + repr(_problem) + "\n")

if __name__ == "sitecustomize":
    _ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as _problem:
        if getattr(_problem, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
