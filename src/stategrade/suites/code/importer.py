"""Import one private set of a suite's modules. Several sets can be in use at the same time.

Each module gets its own `__import__`, which leads back to its set, so an import inside a function stays in that set
too. Python's own machinery does the importing. A set's modules are therefore put into `sys.modules` while it imports,
under a global lock, and are taken out again afterwards.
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

from stategrade.sandbox.containment.python_tools import observe_sockets
from stategrade.suites.code.local_files import LocalFiles

SHARED_MARK = "__shared__"
_PACKAGE_PREFIX = "stategrade_suite_"
_PACKAGE_NUMBERS = count()
_LOCK = threading.RLock()


class Importer:
    """Holds one set of a suite's modules.

    `shared` has the modules that all sets of the suite use. The first set also reuses the modules that the process has
    already imported.
    """

    def __init__(self, files: LocalFiles, shared: dict[Path, ModuleType], *, is_first: bool = False) -> None:
        self._files, self._shared, self._is_first = files, shared, is_first
        self.modules: dict[Path, ModuleType] = {}
        self.imported: list[tuple[str, Path]] = []  # the name and file of each module that an import ran
        self.libraries: set[str] = set()  # the top-level names of imported modules that are not the suite's
        self._packages: dict[Path, str] = {}
        self._files_by_name: dict[str, Path | None] = {}  # None for a namespace package
        self._uses: dict[Path | None, set[str]] = defaultdict(set)
        self._is_private: dict[str, bool] = {}  # by top-level name; a private one is in sys.modules only during imports
        self._private: dict[str, ModuleType] = {}
        self._displaced: dict[str, ModuleType] = {}
        self._has_shared = False
        self._builtins = _Builtins(vars(builtins), __import__=self._import)

    def load(self, file: Path) -> ModuleType:
        """Run a file and return its module, unless this set already has it. `file` must be a resolved path."""
        with self._importing(), observe_sockets():
            if (known := self._shared.get(file) or self.modules.get(file)) is not None:
                return known
            module = ModuleType(self._choose_module_name(file))
            module.__file__, module.__package__ = str(file), module.__name__.rpartition(".")[0]
            sys.modules[module.__name__] = module  # dataclasses and pydantic look a class's module up by name
            self._run(module, file)
            return module

    def find_imported_files(self, file: Path) -> set[Path]:
        """Return the file, and the files that it has imported directly or indirectly."""
        found, waiting = set(), [file]
        while waiting:
            if (file := waiting.pop()) not in found:
                found.add(file)
                waiting += filter(None, map(self._files_by_name.get, self._uses[file]))
        return found

    def with_packages(self, files: Iterable[Path]) -> set[Path]:
        """Return the files, with the other loaded files of each package among them.

        A package whose `__init__.py` is empty counts as a plain folder.
        """
        kept = {f for f in files if f.name != "__init__.py" or set(self._files.get_code(f).co_names) - {"__doc__"}}
        return kept | {file for file in self.modules if _is_in_a_package(file, kept)}

    def share(self, files: Iterable[Path]) -> None:
        """Make every later set reuse these modules instead of running their files again."""
        self._has_shared = True
        for file in self.with_packages(files) & self.modules.keys():
            self._shared.setdefault(file, self.modules[file])

    def close(self) -> None:
        """Remove this set's generated packages from `sys.modules`."""
        if self._has_shared:
            return  # a shared module may still import from this set's packages
        with _LOCK:
            for name in (*self._packages.values(), *self._files_by_name):
                if name.partition(".")[0] in self._packages.values():
                    sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if not (top.startswith(_PACKAGE_PREFIX) or self._claim(top)) or (found := self._files.find(name, path)) is None:
            return None
        file, folders = found.loader_state, found.submodule_search_locations
        if file is not None and file.suffix != ".py":  # compiled code is loaded once in a process
            return spec_from_file_location(name, file, submodule_search_locations=folders)
        self._files_by_name[name] = file
        spec = ModuleSpec(name, file and _Loader(name, file, self), origin=found.origin)
        spec.submodule_search_locations = folders and list(folders)
        spec.has_location = file is not None
        return spec

    def exec_module(self, module: ModuleType, file: Path) -> None:
        if (known := self._shared.get(file) or self.modules.get(file)) is not None:
            sys.modules[module.__name__] = known  # one file is one module, whatever name it is imported by
        else:
            self._run(module, file)
            self.imported.append((module.__name__, file))

    def _run(self, module: ModuleType, file: Path) -> None:
        vars(module)["__builtins__"] = self._builtins
        self.modules[file] = module
        self._files_by_name[module.__name__] = file
        try:
            exec(self._files.get_code(file), vars(module))
        except BaseException:
            del self.modules[file]
            raise
        if vars(module).get(SHARED_MARK) or (self._shared and _is_in_a_package(file, self._shared)):
            self.share(self.find_imported_files(file))

    def _choose_module_name(self, file: Path) -> str:
        """Return a module name inside a package that no other set has, so that `from .tools import x` works."""
        root = self._files.folder if file.is_relative_to(self._files.folder) else file.parent
        if root not in self._packages:
            package = ModuleType(f"{_PACKAGE_PREFIX}{next(_PACKAGE_NUMBERS)}")
            package.__path__ = [str(root)]
            sys.modules[package.__name__] = package
            self._packages[root] = package.__name__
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
        """Replace `__import__` in this set's modules, and record which file imports what."""
        top = name.partition(".")[0]
        if not level and not self._files.is_own(top):
            self.libraries.add(top)
            module = builtins.__import__(name, globals, locals, fromlist, level)
            return self._build_importlib_proxy() if module is importlib else module
        with self._importing():
            if not level:
                self._claim(top)
            module = builtins.__import__(name, globals, locals, fromlist, level)
            if globals:
                whole = resolve_name("." * level + name, globals.get("__package__"))
                uses = self._uses[self._files_by_name.get(globals.get("__name__", ""))]
                uses.update(accumulate(whole.split("."), "{}.{}".format), (f"{whole}.{n}" for n in fromlist or ()))
            return module

    def _build_importlib_proxy(self) -> ModuleType:
        """Return a proxy of importlib whose `import_module` stays in this set. The real one bypasses `__import__`."""

        def import_module(name: str, package: str | None = None) -> ModuleType:
            top = resolve_name(name, package).partition(".")[0]
            if not (top.startswith(_PACKAGE_PREFIX) or self._files.is_own(top)):
                return importlib.import_module(name, package)
            with self._importing():
                self._claim(top)
                return importlib.import_module(name, package)

        module = ModuleType("importlib")
        vars(module).update(import_module=import_module, __getattr__=partial(getattr, importlib))
        return module

    @contextmanager
    def _importing(self) -> Iterator[None]:
        """Hold the lock, and make this the active set. A set that was active before is restored afterwards."""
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
                if len(sys.path) > entries:  # a file that extends sys.path does so again in each attempt
                    sys.path[:] = dict.fromkeys(sys.path)

    def _enter(self) -> None:
        """Put this set's modules into `sys.modules`, and set aside other modules of the same names."""
        _finder.importer = self
        for top, is_private in self._is_private.items():
            if is_private:
                self._displaced |= _pop_modules(top)
        for top in () if self._is_first else list(self._files.top_level):
            self._claim(top)
        sys.modules.update(self._private)

    def _leave(self) -> None:
        """Take this set's modules out of `sys.modules`, because other sets and suites use the same names."""
        _finder.importer = None
        names = (name for name in self._files_by_name if self._is_private.get(name.partition(".")[0]))
        self._private = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        sys.modules.update(self._displaced)
        self._displaced = {}

    def _claim(self, top: str) -> bool:
        """Return whether a top-level name belongs to the suite. If so, make it refer to this set's module."""
        if top in self._is_private:
            return True
        if not self._files.is_own(top):
            return False
        present = sys.modules.get(top)
        # Keep it in sys.modules if the caller's agent or test has imported it, or a framework may look it up later.
        is_public = self._is_first and (
            self._is_same_module(top, present) if present else not self._files.is_beside(top)
        )
        self._is_private[top] = not is_public
        if not is_public:
            self._displaced |= _pop_modules(top)
        elif present is not None:
            self._adopt(top)
        return True

    def _is_same_module(self, top: str, present: ModuleType) -> bool:
        file = getattr(present, "__file__", None)
        spec = self._files.top_level[top]
        if file is None:
            return list(getattr(present, "__path__", ())) == spec.submodule_search_locations
        return bool(Path(file).resolve() == spec.loader_state)

    def _adopt(self, top: str) -> None:
        """Add a module that the process has already imported to this set, with its submodules."""
        self.libraries.add(top)  # its own imports were not observed, so it may use anything
        for name in _list_loaded_names(top):
            module = sys.modules[name]
            file = getattr(module, "__file__", None) or ""
            if file.endswith(".py"):
                path = Path(file).resolve()
                self.modules[path] = module
                self._files_by_name[name] = path
                if vars(module).get(SHARED_MARK):
                    self.share([path])


class _Builtins(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return vars(builtins)[name]  # a builtin that was added later, as gettext does


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: Path, importer: Importer) -> None:
        super().__init__(name, str(file))
        self._file, self._importer = file, importer

    def exec_module(self, module: ModuleType) -> None:
        self._importer.exec_module(module, self._file)


class _Finder(threading.local):
    """Forwards each lookup to the set that this thread is importing into, if there is one."""

    importer: Importer | None = None

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return None if self.importer is None else self.importer.find_spec(name, path)


_finder = _Finder()


def _list_loaded_names(top: str) -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] == top] if top in sys.modules else []


def _pop_modules(top: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _list_loaded_names(top)}


def _is_in_a_package(file: Path, among: Iterable[Path]) -> bool:
    return any(other.name == "__init__.py" and file.is_relative_to(other.parent) for other in among)
