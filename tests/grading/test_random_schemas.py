"""Grade random schemas on real databases: correct work passes in any order, and any single mistake fails."""

import sqlite3
from contextlib import ExitStack, closing
from random import Random

import pytest

import stategrade
from support.backends import mysql_database, postgres_database, server, suite_with
from support.random_sql import Writer
from support.random_work import damaged, random_scene, shuffled

GIVEN_BY = ("solution", "expect", "both")
MARKS = {"memory": [], "file": [], "postgres": [pytest.mark.service], "mysql": [pytest.mark.service]}


def cases(backend, quick, further):
    return [
        pytest.param(backend, seed, marks=MARKS[backend] + [pytest.mark.slow] * (seed >= quick))
        for seed in range(quick + further)
    ]


@pytest.mark.parametrize(
    ("backend", "seed"),
    [*cases("memory", 3, 117), *cases("file", 0, 15), *cases("postgres", 0, 24), *cases("mysql", 0, 6)],
)
@pytest.mark.slow
def test_the_verdict_agrees_with_the_oracle(backend, seed, monkeypatch):
    if seed % 4 == 3:  # treat a SQLite database as a large one
        monkeypatch.setattr("stategrade.sandbox.stores.sqlite.template.LARGEST_IN_MEMORY", 0)
        monkeypatch.setattr("stategrade.sandbox.stores.sqlite.pages._WHOLE_TABLE_SHARE", 0)
    random, is_postgres = Random(f"{backend} {seed}"), backend == "postgres"
    scene = random_scene(random, is_postgres)
    writer, given_by = Writer(scene, "sqlite" if backend in ("memory", "file") else backend, random), GIVEN_BY[seed % 3]
    variants = damaged(random, scene)
    variants = variants if backend == "memory" else random.sample(variants, min(8, len(variants)))
    works = [shuffled(random, scene, work) for work in (*[scene.work] * 3, *variants)]
    attempts, schema, task = [writer.statements(work) for work in works], writer.schema(), writer.task(given_by)

    def agent(episode):
        for statement in attempts[episode.number]:
            if episode.database_path:
                with closing(sqlite3.connect(episode.database_path, isolation_level=None)) as connection:
                    connection.execute(statement)
            else:
                result = episode.call("sql", {"statement": statement})
                assert not result.error, result.text

    with ExitStack() as stack:
        settings = {"tools": "tools.py"}
        if is_postgres:
            settings["database"] = stack.enter_context(postgres_database(schema))
        elif backend == "mysql":
            settings["database"] = stack.enter_context(mysql_database(schema))
        elif backend == "file":  # a solution needs tools, and without them the agent is handed the file
            settings = {"settle_time": 0} | ({} if given_by == "expect" else {"server": server()})
        suite = suite_with(settings, schema=schema, files={"tasks/t.yaml": task})
        graded = list(stategrade.run(suite, agent, k=len(works)).attempts())

    expected = [scene.verdict(work) for work in works]
    assert expected[:3] == ["passed"] * 3
    assert "failed" in expected
    for attempt, verdict, statements in zip(graded, expected, attempts, strict=True):
        shown = "\n".join([schema, task, *statements, str(attempt.error or attempt.findings)])
        assert attempt.status == verdict, shown
        assert bool(attempt.findings) == (verdict == "failed"), shown  # so it did not fail because the agent crashed
