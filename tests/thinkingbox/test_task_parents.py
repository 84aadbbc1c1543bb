"""Attempts that are forked from a parent which was initialised for their task, and failures of those processes."""

import asyncio
import json
import os
import random
import shutil
import signal
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import stategrade
from stategrade.core.errors import InfrastructureError
from stategrade.integrations.thinkingbox.servers import search
from stategrade.integrations.thinkingbox.servers.task_parents import MAX_IDLE_PARENTS
from support.command import wait_until

pytestmark = pytest.mark.slow


class Shop:
    """One running dataset for all these tests, since starting a server is the slow part."""

    def __init__(self, suite, runner, typesense):
        self.runtime, self.task, self.run, self.typesense = suite.runtime, suite.tasks[0], runner.run, typesense

    def new_task(self, name, **world):
        task, case = replace(self.task, id=name), self.runtime.cases[self.task.id]
        self.runtime.cases[name] = replace(case, task=task, world={"shop": case.world["shop"] | world})
        self.runtime._toolboxes[name] = self.runtime._toolboxes[self.task.id]
        return task

    async def play(self, task, *steps):
        """A step is a call, or a function of the first call's result."""
        async with self.runtime.sandbox(task) as sandbox:
            results = [json.loads((await sandbox.call("surroundings", {})).text)]
            for step in steps:
                results.append(step(results[0]) if callable(step) else await sandbox.call(*step))
        return results

    async def effects(self, task, *calls):
        async with self.runtime.sandbox(task) as sandbox:
            for call in calls:
                await sandbox.call(*call)
            return json.loads((await sandbox.reported_effects())["shop"])

    def repeated_task(self, name, **world):
        """One whose next attempts are all forks of one parent."""
        self.forked(task := self.new_task(name, **world))
        return task

    def forked(self, task, *steps):
        """The first attempt at a task may have a process of its own."""
        self.run(self.play(task))
        results = self.run(self.play(task, *steps))
        assert results[0]["initialiser"] == results[0]["parent"]
        return results


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    checkout = shutil.copytree(Path(__file__).parent / "checkout", tmp_path_factory.mktemp("shop") / "checkout")
    scenario = checkout / "dataset" / "scenario" / "bike_hire.yaml"
    more = "".join(f"  - name: {name}\n" for name in ("hang", "detach", "add_rule", "add_extra"))
    scenario.write_text(scenario.read_text().replace("tools:\n", f"tools:\n{more}"))
    with search.EmbeddedTypesense() as typesense, asyncio.Runner() as runner:
        threading.Thread(target=typesense.serve_forever, args=(0.01,), daemon=True).start()
        suite = stategrade.load(checkout, typesense=f"127.0.0.1:{typesense.server_port}")
        running = suite.runtime.open_for_run(suite.tasks)
        runner.run(running.__aenter__())
        yield Shop(suite, runner, typesense)
        runner.run(running.__aexit__(None, None, None))
        typesense.shutdown()


@pytest.fixture(autouse=True)
def forget_unforkable_servers(shop):
    shop.runtime._task_parents._unforkable.clear()


def has_ended(pid):
    try:
        os.kill(pid, 0)
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError as error:
        return isinstance(error, ProcessLookupError)


def kill(*which):
    def step(probe):
        for pid in map(probe.get, which):
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda pid=pid: has_ended(pid), 10)

    return step


def hire(rider):
    return "hire", {"bike": "B-1", "rider": rider}


LOOK, SEARCH = ("look_up", {"table": "hires"}), ("search_rules", {"query": "deposit"})


def test_shuffled_repeats_share_an_initialisation_and_nothing_that_they_write(shop):
    tasks = [shop.new_task(f"shuffled {n}") for n in range(2)] * 4
    random.Random(1).shuffle(tasks)

    async def all_at_once():
        return await asyncio.gather(*(shop.play(t, hire(f"R{n}"), SEARCH, LOOK) for n, t in enumerate(tasks)))

    played = shop.run(all_at_once())
    for n, (_, hired, found, hires) in enumerate(played):
        assert [(row["id"], row["rider"]) for row in hires.json()] == [("H-1", f"R{n}")]
        assert [change.after["rider"] for change in hired.changes] == [f"R{n}"]
        assert "A deposit of 50" in found.json()[0]
    assert len({probe["initialiser"] for probe, *_ in played}) <= 4
    assert len({probe["pid"] for probe, *_ in played}) == 8
    assert len({probe["dice"] for probe, *_ in played}) == 1


