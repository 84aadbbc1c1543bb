"""Freeze the server's clock."""

import os
import runpy
import sys
import sysconfig
from pathlib import Path
from types import FrameType

# Loaded by its path, since this interpreter has no stategrade.
_SHIM = str(Path(__file__).parents[3] / "sandbox" / "clock" / "shim" / "python_clock.py")


def hold_clock(moment: float, reads: set[str]) -> None:
    """Freeze the clock at `moment`. Add to `reads` each place in the server's own code that reads the time."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

    def read() -> float:
        caller: FrameType | None = sys._getframe(1)
        while caller is not None and caller.f_code.co_filename == _SHIM:
            caller = caller.f_back
        if caller is not None:
            file, package = caller.f_code.co_filename, str(caller.f_globals.get("__package__")).partition(".")[0]
            main_package = str(getattr(sys.modules["__main__"], "__package__", None) or ".").partition(".")[0]
            if not file.startswith((*libraries, "<")) or (main_package and package == main_package):
                reads.add(f"{os.path.basename(file)}:{caller.f_lineno}")
        return moment

    runpy.run_path(_SHIM)["set_clock"](read)
