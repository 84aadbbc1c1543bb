"""Works out how many attempts can be in flight before the machine or the database runs out of something."""

import resource
from dataclasses import dataclass

from stategrade.core.protocols import Suite
from stategrade.core.shortages import count_open_files
from stategrade.runner.cast import Cast

_RESERVED_FILES = 48  # for the run file, imports, and copies that are made ahead


@dataclass(frozen=True, slots=True)
class Capacity:
    by_files: int | None  # for each process of the run
    by_database: int | None  # for all of them together

    def attempts(self, processes: int) -> tuple[int, str] | None:
        """Return the most attempts in flight and the limit that decides it, or None if there is none."""
        limits = []
        if self.by_files is not None:
            limits.append((self.by_files * processes, "the limit on open files (`ulimit -n`)"))
        if self.by_database is not None:
            limits.append((self.by_database, "the database's limit on connections"))
        return min(limits, default=None)


def measure_capacity(suite: Suite, cast: Cast) -> Capacity:
    provisions, (limit, _) = suite.provisions, resource.getrlimit(resource.RLIMIT_NOFILE)
    files = provisions.open_files + cast.player.open_files + bool(cast.models)
    by_files = None
    if files and limit != resource.RLIM_INFINITY:
        by_files = max(1, (limit - count_open_files() - _RESERVED_FILES) // files)
    return Capacity(by_files, provisions.most_sandboxes())
