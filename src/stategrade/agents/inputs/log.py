"""Read the log that an agent's or a suite's processes write, and digest each input as it was when first used."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from stategrade.agents.inputs.commands import analyse_program, analyse_shell_command
from stategrade.agents.inputs.digests import (
    AGENT,
    CODE_FILE,
    DIGEST_BY_KIND,
    LOG_OR_CACHE,
    MISSING,
    WRITTEN_BY_RUN,
    digest_state,
)
from stategrade.core.errors import BadInput
from stategrade.core.file_hooks.python_hook import classify_use, read_stamp
from stategrade.core.io.text import digest
from stategrade.core.processes.supervisor import scratch_folder

logger = logging.getLogger(__name__)

_MAX_INPUTS = 10_000
_KINDS = {"read": "file", "missing": "absent", "listed": "folder"}  # by action, where the two differ
SYSTEM_PATH = re.compile(
    r"/(dev|proc|sys|run|var/run|usr/share|etc/(ssl|pki))/|/etc/[\w-]+[-_](release|version)$"
    r"|/etc/(hosts|resolv\.conf|nsswitch\.conf)$|.*/stategrade-((agent-)?\w{8}|[0-9a-f]{16}\.tmp)(/|$)"
)
_KEY_OR_BOOKKEEPING = re.compile(
    r"(.*/)?(\.git|\.npm|\.aws|\.azure|\.ssh|gcloud|secrets?|tsx-\d+|node-compile-cache)/.*"
    r"|.*\.(lock|pid|pem|key|crt|run(-wal|-shm)?)"
    r"|(.*/)?\.?(netrc|pgpass|credentials(\.json)?|([\w-]+[-_])?(token|api[-_]?key)(\.txt|\.json)?)"
)
_PROMPT = re.compile(r".*(prompt|instruction)[^/]*|.*\.(md|j2|jinja2?)", re.IGNORECASE)


class InputLog:
    """This class tracks an agent's inputs or, given `suite`, those of one part of the suite in that folder.

    A suite's data files do not count as inputs.
    """

    def __init__(self, path: Path, *, has_hooks: bool, suite: str | None = None) -> None:
        self.path = path
        self.inputs: dict[str, str] = {}  # a digest for each key, which is `KIND NAME`
        self.owner = "the suite" if suite else AGENT
        self._is_agents = suite is None
        self.edited: list[str] = []  # the files that changed after their first use
        self.peers: list[InputLog] = []  # the run's other logs; their writes are not edits
        self.has_seen_a_hook = False
        self.has_unseen_writers = False  # a program without a hook runs, and may write any file
        self._has_hooks = has_hooks  # whether the programs that its owner starts get hooks
        self.folder = suite or os.getcwd()
        self._position = 0  # bytes of the log that have been read
        self.started_at = path.stat().st_mtime_ns
        self._handled: set[tuple[str, ...]] = set()
        self._written: set[str] = set()
        self._written_by_others: set[str] = set()
        self._maybe_changed: list[str] = []
        self._stamps: dict[str, str] = {}  # of files that no hook watches

    def add_doubt(self, cause: str) -> None:
        """Record a reason why the inputs cannot be fully known."""
        self.inputs[f"unknown {cause}"] = ""

    def expect(self, stored: Mapping[str, str]) -> None:
        """Require the files that the run used before it was resumed to keep their stored content."""
        held = ("file ", "rewritten ")
        self.inputs |= {key: value for key, value in stored.items() if value == WRITTEN_BY_RUN or key.startswith(held)}

    def was_written_in_run(self, path: str) -> bool:
        """Return whether a file has been written since this log was created."""
        return int(read_stamp(path).partition(":")[0] or 0) > self.started_at

    def update(self) -> None:
        """Process the lines that have been logged since the last call, and look for edited files."""
        # A write is logged before it is made, so lines that arrive in the meantime may explain a change.
        if self._process_new_lines():
            self._process_new_lines()
        for key, version in self._stamps.items():
            if self.inputs[key] == WRITTEN_BY_RUN:
                continue
            path = self.path_of(key)
            if key.startswith("database "):
                # SQLite may keep its writes in a second file until the agent's process ends.
                has_pending_writes = not read_stamp(f"{path}-wal").endswith(":0") and os.path.exists(f"{path}-wal")
                if read_stamp(path) != version or has_pending_writes:
                    self._note_rewritten(key)
            elif read_stamp(path) != version and DIGEST_BY_KIND["file"](path) != self.inputs[key]:
                self._maybe_changed.append(key)
        if self._maybe_changed:
            keys, self._maybe_changed = self._maybe_changed, []
            for peer in self.peers:
                peer._process_new_lines()
            for key in keys:
                self._note_change(key)

    def note_end(self) -> None:
        """Record the final content of the files that the agent both reads and writes."""
        self.inputs |= {key: digest_state(self.path_of(key)) for key in self.inputs if key.startswith("rewritten ")}

    def _note_change(self, key: str) -> None:
        """Decide whether a file that changed during the run was edited, or is another program's data."""
        if self.inputs.get(key) == WRITTEN_BY_RUN:
            return
        name = key.partition(" ")[2]
        may_be_data = LOG_OR_CACHE.fullmatch(name) or any(peer.has_unseen_writers for peer in self.peers)
        if CODE_FILE.fullmatch(name) or not (self.has_unseen_writers or (may_be_data and not _PROMPT.fullmatch(name))):
            self.edited.append(name)
            return
        self._note_rewritten(key)
        if not self.has_unseen_writers:
            logger.warning("%s reads %s, which changed during the run and is treated as data", self.owner, name)

    def add(self, uses: Iterable[tuple[str, str]]) -> None:
        """Record the uses that were found in a command line."""
        for action, path in uses:
            if action == "unhooked":
                self.has_unseen_writers = True
                if self._is_agents:
                    self.add_doubt(f"the agent runs {path}, whose files cannot be seen")
            elif action == "program":
                if self._is_agents:
                    self.add_program(path)
            elif action == "link":
                self.inputs.setdefault(
                    f"link {self.relative_name(os.path.abspath(path))}",
                    digest(self.relative_name(os.path.realpath(path))),
                )
            elif action != "matched" and (use := classify_use("read", path)):
                is_code = use[0] == "read" and action == "code"
                self._record_use("read" if is_code else use[0].replace("read", action), use[1], read_stamp(use[1]))
                if is_code and (key := f"file {self.relative_name(use[1])}") in self.inputs:
                    self._stamps.setdefault(key, read_stamp(use[1]))

    def add_program(self, program: str) -> None:
        """Record where a program is, because the same name may lead to another environment next time."""
        if found := shutil.which(program):
            self.inputs.setdefault(f"program {os.path.basename(found)}", digest(self.relative_name(found, inside=True)))

    def _process_new_lines(self) -> bool:
        lines = self._read_new_lines()
        for line in lines:
            self._maybe_changed += self._record_use(*line)
        return bool(lines)

    def _read_new_lines(self) -> list[tuple[str, ...]]:
        try:
            if self.path.stat().st_size == self._position:
                return []
            with self.path.open("rb") as file:
                file.seek(self._position)
                data = file.read().rpartition(b"\n")[0]
            self._position += len(data) + bool(data)
            lines = dict.fromkeys(tuple(json.loads(os.fsdecode(line))) for line in dict.fromkeys(data.splitlines()))
        except (OSError, ValueError):
            self.add_doubt(f"the log of the files that {self.owner} used could not be kept")
            return []
        fresh = [line for line in lines if line not in self._handled]
        self._handled.update(fresh)
        return fresh

    def _record_use(self, action: str, path: str, version: str) -> list[str]:
        """Record one use of a path. Return a list with the input's key if it has changed, or else an empty list."""
        if action == "watching":
            self.has_seen_a_hook = True
            return []
        if action == "found":  # only `stamps.py` minds that a file existed
            return []
        if action == "started":
            words = path.split("\0")
            is_shell_line = len(words) == 1 and " " in path
            self.add(
                analyse_shell_command(path, self._has_hooks)
                if is_shell_line
                else analyse_program(words, self._has_hooks)
            )
            return []
        name = self.relative_name(path, inside=self._is_agents and action in ("package", "site"))
        is_code = bool(CODE_FILE.fullmatch(name))
        if SYSTEM_PATH.match(path) and not path.startswith(self.folder + os.sep):
            return []
        if action in ("wrote", "output"):  # "output" is what stategrade and the suite write
            self._note_write(name, is_own=action == "wrote")
            for peer in self.peers:
                peer._note_write(peer.relative_name(path), is_own=False)
            return []
        if action == "read" and classify_use(action, path) is None:
            return []  # such as our own files for Node
        kind = _KINDS.get(action, action)
        if kind == "file" and not version:
            kind = "absent"
        if not self._is_input(kind, name):
            return []
        key = f"{kind} {name}"
        if self.inputs.get(key) == WRITTEN_BY_RUN or (key in self.inputs and kind != "file"):
            return []
        if name in self._written:
            if os.path.exists(path):  # so it may still be there when the run is resumed
                self._note_rewritten(key)
            return []
        now = MISSING if kind == "absent" else DIGEST_BY_KIND[kind](path)
        if kind == "file" and now == MISSING and os.path.isfile(path) and os.access(path, os.R_OK):
            self.add_doubt(f"{self.owner}'s file {name} could not be read")  # for example, no free descriptors
            return []
        if kind in ("file", "database") and now == MISSING and not (key in self.inputs or is_code):
            return []  # a folder, a pipe, or a temporary file that has gone
        if self.record(key, self.inputs.get(key, now)) and kind == "database":
            self._stamps[key] = version
        has_changed = self.inputs.get(key, now) != now or self.inputs.get(f"absent {name}") == MISSING
        return [key] if kind == "file" and (has_changed or read_stamp(path) != version) else []

    def _is_input(self, kind: str, name: str) -> bool:
        if kind in ("site", "database") and not self._is_agents:
            return False
        if kind in ("package", "site") or CODE_FILE.fullmatch(name):
            return True
        if kind == "folder":
            name += "/"
        if LOG_OR_CACHE.fullmatch(name):
            # Ignore the many misses of a cache. Only what the agent finds there is an input.
            is_found = kind in ("file", "database") or bool(_PROMPT.fullmatch(name))
            return self._is_agents and is_found and not _KEY_OR_BOOKKEEPING.fullmatch(name)
        return not _KEY_OR_BOOKKEEPING.fullmatch(name)

    def _note_write(self, name: str, *, is_own: bool) -> None:
        if CODE_FILE.fullmatch(name) and self.inputs.get(f"file {name}", WRITTEN_BY_RUN) != WRITTEN_BY_RUN:
            return  # rewriting code that has been loaded is an edit, whoever makes it
        folder = os.path.dirname(name) or "."
        self._written.update([name, folder])
        if not is_own:
            self._written_by_others.add(name)
        for key in (f"file {name}", f"database {name}", f"absent {name}", f"folder {folder}", f"absent {folder}"):
            if self.inputs.get(key, WRITTEN_BY_RUN) != WRITTEN_BY_RUN:
                self._note_rewritten(key)

    def _note_rewritten(self, key: str) -> None:
        """Stop requiring a file to keep its first content. If the agent reads its own writes, digest the result."""
        kind, _, name = key.partition(" ")
        is_state = self._is_agents and kind in ("file", "database") and name not in self._written_by_others
        if self.record(key, WRITTEN_BY_RUN) and is_state:
            self.record(f"rewritten {name}", digest_state(self.path_of(key)))

    def record(self, key: str, value: str) -> bool:
        """Store a digest, and return whether there was room for it."""
        if key not in self.inputs and len(self.inputs) >= _MAX_INPUTS:
            self.add_doubt(f"{self.owner} uses more than {_MAX_INPUTS:,} files")
            return False
        self.inputs[key] = value
        return True

    def relative_name(self, path: str, *, inside: bool = False) -> str:
        """Return a path relative to the working folder, so that a project can be moved.

        With `inside`, a path outside that folder stays absolute.
        """
        path = os.path.abspath(path)
        stays = inside and not path.startswith(self.folder + os.sep)
        is_on_another_drive = os.path.splitdrive(path)[0] != os.path.splitdrive(self.folder)[0]
        return path if stays or is_on_another_drive else os.path.relpath(path, self.folder).replace(os.sep, "/")

    def path_of(self, key: str) -> str:
        return os.path.join(self.folder, key.partition(" ")[2])


def create_logs(stack: ExitStack, *names: str) -> Path:
    """Create a temporary folder with an empty log for each name."""
    try:
        folder = stack.enter_context(scratch_folder())
        for name in names:
            (folder / name).touch()
    except OSError as error:
        raise BadInput(f"no temporary file can be made: {error.strerror}; free some space, or set TMPDIR") from None
    return folder
