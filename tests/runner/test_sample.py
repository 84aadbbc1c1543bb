from collections import Counter
from types import SimpleNamespace

import pytest

import stategrade
from stategrade.runner.plan import select_tasks
from support.command import cli
from support.suites import LIBRARY

SIZES = {"bank": 60, "shop": 30, None: 10}
TASKS = [SimpleNamespace(id=f"{domain}-{n}", domain=domain) for domain, size in SIZES.items() for n in range(size)]


def sampled(size, tasks=TASKS, globs=()):
    return [task.id for task in select_tasks(SimpleNamespace(name="suite", tasks=tasks, drafts=()), globs, size)]


@pytest.mark.parametrize("size", [1, 7, 33, 99])
def test_each_domain_keeps_its_share_and_a_larger_sample_holds_a_smaller(size):
    counts = Counter(task.partition("-")[0] for task in sampled(size))

    assert counts.total() == size
    assert all(abs(counts[str(domain)] - size * tasks / 100) < 1 for domain, tasks in SIZES.items())
    assert set(sampled(size)) < set(sampled(size + 1))


def test_a_sample_is_neither_the_first_tasks_nor_moved_by_their_order():
    assert sampled(10)[:6] != [f"bank-{n}" for n in range(6)]
    assert sampled(10, TASKS[::-1]) == sampled(10)[::-1]


def test_a_sample_is_drawn_from_the_matching_tasks_and_may_be_all_of_them():
    assert [task[:4] for task in sampled(3, globs=["shop-*"])] == ["shop"] * 3
    assert len(sampled(1000)) == 100


@pytest.mark.slow
def test_every_command_takes_the_same_sample_whatever_the_seed():
    listed = [line.split("\t")[0] for line in cli("tasks", LIBRARY, "--sample", "2").out.splitlines()]
    cli("run", LIBRARY, "--agent", "idle", "--state-only", "-k", "1", "--sample", "2", "--seed", "5", "--out", "a.run")

    assert len(listed) == 2
    assert list(stategrade.open_run("a.run").report()["per_task"]) == listed
    assert cli("audit", LIBRARY, "--sample", "2", "--json").json["tasks"] == 2
    assert "2 of the suite's" in cli("report", "a.run").out


@pytest.mark.slow
def test_a_larger_sample_adds_to_a_run():
    first, second = (
        list(stategrade.run(LIBRARY, "idle", k=1, sample=size, state_only=True, out="a.run").attempts())
        for size in (2, 3)
    )

    assert len(second) == 3
    assert all(attempt in second for attempt in first)


def test_an_empty_sample_is_refused():
    refused = cli("run", LIBRARY, "--agent", "idle", "--state-only", "--sample", "0")

    assert refused.code == 2
    assert "--sample must be 1 or more, not 0" in refused.err
