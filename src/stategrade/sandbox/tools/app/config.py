"""Hold the `app` entry of suite.yaml."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from stategrade.sandbox.tools.launch import ProcessConfig

if TYPE_CHECKING:
    from stategrade.sandbox.tools.app.operations import Operation


@dataclass(frozen=True, kw_only=True)
class AppConfig(ProcessConfig):
    """This is the application's entry in suite.yaml."""

    ready: str | None  # a path on the application
    openapi: Path | str | None  # a file, or a path on the application
    tool_patterns: Sequence[str] | None  # None for all operations
    # Those that are tools. The first start fills this in, so that the document is read only once.
    operations: list["Operation"] = field(default_factory=list, compare=False, repr=False)

    @property
    def title(self) -> str:
        return "the application"
