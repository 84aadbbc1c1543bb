"""Record the files that a suite's Python code uses in this process, and which part of the suite uses each."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import get_ident
from types import FrameType, ModuleType

from stategrade.core.concurrency import set_context_var
from stategrade.core.file_hooks import python_hook
from stategrade.core.file_hooks.variables import suite_logs

SUITE_PARTS = ("tools", "servers", "checks")  # A backend's `reset` and `snapshot` count as tools.
_PACKAGE = Path(__file__).parents[2]
# Our own files that call a suite's code, each with the part that it calls.
_CALLERS = {
    str(_PACKAGE / "sandbox" / "tools" / "python.py"): "tools",
    str(_PACKAGE / "suites" / "checks.py"): "checks",
}

# This outlives a `SuiteFiles`: modules stay cached, so a suite that is loaded again does not read its files again.
_uses_by_folder: dict[Path, dict[str, set[tuple[str, str]]]] = defaultdict(lambda: defaultdict(set))


class SuiteFiles:
    """This records the files that one suite's tools, servers and checks use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.is_bundled = self.folder.is_relative_to(_PACKAGE.resolve())
        self.uses = _uses_by_folder[self.folder]  # actions and paths, by part
        self.modules: dict[str, list[ModuleType]] = defaultdict(list)  # the suite's own, by part
        self.commands: list[Sequence[str]] = []  # of its servers
        self._parts = dict(_CALLERS)  # maps a source file to the part that it belongs to
        self._loading: str | None = None
        self._logs: Path | None = None
        self._logged: set[tuple[str, ...]] = set()

    @contextmanager
    def loading(self, part: str) -> Iterator[str]:
        """Record the files that this thread uses under `part`. A nested block keeps the outer block's part."""
        if self._loading or self.is_bundled:
            yield self._loading or part
            return
        thread = get_ident()
        self._loading = part

        def listener(action: str, path: str) -> None:
            if get_ident() == thread and action != "set" and (use := python_hook.classify_use(action, path)):
                self.uses[part].add(use)

        try:
            with python_hook.listening(listener):
                yield part
        finally:
            self._loading = None

    def record_loaded(self, part: str, file: Path, modules: Iterable[ModuleType]) -> None:
        """Record a file that the suite names, and the suite's own modules that the file imported."""
        self._parts.setdefault(str(file), part)
        self.modules[part] += modules

    def log_imports(self, part: str, files: Iterable[Path]) -> None:
        """Log the modules that an attempt imports.

        Each module is compiled only once, so the hooks do not see later imports of it.
        """
        for file in files:
            if (part, str(file)) not in self._logged:
                self._logged.add((part, str(file)))
                self._log(part, "read", str(file))

    @contextmanager
    def logging_to(self, logs: Path | None) -> Iterator[None]:
        """Append the files that each part uses, here and in servers, to a log named after the part in `logs`."""
        if logs is None:
            yield
            return
        self._logs = logs
        self._logged = set()
        try:
            with python_hook.listening(self._on_use), set_context_var(suite_logs, logs):
                yield
        finally:
            self._logs = None

    def _on_use(self, action: str, path: str) -> None:
        if action not in ("set", "database") and (part := self._find_part(sys._getframe(1))) in SUITE_PARTS:
            self._log(part, action, path)

    def _log(self, part: str, action: str, path: str) -> None:
        if self._logs is None or (use := python_hook.classify_use(action, path)) is None:
            return
        version = (part, *use, python_hook.read_stamp(use[1]) if use[0] == "read" else "")
        if version not in self._logged:
            self._logged.add(version)
            self.uses[part].add(use)
            python_hook.append(str(self._logs / part), *use)

    def _find_part(self, frame: FrameType | None) -> str:
        """Return the part of the suite that is running in this call stack, or "" if none is."""
        part = ""
        while frame is not None:
            if named := self._parts.get(frame.f_globals.get("__file__") or ""):
                return named
            if type(frame.f_builtins) is not dict:  # a suite's own module, as in a thread that a tool has started
                part = "tools"
            frame = frame.f_back
        return part
