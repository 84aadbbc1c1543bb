"""Knows the tasks of ThinkingBox's public releases by one-way digests, so that none of them is kept here.

benchmarks/public_digests.py writes the file.
"""

import json
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from stategrade.core.io.text import digest
from stategrade.integrations.training.leaks_prints import Substance, words

DIGESTS_FILE = "leaks_public.txt"
_DIGITS = 12
# Anybody's task may open with "I need to cancel my booking", or be solved by one lookup.
_DISTINCTIVE_REQUEST, _DISTINCTIVE_PART = 100, 150  # characters


def digests_of(task_id: str, task: Substance) -> set[str]:
    """All that is kept of one public task."""
    return {_short("id", task_id), _short("request", task.request), *_telling_parts(task)}


def is_public(task: Substance) -> bool:
    """One part that is long enough gives a copy away, whatever was changed in the others."""
    return is_public_request(task.request, distinctive=True) or not _known().isdisjoint(_telling_parts(task))


def is_public_id(task_id: str) -> bool:
    return _short("id", task_id) in _known()


def is_public_request(request: str, *, distinctive: bool) -> bool:
    said = words(request)
    return (len(said) >= _DISTINCTIVE_REQUEST or not distinctive) and _short("request", said) in _known()


def _telling_parts(task: Substance) -> Iterable[str]:
    yield _short("asked", [task.request, task.user])
    for name, part in (("start", task.start), ("calls", task.calls)):
        if len(json.dumps(part)) >= _DISTINCTIVE_PART:
            yield _short(name, part)


def _short(name: str, part: object) -> str:
    return digest([name, part])[:_DIGITS]


@cache
def _known() -> frozenset[str]:
    return frozenset(files(__package__).joinpath(DIGESTS_FILE).read_text(encoding="ascii").split())
