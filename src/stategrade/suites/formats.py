"""Define what a suite format implements, and find the installed formats. docs/plugins.md shows how to write one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from stategrade.core.errors import BadInput, blame_plugin, describe_unknown
from stategrade.core.plugin_values import validate_returned
from stategrade.core.protocols import Suite
from stategrade.core.registry import Registry
from stategrade.core.task import Task
from stategrade.episode.episode import User
from stategrade.episode.users.setup import UserSetup

Clock = datetime | Literal["real"] | None  # None means the suite's own time


@dataclass(frozen=True, slots=True)
class FormatOption:
    """An option that a format takes, as `--option NAME=VALUE` or as a keyword of `stategrade.load`."""

    name: str
    default: str | None = None
    variable: str | None = None  # an environment variable that overrides the default
    is_path: bool = False  # workers get a value that has a slash as an absolute path
    # A run stores the value, resumes only with the same one, and gives it to `regrade`.
    is_recorded: bool = True
    is_ignored_elsewhere: bool = False  # giving it for a suite in another format is no error

    def resolve(self, given: str | None) -> str | None:
        """Return the given value, or else the variable's, or else the default."""
        return given or (self.variable and os.environ.get(self.variable)) or self.default


@dataclass(frozen=True, slots=True)
class LoadRequest:
    """This says what a format is asked to load."""

    path: Path  # it exists
    part: str | None  # the text after the colon in PATH:PART
    options: Mapping[str, str]  # those of the format's options that have a value
    now: Clock


@dataclass(frozen=True, slots=True)
class Reserved:
    """This says why a task is for evaluation only."""

    among: str  # the set of tasks that it belongs to
    instead: str  # what to train on in its place


class FormatPlugin(ABC):
    """A suite format. Register an instance in the entry point group `stategrade.formats`."""

    title: str  # what it loads, for messages, as in "a checklist folder"
    options: Sequence[FormatOption] = ()
    has_parts: bool = False  # it accepts PATH:PART
    has_real_clock: bool = False  # with `--now real` it is told "real", and not the time at which the run began
    own_user_needs_model: bool = False  # true if `make_user` returns the built-in user when it gets no model

    @abstractmethod
    def find_root(self, path: Path) -> Path | None:
        """Return the folder that holds all of the suite at `path`, or None if that is not in this format."""

    @abstractmethod
    def load(self, request: LoadRequest) -> Suite:
        """Load the suite. Raise `BadInput`, with the file and the cause, for any mistake."""

    def make_user(self, suite: Suite, setup: UserSetup) -> User:
        """Make the simulated user of one attempt."""
        return setup.make_builtin_user()

    def has_own_scripted_user(self) -> bool:
        """Return whether the format's own user plays when no model is named for the user."""
        return type(self).make_user is not FormatPlugin.make_user and not self.own_user_needs_model

    def find_reserved(self, suite: Suite, tasks: Sequence[Task]) -> Mapping[str, Reserved]:
        """Return the tasks that must not be trained on, such as those of a test split, by id."""
        return {}

    def list_suites_in(self, folder: Path) -> Sequence[Path]:
        """Return the suites in a folder that is not one itself, so that an error can speak of them."""
        return ()

    def suggest_remedy(self, path: Path) -> str | None:
        """Return advice for a path that no format recognises, if it may have been meant for this one."""
        return None


_FORMATS = Registry[FormatPlugin]("stategrade.formats")


def load_formats() -> dict[str, FormatPlugin]:
    """Import every installed format, and return them by name."""
    return {name: _load_format(name) for name in _FORMATS.names()}


def get_format(suite: Suite) -> FormatPlugin | None:
    """Return the format that loaded a suite, or None for a folder with a suite.yaml."""
    return None if suite.format is None else _load_format(suite.format)


def find_format(path: Path) -> tuple[str, FormatPlugin, Path]:
    """Return the name of the format that recognises `path`, that format, and the suite's root folder."""
    formats = load_formats()
    found = []
    for name, plugin in formats.items():
        with blame_plugin(label_format(name), "find_root"):
            if root := validate_returned(plugin.find_root(path), Path | None):
                found.append((name, plugin, root))
    if len(found) > 1:
        names = " and ".join(name for name, _, _ in found)
        raise BadInput(f"{path}: the formats {names} each recognise this; uninstall all but one of them")
    if not found:
        kinds = " nor ".join(["a folder with a suite.yaml", *(plugin.title for plugin in formats.values())])
        remedies = filter(None, (_ask_for_remedy(name, plugin, path) for name, plugin in formats.items()))
        raise BadInput("; ".join([f"{path}: this is {'neither' if formats else 'not'} {kinds}", *remedies]))
    return found[0]


def check_option_names(names: Collection[str]) -> None:
    """Raise `BadInput` for an option that no installed format has. Without options, no format is imported."""
    if not names:
        return
    known = sorted({option.name for plugin in load_formats().values() for option in plugin.options})
    for name in names:
        if name not in known:
            raise BadInput(f"no suite format has this option: {describe_unknown('option', name, known)}")


def check_options_apply(names: Collection[str], suite: Suite) -> None:
    """Raise `BadInput` for an option that only other formats have, since it would have no effect."""
    if not names:
        return
    taken = {
        option.name
        for name, plugin in load_formats().items()
        for option in plugin.options
        if name == suite.format or option.is_ignored_elsewhere
    }
    if unused := sorted(set(names) - taken):
        raise BadInput(f"{suite.name}: the option {unused[0]} belongs to another suite format; remove it")


def label_format(name: str | None) -> str:
    """Return the words by which an error names a format."""
    return f"the format plug-in {name!r}"


def _ask_for_remedy(name: str, plugin: FormatPlugin, path: Path) -> str | None:
    with blame_plugin(label_format(name), "suggest_remedy"):
        return validate_returned(plugin.suggest_remedy(path), str | None)


def _load_format(name: str) -> FormatPlugin:
    plugin: object = _FORMATS.load(name)
    if not isinstance(plugin, FormatPlugin):
        raise BadInput(f"the plug-in {name!r} of {_FORMATS.group} must name an instance of FormatPlugin")
    return plugin
