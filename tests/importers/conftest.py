import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from stategrade.results.exchange.export import export_jsonl
from stategrade.results.store.reader import open_reader
from support.command import cli


@dataclass
class Import:
    run: str
    said: str
    lines: list

    @property
    def report(self):
        return cli("report", self.run, "--json").json

    def column(self, key):
        return [line[key] for line in self.lines]


def _saved(content, name):
    """Write bytes and text unchanged, and a list of records as JSON Lines."""
    if isinstance(content, list):
        content = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in content)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.fixture
def imported():
    numbers = itertools.count()

    def do(content, *options, name="results.txt"):
        run = f"{next(numbers)}.run"
        result = cli("import", _saved(content, name), "--out", run, *options)
        assert (result.code, result.out) == (0, ""), result.err
        with open_reader(Path(run)) as reader:
            return Import(run, result.err, [json.loads(line) for line in export_jsonl(reader)])

    return do


@pytest.fixture
def refused():
    def do(content, name="results.txt"):
        _saved(content, name)
        before = set(Path().rglob("*"))
        result = cli("import", name, "--out", "new/folder/refused.run")
        assert result.code == 2, result.err
        assert set(Path().rglob("*")) == before
        return result.err

    return do
