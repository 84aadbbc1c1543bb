"""Find plug-ins, such as suite formats and stores, through the entry points of installed packages."""

from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, TypeVar

from stategrade.core.errors import BadInput

T = TypeVar("T")


class Registry(Generic[T]):
    """The plug-ins of one entry point group. Each is imported when it is first needed."""

    def __init__(self, group: str) -> None:
        self.group = group

    @cached_property
    def _entries(self) -> dict[str, EntryPoint]:
        entries: dict[str, EntryPoint] = {}
        for entry in entry_points(group=self.group):
            if entries.setdefault(entry.name, entry).value != entry.value:
                raise BadInput(
                    f"two installed packages register {entry.name!r} in {self.group}: "
                    f"{entries[entry.name].value} and {entry.value}; uninstall one of them"
                )
        return entries

    def names(self) -> list[str]:
        return sorted(self._entries)

    def load(self, name: str) -> T:
        """Import the plug-in with this name. Raises `BadInput` if its package is broken."""
        entry = self._entries[name]
        try:
            plugin: T = entry.load()
        except Exception as error:
            raise BadInput(
                f"the plug-in {name!r} of {self.group} ({entry.value}) cannot be imported: "
                f"{type(error).__name__}: {error}; repair or uninstall its package"
            ) from error
        return plugin
