"""The kinds of file that `tb` writes. Those that ThinkingBox wrote count as earlier outputs too."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path

import yaml

from stategrade.core.io.outputs import OutputKind
from stategrade.core.limits import LARGEST_DATA


def _first_keys(file: Path) -> Collection[str]:
    """Return the keys of a file's first record, in JSON Lines, JSON or YAML."""
    try:
        with file.open("rb") as stream:
            try:
                record = json.loads(stream.readline(LARGEST_DATA))
            except ValueError:
                stream.seek(0)
                return _top_keys(yaml.parse(stream, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError):
        return ()
    return record if isinstance(record, dict) else ()


def _top_keys(events: Iterable[yaml.Event]) -> list[str]:
    """Return the keys of a YAML mapping without building its values."""
    depth, nodes = 0, []
    for event in events:
        if depth == 0 and isinstance(event, yaml.SequenceStartEvent | yaml.ScalarEvent | yaml.DocumentEndEvent):
            break
        if depth == 1 and isinstance(event, yaml.NodeEvent):
            nodes.append(getattr(event, "value", ""))
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
    return nodes[::2]


def _holds_results(file: Path) -> bool:
    keys = _first_keys(file)
    return "uid" in keys and ("messages" in keys or "test_result" in keys)


RESULTS = OutputKind("a file of ThinkingBox results", _holds_results)
RUN_METADATA = OutputKind("the metadata of a `tb infer` run", lambda file: "run_start_dt" in _first_keys(file))
TESTS = OutputKind("a file from `tb dump-tests`", lambda file: {"uid", "scenario", "test_code"} <= {*_first_keys(file)})
VERDICT = OutputKind("a verdict from `tb run-test`", lambda file: [*_first_keys(file)] == ["test_result"])
