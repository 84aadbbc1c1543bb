"""Tell a suite's own Python files from installed libraries, and compile each file once."""

import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_NEVER_OWN = {"__main__", "stategrade", *sys.builtin_module_names}

suite_path_entries: set[str] = set()  # the entries of sys.path that a suite's code has put there


class LocalFiles:
    """Finds and compiles a suite's own modules.

    A file belongs to the suite if it is in the suite's folder, next to a file that the suite names, or in a folder that
    the suite's code adds to `sys.path`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.top_level: dict[str, ModuleSpec] = {}  # the suite's modules that have been looked up so far
        self._libraries = set(_NEVER_OWN)
        self._searched: list[Path] = []
        self._path_at_start = set(sys.path) - suite_path_entries
        self._submodules: dict[tuple[str, ...], ModuleSpec] = {}
        self._code: dict[Path, CodeType] = {}

    def search_first(self, folder: Path) -> None:
        self._searched = list(dict.fromkeys([folder, *self._searched]))

    def is_own(self, name: str) -> bool:
        """Return whether a top-level name refers to one of the suite's modules."""
        if name in self.top_level or name in self._libraries:
            return name in self.top_level
        imported = sys.modules.get(name)
        file = getattr(imported, "__file__", None)
        if imported and (name in sys.stdlib_module_names or _is_installed(Path(file or ""))):
            self._libraries.add(name)
            return False
        spec = PathFinder.find_spec(name, [*map(str, self._searched), *sys.path])
        if spec is None or (spec.origin is None and file):
            return False
        added = set(sys.path) - self._path_at_start
        suite_path_entries.update(added)
        spec = _freeze_paths(spec)
        parent = _get_parent_folder(spec)
        roots = [self.folder, *(Path(entry).resolve() for entry in added)]
        if parent in self._searched or (not _is_installed(parent) and any(map(parent.is_relative_to, roots))):
            self.top_level[name] = spec
        return name in self.top_level

    def is_beside(self, name: str) -> bool:
        """Return whether one of the suite's top-level modules is next to a file that the suite names."""
        return _get_parent_folder(self.top_level[name]) in self._searched

    def find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        if path is None:
            return self.top_level.get(name)
        key = (name.rpartition(".")[2], *path)
        if key not in self._submodules and (spec := PathFinder.find_spec(name, path)):
            self._submodules[key] = _freeze_paths(spec)
        return self._submodules.get(key)

    def get_code(self, file: Path) -> CodeType:
        if file not in self._code:
            self.compile(file, file.read_bytes(), shown_as=file)
        return self._code[file]

    def compile(self, file: Path, source: str | bytes, shown_as: Path) -> None:
        if file not in self._code:  # optimize=0 keeps the asserts of checks under `python -O`
            self._code[file] = compile(source, shown_as, "exec", dont_inherit=True, optimize=0)


def _freeze_paths(spec: ModuleSpec) -> ModuleSpec:
    """Resolve the spec's paths now. Those of a namespace package would otherwise change with `sys.modules`.

    The resolved file is kept in `loader_state`.
    """
    if spec.submodule_search_locations is not None:
        spec.submodule_search_locations = list(spec.submodule_search_locations)
    spec.loader_state = Path(spec.origin).resolve() if spec.origin else None
    return spec


def _get_parent_folder(spec: ModuleSpec) -> Path:
    return Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).parent.resolve()


def _is_installed(path: Path) -> bool:
    return path.is_relative_to(_STANDARD_LIBRARY) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
