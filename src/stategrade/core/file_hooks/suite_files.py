"""Notes the files that a suite's Python uses in this process, and whether its tools or its checks use them."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import get_ident
from types import FrameType, ModuleType

from stategrade.core.concurrency import setting
from stategrade.core.file_hooks import python_hook
from stategrade.core.file_hooks.variables import suite_logs

PARTS = ("tools", "servers", "checks")  # A backend's `reset` and `snapshot` count as tools.
_PACKAGE = Path(__file__).parents[2]
_CALLERS = {str(_PACKAGE / "sandbox" / "tools.py"): "tools", str(_PACKAGE / "suites" / "checks.py"): "checks"}

# Modules and their caches outlast a suite, so one that is loaded again would not be seen to use their files.
_uses_by_folder: dict[Path, dict[str, set[tuple[str, str]]]] = defaultdict(lambda: defaultdict(set))


class SuiteFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.is_bundled = self.folder.is_relative_to(_PACKAGE.resolve())
        self.uses = _uses_by_folder[self.folder]  # actions and paths, by part
        self.modules: dict[str, list[ModuleType]] = defaultdict(list)  # the suite's own, by part
        self.commands: list[Sequence[str]] = []  # of its servers
        self._parts = dict(_CALLERS)  # by the file of a frame
        self._loading: str | None = None
        self._logs: Path | None = None
        self._told: set[tuple[str, ...]] = set()

    @contextmanager
    def loading(self, part: str) -> Iterator[str]:
        """Note what this thread uses as the part's. Inside another such block, go on with that one's part."""
        if self._loading or self.is_bundled:
            yield self._loading or part
            return
        thread, self._loading = get_ident(), part

        def listener(action: str, path: str) -> None:
            if get_ident() == thread and action != "set" and (use := python_hook.classified(action, path)):
                self.uses[part].add(use)

        try:
            with python_hook.listening(listener):
                yield part
        finally:
            self._loading = None

    def note_loaded(self, part: str, file: Path, modules: Iterable[ModuleType]) -> None:
        """Note a file that the suite names, with the suite's own modules that it has imported."""
        self._parts.setdefault(str(file), part)
        self.modules[part] += modules

    def note_imports(self, part: str, files: Iterable[Path]) -> None:
        """Log an attempt's modules. Each is compiled only once, so no hook sees who else imports it."""
        for file in files:
            if (part, str(file)) not in self._told:
                self._told.add((part, str(file)))
                self._log(part, "read", str(file))

    @contextmanager
    def logging_to(self, logs: Path | None) -> Iterator[None]:
        """Append what each part uses, here and in servers, to the file of its name in `logs`."""
        if logs is None:
            yield
            return
        self._logs, self._told = logs, set()
        try:
            with python_hook.listening(self._listen), setting(suite_logs, logs):
                yield
        finally:
            self._logs = None

    def _listen(self, action: str, path: str) -> None:
        if action not in ("set", "database") and (part := self._part_of(sys._getframe(1))) in PARTS:
            self._log(part, action, path)

    def _log(self, part: str, action: str, path: str) -> None:
        if self._logs is None or (use := python_hook.classified(action, path)) is None:
            return
        if (version := (part, *use, python_hook.stamp(use[1]) if use[0] == "read" else "")) not in self._told:
            self._told.add(version)
            self.uses[part].add(use)
            python_hook.append(str(self._logs / part), *use)

    def _part_of(self, frame: FrameType | None) -> str:
        part = ""
        while frame is not None:
            if named := self._parts.get(frame.f_globals.get("__file__") or ""):
                return named
            if type(frame.f_builtins) is not dict:  # a suite's own module, as in a thread that a tool has started
                part = "tools"
            frame = frame.f_back
        return part
