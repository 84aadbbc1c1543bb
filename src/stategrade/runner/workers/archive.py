"""A run's files, packed for a machine that does not have them."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.limits import LARGEST_SUITE
from stategrade.runner.workers.config import WorkerConfig

_STAYS_HOME = re.compile(r"\..*|__pycache__|.*\.run(-wal|-shm|\.lock)?")  # hidden files are where keys are kept
_REPLAY = "replay:"


@dataclass(frozen=True, slots=True)
class SuiteArchive:
    orders: WorkerConfig
    archive: bytes

    def unpacked(self, folder: Path) -> WorkerConfig:
        suite = folder / "suite" / (self.orders.recipe.folder or Path()).name
        suite.mkdir(parents=True)
        with zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
            for entry in archive.infolist():
                Path(archive.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o700)
        moved = {role: str(folder / role / file.name) for role, file in _named_files(self.orders).items()}
        agent = _REPLAY + moved.pop("agent") if "agent" in moved else self.orders.agent
        options = replace(self.orders.options, settings={**self.orders.options.settings, **moved})
        copied = suite if self.orders.recipe.folder else None
        return replace(self.orders, agent=agent, options=options, import_path=(), folder=copied, file_log=None)


def packed(orders: WorkerConfig) -> SuiteArchive:
    files = {f"{role}/{file.name}": file for role, file in _named_files(orders).items()}
    packing = io.BytesIO()
    try:
        if folder := orders.recipe.folder:
            files |= {f"suite/{folder.name}/{file.relative_to(folder)}": file for file in files_under(folder)}
        if sum(file.stat().st_size for file in files.values()) > LARGEST_SUITE:
            raise BadInput(f"{folder}: the suite's folder holds more than 1 GiB, which is too much to send to workers")
        with zipfile.ZipFile(packing, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            for name, file in files.items():
                archive.write(file, name)
    except OSError as error:
        raise BadInput(f"{error.filename}: cannot be sent to the workers: {error.strerror}") from None
    return SuiteArchive(orders, packing.getvalue())


def _named_files(orders: WorkerConfig) -> dict[str, Path]:
    """Those that options name, by the option."""
    files = {name: str(value) for name, value in orders.options.settings.items() if name.endswith(".prompt")}
    if orders.agent.startswith(_REPLAY):
        files["agent"] = orders.agent.removeprefix(_REPLAY)
    return {name: Path(file).expanduser() for name, file in files.items()}


def files_under(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_environment, real = "pyvenv.cfg" in names, os.path.realpath(parent)
        if is_environment or real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if not _STAYS_HOME.fullmatch(name)]
        yield from (
            file for name in names if not _STAYS_HOME.fullmatch(name) and (file := Path(parent, name)).is_file()
        )
