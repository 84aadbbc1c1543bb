"""Check the `pinned` key, which makes loading fail when a suite has changed.

A pin has a digest for each part of the suite, so that the error can name the part that changed.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest, read_text
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.task import Task
from stategrade.sandbox.stores.base import Store

logger = logging.getLogger(__name__)
_SHORT_DIGEST_LENGTH = 6  # of each digest in a pin, except the first


def collect_pinned_digests(digests: Mapping[str, str], store: Store, server_files: Iterable[Path]) -> dict[str, str]:
    """Return the digests that a pin holds, in the pin's order.

    Unlike some digests of a run, these are the same on every machine.
    """
    return {
        "settings": digests["settings"],
        "policy": digests["policy"],
        "knowledge base": digests["knowledge"],
        "database": store.compute_pin(),
        "tools": digest([digests["tools"], *_read_texts(server_files), *filter(None, [digests.get("services")])]),
        "checks": digest(digests["checks"]),
    }


def check_pin(document: YamlDocument, pinned: str, tasks: Sequence[Task], parts: Mapping[str, str]) -> None:
    """Raise `BadInput` if the suite differs from its pin. The message names the changed parts and the new pin."""
    actual = {"evaluation tasks": digest(sorted([task.id, task.digest] for task in tasks))}
    actual |= {name: value[:_SHORT_DIGEST_LENGTH] for name, value in parts.items()}
    given = pinned.split("-")
    remedy = f"write `pinned: {'-'.join(actual.values())}`"
    if len(given) not in (1, len(actual)) or len(given[0]) != len(actual["evaluation tasks"]):
        raise document.make_error(("pinned",), f"this is not a pin; to hold the suite as it is now, {remedy}")
    if changed := [name for name, was in zip(actual, given, strict=False) if was != actual[name]]:
        raise document.make_error(
            ("pinned",),
            f"the suite has changed since it was pinned, in its {' and its '.join(changed)}, so its scores would not "
            f"compare with earlier runs; if you meant to change it, {remedy}",
        )
    if len(given) == 1:
        place = document.place(("pinned",))
        logger.warning("%s: this holds only the tasks; to hold the policy, database and tools too, %s", place, remedy)


def _read_texts(files: Iterable[Path]) -> list[str]:
    """Read the text files among `files`. Binaries, such as an interpreter, differ between machines and are skipped."""
    texts = []
    for file in files:
        with suppress(BadInput):
            texts.append(read_text(file))
    return texts
