"""Imports a suite's Python files without leaving anything in its folder or among the importable modules."""

import sys
from pathlib import Path
from types import ModuleType

from stategrade.core.errors import BadInput, describe_crash
from stategrade.core.files import digest, read_text


def import_file(path: Path) -> tuple[ModuleType, str]:
    """The module, and a digest of it and of the files beside it that it imports."""
    source, folder = read_text(path), path.resolve().parent
    module = ModuleType(f"stategrade_suite_{digest([str(path.resolve()), source])}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pydantic look a class's module up by name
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
        neighbours = _forget_neighbours(folder, set(sys.modules) - before)
    return module, digest([source, *map(read_text, neighbours)])


def _forget_neighbours(folder: Path, names: set[str]) -> list[Path]:
    """Another suite may have files of the same names."""
    files = []
    for name in sorted(names):
        file, top = getattr(sys.modules[name], "__file__", None) or "", folder / name.partition(".")[0]
        if file.endswith(".py") and (Path(file) == top.with_suffix(".py") or Path(file).is_relative_to(top)):
            del sys.modules[name]
            files.append(Path(file))
    return files
