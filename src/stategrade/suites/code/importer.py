"""Imports one private set of a suite's modules. Several sets can be in use at once.

Each module gets an `__import__` that leads back to its own set, so an import inside a function stays there too.
Python's machinery does the importing, so a set's modules are in `sys.modules` while it imports, under one lock.
"""

import builtins
import importlib
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from itertools import accumulate, count
from pathlib import Path
from types import ModuleType
from typing import Any

from stategrade.suites.code.local_files import LocalFiles

SHARED_MARK = "__shared__"
_PACKAGE, _PACKAGE_NUMBERS = "stategrade_suite_", count()
_LOCK = threading.RLock()


class Importer:
    """`shared` holds the modules that all of a suite's sets use. The first also uses those that the process has."""

    def __init__(self, files: LocalFiles, shared: dict[Path, ModuleType], *, is_first: bool = False) -> None:
        self._files, self._shared, self._is_first = files, shared, is_first
        self.modules: dict[Path, ModuleType] = {}
        self.imported: list[tuple[str, Path]] = []  # the files that an import ran, by the name that it gave
        self.libraries: set[str] = set()  # the top-level names of all else that was imported
        self._packages: dict[Path, str] = {}
        self._files_by_name: dict[str, Path | None] = {}  # None for a namespace package
        self._uses: dict[Path | None, set[str]] = defaultdict(set)
        self._is_private: dict[str, bool] = {}  # by top-level name: whether it leaves sys.modules between imports
        self._private: dict[str, ModuleType] = {}
        self._displaced: dict[str, ModuleType] = {}
        self._has_shared = False
        self._builtins = _Builtins(vars(builtins), __import__=self._import)

    def load(self, file: Path) -> ModuleType:
        """Run a file, unless this set has it already. `file` is resolved."""
        with self._importing():
            if (known := self._shared.get(file) or self.modules.get(file)) is not None:
                return known
            module = ModuleType(self._name_of(file))
            module.__file__, module.__package__ = str(file), module.__name__.rpartition(".")[0]
            sys.modules[module.__name__] = module  # dataclasses and pydantic look a class's module up by name
            self._run(module, file)
            return module

    def used_by(self, file: Path) -> set[Path]:
        """Return the file and those that it has imported, directly or not."""
        found, waiting = set(), [file]
        while waiting:
            if (file := waiting.pop()) not in found:
                found.add(file)
                waiting += filter(None, map(self._files_by_name.get, self._uses[file]))
        return found

    def with_packages(self, files: Iterable[Path]) -> set[Path]:
        """Add the rest of each package among the files. One with an empty `__init__.py` is only a folder."""
        kept = {f for f in files if f.name != "__init__.py" or set(self._files.code(f).co_names) - {"__doc__"}}
        return kept | {file for file in self.modules if _is_in_a_package(file, kept)}

    def share(self, files: Iterable[Path]) -> None:
        """Have every later set use these modules, in place of running their files again."""
        self._has_shared = True
        for file in self.with_packages(files) & self.modules.keys():
            self._shared.setdefault(file, self.modules[file])

    def close(self) -> None:
        if self._has_shared:
            return  # a shared module may still import from this set's packages
        with _LOCK:
            for name in (*self._packages.values(), *self._files_by_name):
                if name.partition(".")[0] in self._packages.values():
                    sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if not (top.startswith(_PACKAGE) or self._claim(top)) or (found := self._files.find(name, path)) is None:
            return None
        file, folders = found.loader_state, found.submodule_search_locations
        if file is not None and file.suffix != ".py":  # compiled code is loaded once in a process
            return spec_from_file_location(name, file, submodule_search_locations=folders)
        self._files_by_name[name] = file
        spec = ModuleSpec(name, file and _Loader(name, file, self), origin=found.origin)
        spec.submodule_search_locations, spec.has_location = folders and list(folders), file is not None
        return spec

    def exec_module(self, module: ModuleType, file: Path) -> None:
        if (known := self._shared.get(file) or self.modules.get(file)) is not None:
            sys.modules[module.__name__] = known  # one file is one module, whatever name it is imported by
        else:
            self._run(module, file)
            self.imported.append((module.__name__, file))

    def _run(self, module: ModuleType, file: Path) -> None:
        vars(module)["__builtins__"], self.modules[file] = self._builtins, module
        self._files_by_name[module.__name__] = file
        try:
            exec(self._files.code(file), vars(module))
        except BaseException:
            del self.modules[file]
            raise
        if vars(module).get(SHARED_MARK) or (self._shared and _is_in_a_package(file, self._shared)):
            self.share(self.used_by(file))

    def _name_of(self, file: Path) -> str:
        """Name a file in a package that no other set has, so that `from .tools import x` works."""
        root = self._files.folder if file.is_relative_to(self._files.folder) else file.parent
        if root not in self._packages:
            package = ModuleType(f"{_PACKAGE}{next(_PACKAGE_NUMBERS)}")
            package.__path__ = [str(root)]
            sys.modules[package.__name__], self._packages[root] = package, package.__name__
        parts = (*file.parts[len(root.parts) : -1], file.stem)
        return ".".join([self._packages[root], *(part.replace(".", "_") for part in parts)])

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if not level and not self._files.is_own(top):
            self.libraries.add(top)
            module = builtins.__import__(name, globals, locals, fromlist, level)
            return self._own_importlib() if module is importlib else module
        with self._importing():
            if not level:
                self._claim(top)
            module = builtins.__import__(name, globals, locals, fromlist, level)
            if globals:
                whole = resolve_name("." * level + name, globals.get("__package__"))
                uses = self._uses[self._files_by_name.get(globals.get("__name__", ""))]
                uses.update(accumulate(whole.split("."), "{}.{}".format), (f"{whole}.{n}" for n in fromlist or ()))
            return module

    def _own_importlib(self) -> ModuleType:
        """Stand in for importlib, whose `import_module` goes round `__import__`."""

        def import_module(name: str, package: str | None = None) -> ModuleType:
            top = resolve_name(name, package).partition(".")[0]
            if not (top.startswith(_PACKAGE) or self._files.is_own(top)):
                return importlib.import_module(name, package)
            with self._importing():
                self._claim(top)
                return importlib.import_module(name, package)

        module = ModuleType("importlib")
        vars(module).update(import_module=import_module, __getattr__=partial(getattr, importlib))
        return module

    @contextmanager
    def _importing(self) -> Iterator[None]:
        with _LOCK:
            if (outer := _finder.importer) is self:
                yield
                return
            if _finder not in sys.meta_path:
                sys.meta_path.insert(0, _finder)
            entries = len(sys.path)
            if outer is not None:
                outer._leave()
            self._enter()
            try:
                yield
            finally:
                self._leave()
                if outer is not None:
                    outer._enter()
                if len(sys.path) > entries:  # else a file that adds to it would do so for each attempt
                    sys.path[:] = dict.fromkeys(sys.path)

    def _enter(self) -> None:
        _finder.importer = self
        for top, is_private in self._is_private.items():
            if is_private:
                self._displaced |= _taken_out(top)
        for top in () if self._is_first else list(self._files.top_level):
            self._claim(top)
        sys.modules.update(self._private)

    def _leave(self) -> None:
        """Take this set's names out of `sys.modules`, because other sets and other suites have the same."""
        _finder.importer = None
        names = (name for name in self._files_by_name if self._is_private.get(name.partition(".")[0]))
        self._private = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        sys.modules.update(self._displaced)
        self._displaced = {}

    def _claim(self, top: str) -> bool:
        """Return whether a top-level name is the suite's. If so, make it mean this set's module."""
        if top in self._is_private:
            return True
        if not self._files.is_own(top):
            return False
        present = sys.modules.get(top)
        # A backend's module may be the one that the caller's own agent or test has, or that a framework looks up later.
        is_public = self._is_first and (self._is_same(top, present) if present else not self._files.is_beside(top))
        self._is_private[top] = not is_public
        if not is_public:
            self._displaced |= _taken_out(top)
        elif present is not None:
            self._adopt(top)
        return True

    def _is_same(self, top: str, present: ModuleType) -> bool:
        file = getattr(present, "__file__", None)
        spec = self._files.top_level[top]
        if file is None:
            return list(getattr(present, "__path__", ())) == spec.submodule_search_locations
        return bool(Path(file).resolve() == spec.loader_state)

    def _adopt(self, top: str) -> None:
        self.libraries.add(top)  # what it imported went unseen
        for name in _names_under(top):
            if (file := getattr(module := sys.modules[name], "__file__", None) or "").endswith(".py"):
                path = Path(file).resolve()
                self.modules[path], self._files_by_name[name] = module, path
                if vars(module).get(SHARED_MARK):
                    self.share([path])


class _Builtins(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return vars(builtins)[name]  # added since, as gettext does


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: Path, importer: Importer) -> None:
        super().__init__(name, str(file))
        self._file, self._importer = file, importer

    def exec_module(self, module: ModuleType) -> None:
        self._importer.exec_module(module, self._file)


class _Finder(threading.local):
    """Asks the set that this thread is importing into, if any."""

    importer: Importer | None = None

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return None if self.importer is None else self.importer.find_spec(name, path)


_finder = _Finder()


def _names_under(top: str) -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] == top] if top in sys.modules else []


def _taken_out(top: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _names_under(top)}


def _is_in_a_package(file: Path, among: Iterable[Path]) -> bool:
    return any(other.name == "__init__.py" and file.is_relative_to(other.parent) for other in among)
