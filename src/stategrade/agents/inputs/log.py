"""Reads the log that an agent's processes write, and keeps a digest of each input as it was first used."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from stategrade.agents.inputs.commands import uses_in, uses_of_program
from stategrade.agents.inputs.digests import CODE, MISSING
from stategrade.agents.inputs.hooks.python_hook import classified, stamp
from stategrade.agents.inputs.record import ON_DISK, OWN
from stategrade.core.files import digest

MOST_INPUTS = 10_000
_KINDS = {"read": "file", "missing": "absent", "listed": "folder"}  # by action, where the two differ
_OF_THE_MACHINE = re.compile(
    r"/(dev|proc|sys|run|var/run|usr/share|etc/(ssl|pki))/|/etc/[\w-]+[-_](release|version)$|.*/stategrade-(agent-)?\w{8}(/|$)"
)
_LOG_CACHE_OR_KEY = re.compile(
    r"(.*/)?(\.?(\w+[-_])?caches?|logs?|\.git|\.aws|\.azure|\.ssh|gcloud|secrets?|tsx-\d+)/.*"
    r"|.*\.(log|lock|pid|pem|key|crt|run(-wal|-shm)?)"
    r"|(.*/)?\.?(netrc|pgpass|credentials(\.json)?|([\w-]+[-_])?(token|api[-_]?key)(\.txt|\.json)?)"
)


class InputLog:
    def __init__(self, path: Path, *, has_hooks: bool) -> None:
        self.path, self.inputs = path, dict[str, str]()
        self.edited: list[str] = []  # the files that changed after their first use
        self.has_seen_a_hook = False
        self._has_hooks = has_hooks  # in the programs that the agent starts
        self._has_unseen_writers = False
        self.folder, self._position = os.getcwd(), 0
        self._handled: set[tuple[str, ...]] = set()
        self._written: set[str] = set()
        self._stamps: dict[str, str] = {}  # of files that no hook watches

    def doubt(self, cause: str) -> None:
        self.inputs[f"unknown {cause}"] = ""

    def expect(self, stored: Mapping[str, str]) -> None:
        """Hold the files that an earlier sitting used to what they were then."""
        self.inputs |= {key: value for key, value in stored.items() if value == OWN or key.startswith("file ")}

    def catch_up(self) -> None:
        """Take in the lines that have been logged since the last call."""
        suspects: list[str] = []
        # A write is logged before it is made, so the lines that come in meanwhile may explain a change.
        for _ in range(2):
            for action, path, version in self._new_lines():
                suspects += self._take(action, path, version)
        for key, version in self._stamps.items():
            if self.inputs[key] == OWN:
                continue
            path = self._path_of(key)
            if key.startswith("database "):
                # SQLite may keep its writes in a second file until the agent's process ends.
                if stamp(path) != version or (
                    not stamp(f"{path}-wal").endswith(":0") and os.path.exists(f"{path}-wal")
                ):
                    self.inputs[key] = OWN
            elif stamp(path) != version and ON_DISK["file"](path) != self.inputs[key]:
                suspects.append(key)
        for key in suspects:
            if self._has_unseen_writers and not CODE.fullmatch(key):
                self.inputs[key] = OWN
            elif self.inputs.get(key) != OWN:
                self.edited.append(key.partition(" ")[2])

    def add(self, uses: Iterable[tuple[str, str]]) -> None:
        """Take in what a command line shows."""
        for action, path in uses:
            if action == "unhooked":
                self._has_unseen_writers = True
                self.doubt(f"the agent runs {path}, whose files cannot be seen")
            elif action == "program":
                self.add_program(path)
            elif use := classified("read", path):
                is_code = use[0] == "read" and action == "code"
                self._take("read" if is_code else use[0].replace("read", action), use[1], stamp(use[1]))
                if is_code and (key := f"file {self._name_of(use[1])}") in self.inputs:
                    self._stamps.setdefault(key, stamp(use[1]))

    def add_program(self, program: str) -> None:
        """Note where a program is, since the same name may lead to another environment next time."""
        if found := shutil.which(program):
            self.inputs.setdefault(f"program {os.path.basename(found)}", digest(self._name_of(found, inside=True)))

    def _new_lines(self) -> list[tuple[str, ...]]:
        try:
            if self.path.stat().st_size == self._position:
                return []
            with self.path.open("rb") as file:
                file.seek(self._position)
                data = file.read().rpartition(b"\n")[0]
            self._position += len(data) + bool(data)
            lines = dict.fromkeys(tuple(json.loads(os.fsdecode(line))) for line in dict.fromkeys(data.splitlines()))
        except (OSError, ValueError):
            self.doubt("the log of the files that the agent used could not be kept")
            return []
        fresh = [line for line in lines if line not in self._handled]
        self._handled.update(fresh)
        return fresh

    def _take(self, action: str, path: str, version: str) -> list[str]:
        """Record one use. Returns the input's key if it is not what it was."""
        if action == "watching":
            self.has_seen_a_hook = True
            return []
        if action == "started":
            words = path.split("\0")
            is_a_line = len(words) == 1 and " " in path
            self.add(uses_in(path, self._has_hooks) if is_a_line else uses_of_program(words, self._has_hooks))
            return []
        name = self._name_of(path, inside=action in ("package", "site"))
        is_code = bool(CODE.fullmatch(name))
        if _OF_THE_MACHINE.match(path) and not path.startswith(self.folder + os.sep):
            return []
        if action == "wrote":
            self._note_write(name, is_code)
            return []
        kind = _KINDS.get(action, action)
        if kind == "file" and not version:
            kind = "absent"
        if (
            kind not in ("package", "site")
            and not is_code
            and _LOG_CACHE_OR_KEY.fullmatch(name + "/" * (kind == "folder"))
        ):
            return []
        key = f"{kind} {name}"
        if self.inputs.get(key) == OWN or (key in self.inputs and kind != "file"):
            return []
        if name in self._written:
            if os.path.exists(path):  # and so may be there for the next sitting
                self._set(key, OWN)
            return []
        now = MISSING if kind == "absent" else ON_DISK[kind](path)
        if kind == "file" and now == MISSING and os.path.isfile(path) and os.access(path, os.R_OK):
            self.doubt(f"the agent's file {name} could not be read")  # for lack of descriptors, say
            return []
        if kind in ("file", "database") and now == MISSING and not (key in self.inputs or is_code):
            return []  # a folder, a pipe, or a temporary file that has gone
        if self._set(key, self.inputs.get(key, now)) and kind == "database":
            self._stamps[key] = version
        is_another = self.inputs.get(key, now) != now or self.inputs.get(f"absent {name}") == MISSING
        return [key] if kind == "file" and (is_another or stamp(path) != version) else []

    def _note_write(self, name: str, is_code: bool) -> None:
        if is_code and self.inputs.get(f"file {name}", OWN) != OWN:
            return  # rewriting code that has been loaded is an edit, whoever makes it
        folder = os.path.dirname(name) or "."
        self._written.update([name, folder])
        for key in (f"file {name}", f"database {name}", f"absent {name}", f"folder {folder}", f"absent {folder}"):
            if key in self.inputs:
                self.inputs[key] = OWN

    def _set(self, key: str, value: str) -> bool:
        if key not in self.inputs and len(self.inputs) >= MOST_INPUTS:
            self.doubt(f"the agent uses more than {MOST_INPUTS:,} files")
            return False
        self.inputs[key] = value
        return True

    def _name_of(self, path: str, *, inside: bool = False) -> str:
        """Name a path from the working folder, so that a project may move. With `inside`, only one that is in it."""
        path = os.path.abspath(path)
        stays = inside and not path.startswith(self.folder + os.sep)
        is_on_another_drive = os.path.splitdrive(path)[0] != os.path.splitdrive(self.folder)[0]
        return path if stays or is_on_another_drive else os.path.relpath(path, self.folder).replace(os.sep, "/")

    def _path_of(self, key: str) -> str:
        return os.path.join(self.folder, key.partition(" ")[2])
