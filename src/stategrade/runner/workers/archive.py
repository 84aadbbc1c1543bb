"""Pack a run's files into a zip archive for a machine that does not have them."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.limits import MAX_SUITE_SIZE
from stategrade.runner.workers.config import WorkerConfig

_NEVER_SENT = re.compile(r"\..*|__pycache__|.*\.run(-wal|-shm|\.lock)?")  # Hidden files often hold keys.
_REPLAY_PREFIX = "replay:"


@dataclass(frozen=True, slots=True)
class SuiteArchive:
    """This holds a worker's configuration, with the suite's folder and the other files that the options name."""

    config: WorkerConfig
    archive: bytes

    def unpack(self, folder: Path) -> WorkerConfig:
        """Extract the files into `folder`, and return the configuration with its paths pointing there."""
        suite = folder / "suite" / (self.config.recipe.folder or Path()).name
        suite.mkdir(parents=True)
        with zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
            for entry in archive.infolist():
                Path(archive.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o700)
        moved = {role: str(folder / role / file.name) for role, file in _find_option_files(self.config).items()}
        agent = _REPLAY_PREFIX + moved.pop("agent") if "agent" in moved else self.config.agent
        options = replace(self.config.options, settings={**self.config.options.given_settings, **moved})
        copied = suite if self.config.recipe.folder else None
        return replace(self.config, agent=agent, options=options, import_path=(), folder=copied, file_log=None)


def pack_suite(config: WorkerConfig) -> SuiteArchive:
    files = {f"{role}/{file.name}": file for role, file in _find_option_files(config).items()}
    buffer = io.BytesIO()
    try:
        if folder := config.recipe.folder:
            files |= {f"suite/{folder.name}/{file.relative_to(folder)}": file for file in list_suite_files(folder)}
        if sum(file.stat().st_size for file in files.values()) > MAX_SUITE_SIZE:
            raise BadInput(f"{folder}: the suite's folder holds more than 1 GiB, which is too much to send to workers")
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            for name, file in files.items():
                archive.write(file, name)
    except OSError as error:
        raise BadInput(f"{error.filename}: cannot be sent to the workers: {error.strerror}") from None
    return SuiteArchive(config, buffer.getvalue())


def _find_option_files(config: WorkerConfig) -> dict[str, Path]:
    """Return the prompt files and the replay file that the run's options name, by option."""
    files = {name: str(value) for name, value in config.options.given_settings.items() if name.endswith(".prompt")}
    if config.agent.startswith(_REPLAY_PREFIX):
        files["agent"] = config.agent.removeprefix(_REPLAY_PREFIX)
    return {name: Path(file).expanduser() for name, file in files.items()}


def list_suite_files(folder: Path) -> Iterator[Path]:
    """Yield the files in a suite's folder, except hidden files, caches, run files and virtual environments."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_environment = "pyvenv.cfg" in names
        real = os.path.realpath(parent)
        if is_environment or real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if not _NEVER_SENT.fullmatch(name)]
        files = (Path(parent, name) for name in names if not _NEVER_SENT.fullmatch(name))
        yield from filter(Path.is_file, files)
