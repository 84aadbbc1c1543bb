"""Watches the files that a suite's tools, servers and checks load, as an own agent's are watched."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from stategrade.agents.inputs.commands import folders_of, is_source, sources_in, uses_of_program
from stategrade.agents.inputs.digests import MISSING, ON_DISK, OWN, Differences, compare, file_digest
from stategrade.agents.inputs.functions import files_of
from stategrade.agents.inputs.log import InputLog, new_logs
from stategrade.core.concurrency import setting
from stategrade.core.file_hooks import python_hook
from stategrade.core.file_hooks.suite_files import PARTS, SuiteFiles

SuiteInputs = dict[str, dict[str, str]]  # by part
_PLACE = "place"  # the key of the suite's folder, from which its files are named
_current = ContextVar["SuiteWatch | None"]("suite_watch", default=None)


class SuiteWatch:
    def __init__(self, files: SuiteFiles, logs: Path) -> None:
        self.files, self._folder = files, str(files.folder)
        self.logs = {part: InputLog(logs / part, has_hooks=part == "servers", suite=self._folder) for part in PARTS}
        self._searched: set[str] = set()  # the parts whose folders have been
        for part, log in self.logs.items():
            log.peers = [other for other in self.logs.values() if other is not log]
            imported = filter(None, (python_hook.classified("read", file) for file in files_of(files.modules[part])))
            for use in sorted({*files.uses[part], *imported}, key=lambda use: use[0] != "wrote"):
                python_hook.append(str(log.path), *use)
        for command in files.commands:
            words = [word.replace("{python}", sys.executable) for word in command]
            keeps_hooks = not any(word.startswith(("PYTHONPATH=", "NODE_OPTIONS=")) for word in words)
            self.logs["servers"].add(uses_of_program(words, keeps_hooks, self._folder))

    @property
    def inputs(self) -> SuiteInputs:
        return {part: {_PLACE: self._folder, **log.inputs} for part, log in self.logs.items() if log.inputs}

    def catch_up(self) -> None:
        """Take in what has been used. Every server must have been started once."""
        for part, log in self.logs.items():
            log.catch_up()
            if part == "servers" and self.files.commands and not log.has_seen_a_hook:
                log.has_unseen_writers = True
            if log.has_unseen_writers and part not in self._searched:
                self._searched.add(part)
                self._note_sources(log, with_servers=part == "servers")

    def note_end(self) -> None:
        self.catch_up()
        for log in self.logs.values():
            data = (key for key in log.inputs if key.startswith("source ") and not is_source(key))
            log.inputs |= {key: OWN for key in data if log.is_new(log.path_of(key))}

    def differences(self, stored: SuiteInputs) -> dict[str, Differences]:
        """Compare a run's inputs with today's, which then take in the run's."""
        self.catch_up()
        found = {}
        for part, inputs in stored.items():
            log, earlier = self.logs[part], self._moved_here(inputs)
            found[part], today = compare(earlier, log.inputs, self._folder, {}, owner=log.owner)
            found[part].doubts += _replacements(earlier, log.inputs, part)
            log.inputs |= {key: now for key, now in today.items() if now != MISSING or key.startswith("absent ")}
        return found

    def _note_sources(self, log: InputLog, *, with_servers: bool) -> None:
        """Record the files around a program that does not report those that it loads."""
        commands = self.files.commands if with_servers else []
        folders = {self._folder, *(found for command in commands for found in folders_of(command, self._folder))}
        # Tasks and checks have digests of their own, and `regrade` lets them change.
        known = {path for part in ("tasks", "checks") for _, path in self.files.uses[part]}
        known |= {str(self.files.folder / name) for name in ("suite.yaml", "suite.yml")}
        sources = {file for folder in folders for file in sources_in(folder)} - known
        for path in sorted(sources.union(filter(None, (shutil.which(command[0]) for command in commands)))):
            is_data = not is_source(path) and log.is_new(path)
            log.record(f"source {log.name_of(path)}", OWN if is_data else file_digest(path))

    def _moved_here(self, stored: Mapping[str, str]) -> dict[str, str]:
        """Rename the files that stayed where they were when the suite was moved."""
        renamed = {}
        for key, value in stored.items():
            kind, _, name = key.partition(" ")
            if kind in ON_DISK and name.startswith("../") and not os.path.exists(self.files.folder / name):
                there = os.path.normpath(os.path.join(stored[_PLACE], name))
                name = self.logs["tools"].name_of(there) if os.path.exists(there) else name
            if key != _PLACE:
                renamed[f"{kind} {name}"] = value
        return renamed


@contextmanager
def watching_suite(files: SuiteFiles | None) -> Iterator[SuiteWatch | None]:
    """Watch a suite from before its servers start. Inside another such block, go on with that one."""
    if files is None or files.is_bundled:
        yield None
    elif (outer := _current.get()) is not None and outer.files is files:
        yield outer
    else:
        with ExitStack() as stack:
            watch = SuiteWatch(files, logs := new_logs(stack, *PARTS))
            with setting(_current, watch), files.logging_to(logs):
                yield watch


def _replacements(stored: Mapping[str, str], loaded: Mapping[str, str], part: str) -> Iterator[str]:
    """Yield the new sources that may take an earlier one's place. Other tasks may well load other files."""
    unused = {_module_name(key): stored[key] for key in stored.keys() - loaded.keys() if key.startswith("file ")}
    was_searched = any(key.startswith("source ") for key in stored)
    for key in sorted(filter(is_source, loaded.keys() - stored.keys())):
        kind, _, name = key.partition(" ")
        if kind == "file" and unused.get(_module_name(key), loaded[key]) not in (loaded[key], OWN):
            yield f"the suite's {part} now load {name}"
        elif kind == "source" and was_searched:
            yield f"{name} is new, and may be a part of the suite's {part}"


def _module_name(key: str) -> str:
    return os.path.basename(key.partition(" ")[2].removesuffix("/__init__.py"))
