"""Read servers.yaml, and find the servers inside the `thinkingbox` package, which need no entry there."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.integrations.thinkingbox.servers.server import (
    DATA_VARIABLE,
    PYTHON,
    Server,
    ServerConfig,
    is_launchable,
)

_HAS_MODULE = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"


class _ProcessEntry(BaseModel):
    type: Literal["mcp-process"] = "mcp-process"
    command: list[str] = Field(min_length=1)
    env: dict[str, str] = {}
    cwd: str | None = None
    transport: Literal["stdio"] = "stdio"


class _ServersFile(BaseModel):
    use_internal_servers: bool = True
    servers: dict[str, Any] = {}  # an entry is validated only when a task needs it


class ServerList:
    """This class creates servers by name from a servers.yaml."""

    def __init__(self, path: Path | None, root: Path, *, is_datasets_own: bool = False) -> None:
        """Read the list. Its servers see the checkout `root` as THINKINGBOX_DATA.

        Users of ThinkingBox often leave that variable set. So its value is used only for a list from outside the
        dataset, and never redirects a dataset to another one's servers.
        """
        self._data = root if is_datasets_own else Path(os.environ.get(DATA_VARIABLE) or root)
        self._document = YamlDocument(path, typed=True) if path else YamlDocument(root, text="{}")
        self._file = self._document.validate(_ServersFile, self._document.data)
        self._place, self._root = path or f"{root} has no servers/servers.yaml", root

    @property
    def names(self) -> Iterable[str]:
        return self._file.servers

    def can_hold_clock(self, name: str) -> bool:
        raw = self._file.servers.get(name)
        if not isinstance(raw, dict):  # an unlisted server is one of ThinkingBox's own Python modules
            return True
        return isinstance(command := raw.get("command"), list) and is_launchable(list(map(str, command)))

    def create_server(self, name: str, python: str, now: datetime | None, search: tuple[str, int]) -> Server:
        """Return the named server, not yet started."""
        if name not in self._file.servers:
            return Server(self._find_internal_server(name, python), python, now, search, self._data)
        raw, where = self._file.servers[name], ("servers", name)
        place = self._document.place(where)
        if _is_remote(raw):
            # Imported here because the HTTP client is slow to import.
            from stategrade.integrations.thinkingbox.servers.remote import RemoteEntry, RemoteServer

            return RemoteServer(name, self._document.validate(RemoteEntry, raw, where), place, self._data)
        entry = self._document.validate(_ProcessEntry, raw, where)
        command = [self._expand_variables(part, place) for part in entry.command]
        return Server(ServerConfig(name, command, entry.env, entry.cwd), python, now, search, self._data)

    def _expand_variables(self, part: str, place: str) -> str:
        """Replace `{env[NAME]}` in one word of a command. `{python}` stays, for `Server` to replace."""
        try:
            return part.format(python=PYTHON, env={**os.environ, DATA_VARIABLE: str(self._data)})
        except KeyError as missing:
            if f"env[{missing.args[0]}]" in part:
                raise BadInput(f"{place}: its command needs the variable {missing}") from None
        except (ValueError, LookupError, AttributeError):
            pass
        raise BadInput(f"{place}: in {part!r}, braces hold python or env[NAME]; write any others twice, as {{{{ }}}}")

    def _find_internal_server(self, name: str, python: str) -> ServerConfig:
        module = f"thinkingbox.tools.mcp_{name}"
        if self._file.use_internal_servers and name.isidentifier():
            if (self._root / f"{module.replace('.', '/')}.py").is_file():  # a checkout of ThinkingBox itself
                path = os.pathsep.join(filter(None, [str(self._root), os.environ.get("PYTHONPATH")]))
                return ServerConfig(name, [PYTHON, "-m", module], {"PYTHONPATH": path}, None)
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run([python, "-c", _HAS_MODULE, module], capture_output=True, timeout=60, check=True)
                return ServerConfig(name, [PYTHON, "-m", module], {}, None)
        problem = f"{self._place}: {describe_unknown('server', name, self.names)}"
        if self._file.use_internal_servers:
            problem += f" ({python} has no {module} either)"
        raise BadInput(problem)


def _is_remote(entry: object) -> bool:
    if not isinstance(entry, dict):
        return False
    return entry["type"] == "mcp-remote" if "type" in entry else "endpoint" in entry
