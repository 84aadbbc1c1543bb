"""Finds the files that a program without a hook, such as a server in Go, may be made of."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from stategrade.agents.inputs.digests import CODE

_MOST_FOLDERS = 5_000
_SOURCE = re.compile(r".*\.(rs|java|kt|scala|groovy|clj|cs|fs|swift|dart|exs?|erl|hs|zig|[ch](pp)?|cc|r|jl|dll|wasm)")
_SETTINGS = re.compile(r".*\.(json|ya?ml|toml|ini|cfg|conf|properties|xml|sql|csv|env|mod)|Dockerfile")
_NOT_SOURCES = re.compile(r"\..*|__pycache__|node_modules|venv|vendor|target|obj|(\w+[-_])?caches?|logs?|te?mp|runs")


def is_source(path: str) -> bool:
    return bool(CODE.fullmatch(path) or _SOURCE.fullmatch(path))


def folders_of(command: Sequence[str], folder: str) -> Iterator[str]:
    """Yield the folders that a command names, and those of the sources and manifests that it names."""
    for word in command:
        path = os.path.normpath(os.path.join(folder, named := word.rpartition("=")[2]))
        if named and os.path.isdir(path) and not os.path.isabs(named):
            yield path
        elif os.path.isfile(path) and (is_source(path) or _SETTINGS.fullmatch(path) or not os.path.isabs(named)):
            yield os.path.dirname(path)


def sources_in(top: str) -> Iterator[str]:
    for folder, folders, names in islice(os.walk(top), _MOST_FOLDERS):
        folders[:] = sorted(name for name in folders if not _NOT_SOURCES.fullmatch(name))
        yield from (os.path.join(folder, name) for name in names if is_source(name) or _SETTINGS.fullmatch(name))
