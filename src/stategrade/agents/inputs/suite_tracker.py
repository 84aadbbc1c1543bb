"""Track the files that a suite's tools, servers and checks load, in the same way as an own agent's."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from stategrade.agents.inputs.commands import analyse_program, find_source_folders, find_sources, is_source
from stategrade.agents.inputs.digests import (
    DIGEST_BY_KIND,
    MISSING,
    WRITTEN_BY_RUN,
    Differences,
    compare_inputs,
    digest_file,
)
from stategrade.agents.inputs.functions import find_module_files
from stategrade.agents.inputs.log import InputLog, create_logs
from stategrade.core.concurrency import set_context_var
from stategrade.core.file_hooks import python_hook
from stategrade.core.file_hooks.suite_files import SUITE_PARTS, SuiteFiles

SuiteInputs = dict[str, dict[str, str]]  # by part
_FOLDER_KEY = "place"  # holds the suite's folder, to which file names are relative
_current = ContextVar["SuiteInputTracker | None"]("suite_watch", default=None)


class SuiteInputTracker:
    """This class keeps one `InputLog` for each part of a suite."""

    def __init__(self, files: SuiteFiles, logs: Path) -> None:
        self.files, self._folder = files, str(files.folder)
        self.logs = {
            part: InputLog(logs / part, has_hooks=part == "servers", suite=self._folder) for part in SUITE_PARTS
        }
        self._searched_parts: set[str] = set()
        for part, log in self.logs.items():
            log.peers = [other for other in self.logs.values() if other is not log]
            imported = filter(
                None, (python_hook.classify_use("read", file) for file in find_module_files(files.modules[part]))
            )
            for use in sorted({*files.uses[part], *imported}, key=lambda use: use[0] != "wrote"):
                python_hook.append(str(log.path), *use)
        for command in files.commands:
            words = [word.replace("{python}", sys.executable) for word in command]
            keeps_hooks = not any(word.startswith(("PYTHONPATH=", "NODE_OPTIONS=")) for word in words)
            self.logs["servers"].add(analyse_program(words, keeps_hooks, self._folder))

    @property
    def inputs(self) -> SuiteInputs:
        return {part: {_FOLDER_KEY: self._folder, **log.inputs} for part, log in self.logs.items() if log.inputs}

    def update(self) -> None:
        """Process the uses logged so far. Every server must have been started once."""
        for part, log in self.logs.items():
            log.update()
            if part == "servers" and self.files.commands and not log.has_seen_a_hook:
                log.has_unseen_writers = True
            if log.has_unseen_writers and part not in self._searched_parts:
                self._searched_parts.add(part)
                self._note_sources(log, with_servers=part == "servers")

    def note_end(self) -> None:
        self.update()
        for log in self.logs.values():
            data = (key for key in log.inputs if key.startswith("source ") and not is_source(key))
            log.inputs |= {key: WRITTEN_BY_RUN for key in data if log.was_written_in_run(log.path_of(key))}

    def compare_with(self, stored: SuiteInputs) -> dict[str, Differences]:
        """Compare a stored run's inputs with the current ones, then add the stored ones to those being tracked."""
        self.update()
        found = {}
        for part, inputs in stored.items():
            log, earlier = self.logs[part], self._adjust_for_move(inputs)
            found[part], current = compare_inputs(earlier, log.inputs, self._folder, {}, owner=log.owner)
            found[part].doubts += _find_replacements(earlier, log.inputs, part)
            log.inputs |= {key: now for key, now in current.items() if now != MISSING or key.startswith("absent ")}
        return found

    def _note_sources(self, log: InputLog, *, with_servers: bool) -> None:
        """Record the files next to a program that does not report which files it loads."""
        commands = self.files.commands if with_servers else []
        folders = {
            self._folder,
            *(found for command in commands for found in find_source_folders(command, self._folder)),
        }
        # Tasks and checks have digests of their own, and `regrade` lets them change.
        known = {path for part in ("tasks", "checks") for _, path in self.files.uses[part]}
        known |= {str(self.files.folder / name) for name in ("suite.yaml", "suite.yml")}
        sources = {file for folder in folders for file in find_sources(folder)} - known
        for path in sorted(sources.union(filter(None, (shutil.which(command[0]) for command in commands)))):
            is_data = not is_source(path) and log.was_written_in_run(path)
            log.record(f"source {log.relative_name(path)}", WRITTEN_BY_RUN if is_data else digest_file(path))

    def _adjust_for_move(self, stored: Mapping[str, str]) -> dict[str, str]:
        """Rename the inputs that stayed where they were when the suite was moved."""
        renamed = {}
        for key, value in stored.items():
            kind, _, name = key.partition(" ")
            if kind in DIGEST_BY_KIND and name.startswith("../") and not os.path.exists(self.files.folder / name):
                there = os.path.normpath(os.path.join(stored[_FOLDER_KEY], name))
                name = self.logs["tools"].relative_name(there) if os.path.exists(there) else name
            if key != _FOLDER_KEY:
                renamed[f"{kind} {name}"] = value
        return renamed


@contextmanager
def track_suite_inputs(files: SuiteFiles | None) -> Iterator[SuiteInputTracker | None]:
    """Track a suite's inputs, starting before its servers do. A nested block reuses the outer tracker."""
    if files is None or files.is_bundled:
        yield None
    elif (outer := _current.get()) is not None and outer.files is files:
        yield outer
    else:
        with ExitStack() as stack:
            logs = create_logs(stack, *SUITE_PARTS)
            watch = SuiteInputTracker(files, logs)
            with set_context_var(_current, watch), files.logging_to(logs):
                yield watch


def _find_replacements(stored: Mapping[str, str], loaded: Mapping[str, str], part: str) -> Iterator[str]:
    """Yield a message for each new source that may replace an earlier one. Other new files are not reported."""
    unused = {_module_name(key): stored[key] for key in stored.keys() - loaded.keys() if key.startswith("file ")}
    was_searched = any(key.startswith("source ") for key in stored)
    for key in sorted(filter(is_source, loaded.keys() - stored.keys())):
        kind, _, name = key.partition(" ")
        if kind == "file" and unused.get(_module_name(key), loaded[key]) not in (loaded[key], WRITTEN_BY_RUN):
            yield f"the suite's {part} now load {name}"
        elif kind == "source" and was_searched:
            yield f"{name} is new, and may be a part of the suite's {part}"


def _module_name(key: str) -> str:
    return os.path.basename(key.partition(" ")[2].removesuffix("/__init__.py"))
