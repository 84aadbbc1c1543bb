"""Import a suite's Python files, leaving nothing behind in its folder or among the importable modules."""

from collections.abc import Iterable
from pathlib import Path
from types import CodeType, ModuleType

from stategrade.core.errors import BadInput, describe_crash
from stategrade.core.file_hooks.suite_files import SuiteFiles
from stategrade.core.io.text import digest, read_text
from stategrade.suites.code.importer import Importer
from stategrade.suites.code.local_files import LocalFiles


class SuiteModules:
    """Imports a suite's files while it is loaded. Each runs once, so files that import each other share state."""

    def __init__(self, folder: Path) -> None:
        self._files = LocalFiles(folder)
        self.used = SuiteFiles(folder)
        self._shared: dict[Path, ModuleType] = {}
        self.first = Importer(self._files, self._shared, is_first=True)
        self._neighbours: list[Path] = []

    def load(self, path: Path) -> tuple[ModuleType, str]:
        """Return the module, and a digest of its source and of the neighbouring files that the suite has imported."""
        source = read_text(path)
        resolved = path.resolve()
        imported_before = len(self.first.imported)
        self._files.search_first(resolved.parent)
        try:
            self._files.compile(resolved, source, shown_as=path)
            with self.used.loading("tools") as part:
                module = self.first.load(resolved)
        except SyntaxError as error:
            raise BadInput(f"{error.filename}:{error.lineno}: {error.msg}") from None
        except (Exception, SystemExit) as error:
            raise BadInput(f"{path}: cannot be imported: {describe_crash(error)}") from None
        own = self.first.modules
        self.used.record_loaded(
            part, resolved, [own[file] for file in self.first.find_imported_files(resolved) if file in own]
        )
        for name, file in sorted(self.first.imported[imported_before:]):
            top = name.partition(".")[0]
            if top not in self._files.top_level or self._files.is_beside(top):
                self._neighbours.append(file)
        return module, digest([source, *map(read_text, self._neighbours)])

    def create_importer(self) -> Importer:
        """Return an importer that runs the files again, except the shared ones."""
        return Importer(self._files, self._shared)

    def get_code_of(self, files: Iterable[Path]) -> list[CodeType]:
        return [self._files.get_code(file) for file in files]
