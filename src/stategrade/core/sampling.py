"""Draws the tasks of `--sample`."""

from collections import defaultdict
from collections.abc import Mapping

from stategrade.core.files import digest


def sample_tasks(domains: Mapping[str, str | None], size: int) -> set[str]:
    """Return the first ids of one fixed order, in which each domain keeps its share. So samples are nested."""
    by_domain = defaultdict[str | None, list[str]](list)
    for task, domain in domains.items():
        by_domain[domain].append(task)
    places = {
        task: ((rank + 0.5) / len(ids), digest(task))
        for ids in by_domain.values()
        for rank, task in enumerate(sorted(ids, key=digest))
    }
    return set(sorted(places, key=places.__getitem__)[:size])
