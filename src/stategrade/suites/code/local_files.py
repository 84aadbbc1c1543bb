"""Tells a suite's own Python files from installed libraries, and compiles each once."""

import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_NEVER_OWN = {"__main__", "stategrade", *sys.builtin_module_names}

added_to_path: set[str] = set()  # the entries of sys.path that a suite's code has put there


class LocalFiles:
    """A file is the suite's own if it is in its folder, beside a file that it names, or on a path that it adds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.top_level: dict[str, ModuleSpec] = {}  # the suite's own, as far as they have been asked for
        self._libraries = set(_NEVER_OWN)
        self._searched: list[Path] = []
        self._path_at_start = set(sys.path) - added_to_path
        self._submodules: dict[tuple[str, ...], ModuleSpec] = {}
        self._code: dict[Path, CodeType] = {}

    def search_first(self, folder: Path) -> None:
        self._searched = list(dict.fromkeys([folder, *self._searched]))

    def is_own(self, name: str) -> bool:
        """Return whether a top-level name means a module of the suite's."""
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
        added_to_path.update(added := set(sys.path) - self._path_at_start)
        home, roots = _home_of(spec := _fixed(spec)), [self.folder, *(Path(entry).resolve() for entry in added)]
        if home in self._searched or (not _is_installed(home) and any(map(home.is_relative_to, roots))):
            self.top_level[name] = spec
        return name in self.top_level

    def is_beside(self, name: str) -> bool:
        """Return whether an own top-level module lies beside a file that the suite names."""
        return _home_of(self.top_level[name]) in self._searched

    def find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        if path is None:
            return self.top_level.get(name)
        key = (name.rpartition(".")[2], *path)
        if key not in self._submodules and (spec := PathFinder.find_spec(name, path)):
            self._submodules[key] = _fixed(spec)
        return self._submodules.get(key)

    def code(self, file: Path) -> CodeType:
        if file not in self._code:
            self.compile(file, file.read_bytes(), shown_as=file)
        return self._code[file]

    def compile(self, file: Path, source: str | bytes, shown_as: Path) -> None:
        if file not in self._code:  # optimize=0 keeps the asserts of checks under `python -O`
            self._code[file] = compile(source, shown_as, "exec", dont_inherit=True, optimize=0)


def _fixed(spec: ModuleSpec) -> ModuleSpec:
    """Resolve its paths once. Those of a namespace package would otherwise follow sys.modules."""
    if spec.submodule_search_locations is not None:
        spec.submodule_search_locations = list(spec.submodule_search_locations)
    spec.loader_state = Path(spec.origin).resolve() if spec.origin else None
    return spec


def _home_of(spec: ModuleSpec) -> Path:
    return Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).parent.resolve()


def _is_installed(path: Path) -> bool:
    return path.is_relative_to(_STANDARD_LIBRARY) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
