"""A clock that stands still."""

import ctypes
import datetime
import gc
import os
import sys
import sysconfig
import time
from typing import Any


def hold_clock(moment: float, reads: set[str] | None = None) -> None:
    """`reads` is given each place in the server's own code that asks for the time."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

    def read() -> float:
        if reads is not None and (caller := sys._getframe(1).f_back) is not None:
            file, package = caller.f_code.co_filename, str(caller.f_globals.get("__package__")).partition(".")[0]
            own = str(getattr(sys.modules["__main__"], "__package__", None) or ".").partition(".")[0]
            if not file.startswith((*libraries, "<")) or (own and package == own):
                reads.add(f"{os.path.basename(file)}:{caller.f_lineno}")
        return moment

    def now(cls: Any, tz: Any = None) -> Any:
        return cls.fromtimestamp(read(), tz)

    def utcnow(cls: Any) -> Any:
        return cls.fromtimestamp(read(), datetime.timezone.utc).replace(tzinfo=None)  # noqa: UP017

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(read())

    # The built-in classes are changed in place. With subclasses, pydantic and isinstance would see other types.
    for cls, methods in ((datetime.datetime, {"now": now, "utcnow": utcnow}), (datetime.date, {"today": today})):
        gc.get_referents(cls.__dict__)[0].update({name: classmethod(method) for name, method in methods.items()})
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))

    # Static, because classes such as logging.Formatter keep these as attributes.
    gmtime, localtime, strftime = time.gmtime, time.localtime, time.strftime
    vars(time).update(
        time=staticmethod(lambda: read()),
        time_ns=staticmethod(lambda: int(read() * 10**9)),
        gmtime=staticmethod(lambda seconds=None: gmtime(moment if seconds is None else seconds)),
        localtime=staticmethod(lambda seconds=None: localtime(moment if seconds is None else seconds)),
        strftime=staticmethod(lambda pattern, when=None: strftime(pattern, when or localtime(moment))),
    )
