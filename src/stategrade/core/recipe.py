"""How another process loads a suite."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Recipe(Generic[T]):
    load: Callable[[str], T]  # it must pickle
    folder: Path | None  # all that another machine needs; None for a bundled world
    name: str  # what follows the folder in the name to load, or else that whole name
    copies_are_light: bool = True  # so a run may load it in several processes unasked

    def follow(self, folder: Path | None = None) -> T:
        """`folder` is where the suite's own has been copied to."""
        return self.load(f"{folder or self.folder or ''}{self.name}")
