"""Stamp every file that a suite has used, so that a later command can tell that none has changed.

Resuming a run overlooks data, secrets and caches, since it would refuse too often. This overlooks nothing, since a
false alarm only costs time.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from stategrade.agents.inputs.commands import analyse_program
from stategrade.agents.inputs.log import SYSTEM_PATH
from stategrade.agents.inputs.suite_tracker import SuiteInputTracker
from stategrade.core.file_hooks.suite_files import SUITE_PARTS
from stategrade.core.io.text import digest


def stamp_inputs(watch: SuiteInputTracker) -> dict[str, str] | None:
    """Return a stamp for each `KIND PATH`. Return None if a use may be unseen, or a file has changed meanwhile."""
    watch.update()
    logs = watch.logs.values()
    if any(log.has_unseen_writers or any(key.startswith("unknown ") for key in log.inputs) for log in logs):
        return None
    folder, started = str(watch.files.folder), min(log.started_at for log in logs)
    uses = {use for part in SUITE_PARTS for use in watch.files.uses[part]}
    uses |= {tuple(json.loads(os.fsdecode(line))[:2]) for log in logs for line in log.path.read_bytes().splitlines()}
    for command in watch.files.commands:
        uses.update(analyse_program([word.replace("{python}", sys.executable) for word in command], True, folder))
    written = {path for action, path in uses if action == "wrote"}
    stamps = {}
    for action, used in uses:
        if (SYSTEM_PATH.match(used) and not used.startswith(folder + os.sep)) or (action == "code" and used in written):
            continue
        for kind, path in _list_inputs(action, used, folder):
            with suppress(OSError):
                if kind == "file" and os.stat(path).st_ctime_ns > started:
                    return None
            stamps[f"{kind} {path}"] = _STAMP_BY_KIND[kind](path)
    return stamps


def are_unchanged(stamps: Mapping[str, str]) -> bool:
    inputs = ((*key.split(" ", 1), stamp) for key, stamp in stamps.items())
    return all(_STAMP_BY_KIND[kind](path) == stamp for kind, path, stamp in inputs)


def stamp_tree(top: str) -> str:
    """Stamp a file, or all files under a folder."""
    stamps = [] if os.path.isdir(top) else [_stamp_file(top)]
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        stamps += [name + _stamp_file(f"{folder}/{name}") for name in sorted(names)]
    return digest(stamps)


def _list_inputs(action: str, path: str, folder: str) -> Iterator[tuple[str, str]]:
    if action == "package":
        yield "tree", path
        yield "names", os.path.dirname(path)
        # The suite's own module of that name would be imported in its place.
        name = os.path.join(folder, os.path.basename(path).removesuffix(".py"))
        yield from (("exists", name), ("exists", f"{name}.py"))
    elif action in ("listed", "site"):
        yield "names", path
    elif action == "found" or (action in ("read", "missing") and os.path.isdir(path)):
        yield "exists", path
    elif action == "database":
        yield from (("file", path), ("file", f"{path}-wal"))
    elif action in ("read", "missing", "code", "program", "link"):
        yield "file", path


def _stamp_file(path: str) -> str:
    """Use the time of the last change of status too, which no program can set back."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f":{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _stamp_names(folder: str) -> str:
    try:
        return digest(sorted(set(os.listdir(folder)) - {"__pycache__"}))
    except OSError:
        return ""


_STAMP_BY_KIND: dict[str, Callable[[str], str]] = {
    "file": _stamp_file,
    "tree": stamp_tree,
    "names": _stamp_names,
    "exists": lambda path: str(os.path.lexists(path)),
}
