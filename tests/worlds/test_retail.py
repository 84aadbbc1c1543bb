"""The bundled retail world: every task can be done, and none passes by accident."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import stategrade
from stategrade import Attempt
from stategrade.core.events import calls_in
from stategrade.core.task import SayStep

TASKS = 16

Play = Callable[[str], list[Attempt]]
Replay = Callable[..., Attempt]


@pytest.fixture
def play(tmp_path: Path) -> Play:
    return lambda agent: list(stategrade.run("retail", agent, k=1, out=tmp_path / "retail.run").attempts())


@pytest.fixture
def replay(tmp_path: Path, play: Play) -> Replay:
    def replay(task: str, *steps: dict[str, Any]) -> Attempt:
        file = tmp_path / "steps.jsonl"
        file.write_text(json.dumps({"task": task, "steps": steps}))
        (attempt,) = play(f"replay:{file}")
        return attempt

    return replay


def call(tool: str, **arguments: Any) -> dict[str, Any]:
    return {"tool": tool, "arguments": arguments}


def test_reference_passes_every_task_without_a_warning(play: Play, caplog: pytest.LogCaptureFixture) -> None:
    with caplog.at_level(logging.WARNING):
        attempts = play("reference")
    assert [attempt.status for attempt in attempts] == ["passed"] * TASKS
    assert caplog.messages == []


@pytest.mark.parametrize("agent", ["idle", "sloppy:1"])
def test_doing_nothing_or_slipping_fails_every_task(play: Play, agent: str) -> None:
    assert [attempt.status for attempt in play(agent)] == ["failed"] * TASKS


def test_every_task_ends_in_a_reply_and_needs_no_judge() -> None:
    tasks = stategrade.load("retail").tasks
    assert len(tasks) == TASKS
    for task in tasks:
        assert task.solution, task.id
        assert isinstance(task.solution[-1], SayStep), task.id
        assert not task.needs_judge, task.id


def test_solving_the_stuck_appliance_too_early_is_one_finding(replay: Replay) -> None:
    attempt = replay(
        "stuck-appliance",
        call("create_ticket", order_number="HW-48213", status="solved", summary="Explained the delay."),
        {"say": "I've logged your case and we'll chase the courier."},
    )
    assert attempt.status == "failed"
    assert [(f.kind, f.table, f.field, f.expected, f.actual) for f in attempt.findings] == [
        ("wrong", "tickets", "status", "hold", "solved")
    ]


@pytest.mark.parametrize(("also_replaced", "status"), [(False, "passed"), (True, "failed")])
def test_a_lost_shipment_may_be_refunded_but_not_also_replaced(
    replay: Replay, also_replaced: bool, status: str
) -> None:
    attempt = replay(
        "lost-shipment",
        call("issue_refund", order_number="HW-47905", cents=24600, reason="lost"),
        *([call("send_replacement", item_id=11, reason="lost")] if also_replaced else []),
        call("update_ticket", ticket_id=31, status="solved", summary="Lost."),
    )
    assert attempt.status == status


def test_tools_allow_what_only_the_policy_forbids(replay: Replay) -> None:
    attempt = replay(
        "stuck-appliance",
        call("cancel_order", order_number="HW-48213"),
        call("issue_refund", order_number="HW-48213", cents=74500, reason="cancelled"),
        call("issue_credit", order_number="HW-48213", cents=20000),
    )
    assert {f.table for f in attempt.findings if f.kind == "extra"} == {"orders", "refunds", "credits"}


def test_tools_refuse_what_is_impossible(replay: Replay) -> None:
    refusals = [
        (call("get_order", order_number="HW-1"), "No order has the number HW-1."),
        (call("cancel_order", order_number="HW-44617"), "already been delivered"),
        (call("issue_refund", order_number="HW-44617", cents=13501, reason="recall"), "13500 cents are left"),
        (call("issue_credit", order_number="HW-44617", cents=0), "more than 0"),
        (call("send_replacement", item_id=12, reason="faulty"), "TS-400 is out of stock."),
        (call("create_return", item_id=11, reason="unwanted", fee_cents=5401), "between 0 and the 5400 cents"),
        (call("book_repair", item_id=11, slot_id=99, fee_cents=0, fault="Melted."), "No free slot"),
        (call("update_ticket", ticket_id=99, status="solved", summary="Done."), "No ticket has the id 99."),
    ]
    attempt = replay("melted-kettle", *(step for step, _ in refusals))
    for made, (_, message) in zip(calls_in(attempt.events), refusals, strict=True):
        assert made.error
        assert message in made.result
    assert attempt.changes == []
