"""Find the git commits of a run's suite and agent."""

import inspect
import os
import re
import subprocess
from pathlib import Path

from stategrade.agents.external.importing import find_loaded_module
from stategrade.core.protocols import Suite

_TIMEOUT = 10  # seconds
_NEW_SOURCES = (".py", ".js", ".ts", ".yaml", ".yml", ".sql")  # other untracked files are mostly outputs


def find_commits(suite: Suite, agent: object) -> dict[str, str]:
    """Return the commit of the suite and of the agent, for each that git tracks."""
    source = Path(suite.source or "")
    # A source may end in :PART. A bundled world's is only a name, and stategrade's version identifies it.
    folders = (source, Path(str(source).rpartition(":")[0]))
    paths = {"suite": next((f for f in folders if f.is_absolute() and f.exists()), None), "agent": _find_code(agent)}
    return {owner: commit for owner, path in paths.items() if path and (commit := _describe_commit(path))}


def _find_code(agent: object) -> Path | None:
    """Return the file or folder that holds an own agent's code. A model or a web service has none here."""
    if not isinstance(agent, str):
        module = inspect.getmodule(getattr(agent, "func", agent))  # a partial function has the real one in `func`
    elif (parts := agent.partition(":"))[0] == "python":
        module = find_loaded_module(parts[2])
    elif parts[0] == "command":
        program, *arguments = re.split(r"""[\s'";&|]+""", parts[2].strip())
        named = (os.path.expanduser(word) for word in (*arguments, program))
        # `npm start` and `.venv/bin/python -m agent` name no file of the agent's.
        return next((Path(file).resolve() for file in named if os.path.isfile(file) and "bin/" not in file), Path.cwd())
    else:
        return None
    file = getattr(module, "__file__", None)
    return Path(file) if file else None


def _describe_commit(path: Path) -> str | None:
    """Return the commit that `path` belongs to, ending in `-dirty` if its folder has changes that are not committed."""
    folder = path if path.is_dir() else path.parent

    def run_git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder), *arguments]
        return subprocess.run(
            command, capture_output=True, check=True, timeout=_TIMEOUT, encoding="utf-8", errors="replace"
        ).stdout

    try:
        run_git("ls-files", "--error-unmatch", "--", str(path))  # such as a library in an ignored .venv
        commit = run_git("rev-parse", "HEAD").strip()
        changes = run_git("status", "--porcelain", "-z", "--untracked-files=all", "--", ".").split("\0")[:-1]
    except (OSError, subprocess.SubprocessError):
        return None
    is_dirty = any(not change.startswith("??") or change.endswith(_NEW_SOURCES) for change in changes)
    return f"{commit}-dirty" if is_dirty else commit
