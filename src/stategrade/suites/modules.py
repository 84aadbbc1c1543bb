"""Imports a suite's Python files without leaving anything in its folder or among the importable modules."""

import sys
from itertools import count
from pathlib import Path
from types import ModuleType

from stategrade.core.errors import BadInput, describe_crash
from stategrade.core.files import digest, read_text

_PACKAGE_NUMBERS = count()


class SuiteModules:
    """One suite's files. Each is run once, so those that import each other share their state."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._packages: dict[Path, str] = {}
        self._own: dict[str, ModuleType] = {}
        self._by_path: dict[Path, ModuleType] = {}
        self._neighbours: list[Path] = []

    def load(self, path: Path) -> tuple[ModuleType, str]:
        """The module, and a digest of it and of the files beside it that the suite has imported."""
        source, real = read_text(path), path.resolve()
        if real not in self._by_path:
            self._by_path[real] = self._run(path, source)
            self._own.setdefault(real.stem, self._by_path[real])
        return self._by_path[real], digest([source, *map(read_text, self._neighbours)])

    def _run(self, path: Path, source: str) -> ModuleType:
        folder = path.resolve().parent
        module = ModuleType(self._name_of(path.resolve()))
        module.__file__, module.__package__ = str(path), module.__name__.rpartition(".")[0]
        sys.modules[module.__name__] = module  # dataclasses and pydantic look a class's module up by name
        lent = {name: own for name, own in self._own.items() if name not in sys.modules}
        sys.modules.update(lent)
        before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True
        try:
            # optimize=0 keeps the asserts of checks under `python -O`.
            exec(compile(source, path, "exec", dont_inherit=True, optimize=0), vars(module))
        except SyntaxError as error:
            raise BadInput(f"{error.filename}:{error.lineno}: {error.msg}") from None
        except (Exception, SystemExit) as error:
            raise BadInput(f"{path}: cannot be imported: {describe_crash(error)}") from None
        finally:
            sys.path.remove(str(folder))
            sys.dont_write_bytecode = wrote_bytecode
            self._take_neighbours(folder, set(sys.modules) - before)
            for name in lent:
                sys.modules.pop(name, None)
        return module

    def _name_of(self, file: Path) -> str:
        """The suite's folder is a package that no other suite shares, so that `from .tools import x` works."""
        root = self._folder if file.is_relative_to(self._folder) else file.parent
        if root not in self._packages:
            package = ModuleType(f"stategrade_suite_{next(_PACKAGE_NUMBERS)}")
            package.__path__ = [str(root)]
            sys.modules[package.__name__], self._packages[root] = package, package.__name__
        parts = file.relative_to(root).with_suffix("").parts
        return ".".join([self._packages[root], *(part.replace(".", "_") for part in parts)])

    def _take_neighbours(self, folder: Path, names: set[str]) -> None:
        """Out of the importable modules, because another suite may have files of the same names."""
        for name in sorted(names):
            file, top = getattr(sys.modules[name], "__file__", None) or "", folder / name.partition(".")[0]
            if file.endswith(".py") and top.name in self._packages.values():
                self._by_path[Path(file)] = sys.modules[name]
                self._neighbours.append(Path(file))
            elif file.endswith(".py") and (Path(file) == top.with_suffix(".py") or Path(file).is_relative_to(top)):
                self._own[name] = self._by_path[Path(file)] = sys.modules.pop(name)
                self._neighbours.append(Path(file))
