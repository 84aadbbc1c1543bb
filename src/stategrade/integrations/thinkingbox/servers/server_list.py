"""servers.yaml, and the servers inside the `thinkingbox` package that it need not list."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from stategrade.core.errors import BadInput, unknown
from stategrade.core.io.yaml_files import Document
from stategrade.integrations.thinkingbox.datasets.formats import RemoteEntry, ServerEntry, ServersFile
from stategrade.integrations.thinkingbox.servers.server import (
    DATA_VARIABLE,
    PYTHON,
    Server,
    ServerConfig,
    is_launchable,
)

_HAS_MODULE = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"


class ServerList:
    def __init__(self, path: Path | None, root: Path, *, is_datasets_own: bool = False) -> None:
        """Read the list. Its servers see the checkout `root` as THINKINGBOX_DATA.

        ThinkingBox's users keep that variable set, so it counts only for a list that the named dataset does not hold.
        """
        self._data = root if is_datasets_own else Path(os.environ.get(DATA_VARIABLE) or root)
        self._document = Document(path, typed=True) if path else Document(root, text="{}")
        self._file = self._document.validated(ServersFile, self._document.data)
        self._place, self._root = path or f"{root} has no servers/servers.yaml", root

    @property
    def names(self) -> Iterable[str]:
        return self._file.servers

    def can_hold_clock(self, name: str) -> bool:
        written = self._file.servers.get(name)
        if not isinstance(written, dict):  # then it is one of ThinkingBox's own, which are Python modules
            return True
        return isinstance(command := written.get("command"), list) and is_launchable(list(map(str, command)))

    def server(self, name: str, python: str, now: datetime | None, search: tuple[str, int]) -> Server:
        """Not yet started."""
        if name not in self._file.servers:
            return Server(self._internal(name, python), python, now, search, self._data)
        written, where = self._file.servers[name], ("servers", name)
        place = self._document.place(where)
        if isinstance(written, dict) and written.get("type", "mcp-remote" * ("endpoint" in written)) == "mcp-remote":
            from stategrade.integrations.thinkingbox.servers.remote import (
                RemoteServer,  # its HTTP client is slow to import
            )

            return RemoteServer(name, self._document.validated(RemoteEntry, written, where), place, self._data)
        entry = self._document.validated(ServerEntry, written, where)
        command = [self._filled(part, place) for part in entry.command]
        return Server(ServerConfig(name, command, entry.env, entry.cwd), python, now, search, self._data)

    def _filled(self, part: str, place: str) -> str:
        try:
            return part.format(python=PYTHON, env={**os.environ, DATA_VARIABLE: str(self._data)})
        except KeyError as missing:
            if f"env[{missing.args[0]}]" in part:
                raise BadInput(f"{place}: its command needs the variable {missing}") from None
        except (ValueError, LookupError, AttributeError):
            pass
        raise BadInput(f"{place}: in {part!r}, braces hold python or env[NAME]; write any others twice, as {{{{ }}}}")

    def _internal(self, name: str, python: str) -> ServerConfig:
        module = f"thinkingbox.tools.mcp_{name}"
        if self._file.use_internal_servers and name.isidentifier():
            if (self._root / f"{module.replace('.', '/')}.py").is_file():  # a checkout of ThinkingBox itself
                path = os.pathsep.join(filter(None, [str(self._root), os.environ.get("PYTHONPATH")]))
                return ServerConfig(name, [PYTHON, "-m", module], {"PYTHONPATH": path}, None)
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run([python, "-c", _HAS_MODULE, module], capture_output=True, timeout=60, check=True)
                return ServerConfig(name, [PYTHON, "-m", module], {}, None)
        problem = f"{self._place}: {unknown('server', name, self.names)}"
        raise BadInput(problem + f" ({python} has no {module} either)" * self._file.use_internal_servers)
