"""Standard output and error that outlive their reader, as in `stategrade report … | head`."""

import io
import os
import sys
from collections.abc import Iterable
from typing import Any

from stategrade.core.errors import BadInput


class _Outlet(io.FileIO):
    """Once the reader has gone, the rest is dropped. The command goes on, so its files and exit code are the same."""

    is_lost = False

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.is_lost = True
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise BadInput(f"standard output cannot be written: {error.strerror}") from None
            return len(data)


def prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8", errors="replace"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            if stream is getattr(sys, f"__{name}__") and not stream.isatty():
                outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
                by_line = stream.line_buffering or stream.write_through
                setattr(sys, name, io.TextIOWrapper(outlet, stream.encoding, stream.errors, line_buffering=by_line))


def write_lines(lines: Iterable[str]) -> None:
    """To standard output, as UTF-8 with their own line endings, and only while someone reads them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    outlet = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    for line in lines:
        sys.stdout.write(line)
        if isinstance(outlet, _Outlet) and outlet.is_lost:
            return