def test_a_list_that_is_altered_in_place_is_a_change_of_that_call(shop):
    *_, added, looked = shop.forked(shop.new_task("in place"), hire("Ana"), ("add_extra", {"extra": "bell"}), LOOK)
    assert [(change.before["extras"], change.after["extras"]) for change in added.changes] == [([], ["bell"])]
    assert looked.changes == []


@pytest.mark.parametrize("key", ["diff", "golden_db_hash", "emails_sent"])
def test_attempts_with_the_same_records_each_get_their_own_effects(shop, key):
    task = shop.repeated_task(f"own {key}", pid_in=key)
    assert len({shop.run(shop.effects(task, hire("Ana")))[key] for _ in range(3)}) == 3


def test_an_old_tasks_parent_is_ended_and_its_collection_removed(shop):
    before = set(shop.typesense.collections)
    (probe,) = shop.forked(shop.new_task("old"))
    (own,) = set(shop.typesense.collections) - before
    for n in range(MAX_IDLE_PARENTS):
        shop.run(shop.play(shop.new_task(f"newer {n}")))
    assert own not in shop.typesense.collections
    wait_until(lambda: has_ended(probe["parent"]), 10)


def test_a_server_whose_initialisation_writes_a_file_is_initialised_for_each_attempt(shop, tmp_path):
    task = shop.new_task("diary", diary=str(tmp_path / "diary"))
    for _ in range(3):
        (probe,) = shop.run(shop.play(task))
        assert probe["initialiser"] == probe["pid"]


def test_a_write_to_the_shared_search_is_stopped_and_later_attempts_have_their_own(shop):
    task, rule = shop.new_task("writer"), ("add_rule", {"text": "No deposit on Sundays."})
    with pytest.raises(InfrastructureError, match="wrote to the search service") as raised:
        shop.forked(task, rule)
    assert raised.value.party == "sandbox"
    assert "Sundays" not in str(shop.typesense.collections)
    assert "Sundays" in shop.run(shop.play(task, rule, SEARCH))[-1].text
    assert "Sundays" not in shop.run(shop.play(task, SEARCH))[-1].text


def test_a_killed_server_is_the_sandboxs_fault_and_the_next_attempt_is_unaffected(shop):
    task = shop.new_task("killed")
    with pytest.raises(InfrastructureError, match="ended during a call of look_up") as raised:
        shop.forked(task, hire("Ana"), kill("pid"), LOOK)
    assert raised.value.party == "sandbox"
    assert shop.forked(task, LOOK)[-1].json() == []


def test_a_detached_helper_ends_with_its_own_attempt(shop, tmp_path):
    task, (first, second) = shop.repeated_task("detaching"), (tmp_path / "first", tmp_path / "second")

    async def overlap():
        async with shop.runtime.sandbox(task) as sandbox:
            await sandbox.call("detach", {"mark": str(first)})
            await shop.play(task, ("detach", {"mark": str(second)}))
            wait_until(lambda: has_ended(int(second.read_text())), 10)
            assert not has_ended(int(first.read_text()))

    shop.run(overlap())
    wait_until(lambda: has_ended(int(first.read_text())), 10)


def test_a_tool_that_never_returns_times_out_and_is_ended_even_without_its_parent(shop, tmp_path):
    task, mark = shop.new_task("hanging"), tmp_path / "mark"

    async def hang():
        async with shop.runtime.sandbox(task) as sandbox:
            kill("parent")(json.loads((await sandbox.call("surroundings", {})).text))
            sandbox._processes["shop"].mcp.timeout = 0.5
            await sandbox.call("hang", {"mark": str(mark)})

    shop.forked(task)
    with pytest.raises(InfrastructureError, match="did not answer a call of hang within") as raised:
        shop.run(hang())
    assert raised.value.party == "sandbox"
    wait_until(lambda: not mark.exists() or has_ended(int(mark.read_text())), 10)


@pytest.mark.parametrize("victims", [["parent"], ["parent", "its_parent"], ["parent", "its_parent", "importer"]])
def test_killed_parents_are_replaced_and_the_attempt_in_flight_goes_on(shop, victims):
    task = shop.new_task(f"orphan of {victims}")
    before, *_, hires = shop.forked(task, hire("Ana"), kill(*victims), LOOK)
    assert len(hires.json()) == 1
    after, hires, found = shop.forked(task, LOOK, SEARCH)
    assert (hires.json(), found.error) == ([], False)
    assert [name for name in ("parent", "its_parent", "importer") if after[name] != before[name]] == victims
