import json
import shutil
from pathlib import Path

import pytest

import stategrade

CHECKOUT = Path(__file__).parent / "checkout"


@pytest.fixture
def checkout(tmp_path):
    """A copy that a test may edit."""
    return shutil.copytree(CHECKOUT, tmp_path / "checkout")


@pytest.fixture
def edit(checkout):
    def replace_in(name, old, new):
        (file,) = checkout.rglob(name)
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new, 1))

    return replace_in


@pytest.fixture(scope="session")
def replay(tmp_path_factory):
    """Plays {name: (test function, calls)} in one run, since starting a server is the slow part."""

    def play(attempts, source=CHECKOUT / "dataset", **loading):
        folder, names = tmp_path_factory.mktemp("replay"), {}
        with (folder / "replays.jsonl").open("w") as file:
            for name, (function, calls) in attempts.items():
                task = f"hire_counter.py:{function}"
                names.setdefault(task, []).append(name)
                steps = [{"tool": tool, "arguments": arguments} for tool, arguments in calls]
                print(json.dumps({"task": task, "steps": steps}), file=file)
        suite = stategrade.load(source, **{"typesense": "embedded", **loading})
        run = stategrade.run(suite, f"replay:{file.name}", out=folder / "run", state_only=True, jobs=8)
        return {names[attempt.task][attempt.number]: attempt for attempt in run.attempts()}

    return play
