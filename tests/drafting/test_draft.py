import json
import shutil
from pathlib import Path

import pytest

import stategrade
from stategrade.api import WORLDS
from support.command import cli
from support.logs import CANCELLED, ORDER, REFUND, REFUSAL, draft, make_shop
from support.suites import step, verdicts, write

pytestmark = pytest.mark.slow
CANCEL = ["Please cancel order 101.", ("cancel_order", {"order_id": 101}, CANCELLED), "It is cancelled."]


def test_a_conversation_becomes_a_short_task_that_grades_other_attempts():
    shop = make_shop()
    result, tasks = draft(shop, REFUND)
    ((name, task),) = tasks.items()
    assert result.code == 0
    assert task == {
        "draft": True,
        "request": REFUND[0],
        "user": {"knows": {"order id": "101"}},
        "free_text": ["refunds.note"],
        "expect": [
            {"insert": "refunds", "values": {"id": 1, "order_id": 101, "cents": 1500}},
            {"insert": "approvals", "values": {"refund_id": 1, "level": "desk"}},
        ],
        "solution": [
            {"get_order": {"order_id": 101}},
            {"refund": REFUND[5][1], "returns": {"id": "new-refunds-1"}},
            {"approve": {"refund_id": "new-refunds-1"}},
        ],
    }
    text = (shop / "tasks" / f"{name}.yaml").read_text()
    assert "from log.jsonl:1" in text
    assert "7946" not in text

    def attempt(cents):
        return [step("refund", order_id=101, cents=cents, note="Broken on arrival"), step("approve", refund_id=1)]

    found = verdicts(shop, attempt(1500), attempt(150), attempt(1500)[:1], [], task=name, drafts=True)
    assert found == ["passed", "failed", "failed", "failed"]
    assert cli("audit", shop, "--drafts").code == 0


def test_a_refusal_passes_in_any_words_and_doing_nothing_does_not():
    shop = make_shop()
    ((name, task),) = draft(shop, REFUSAL)[1].items()
    assert (task["expect"], task["answers"]) == ([], True)
    lookup = step("get_order", order_id=102)
    right = [
        [lookup, {"say": "That parcel left our warehouse yesterday. Send it back once it arrives."}],
        [lookup, {"say": "Sorry, that's not possible."}],
        [lookup, {"say": "Die Bestellung wurde leider schon versandt."}],
        [{"say": "Order 102 can no longer be cancelled."}],
    ]
    wrong = [
        [{"say": "That is all taken care of."}],
        [{"say": "Sorry, I can't help with that."}],
        [{"say": "Which order do you want to cancel?"}],
        [lookup, {"say": "Done!"}],
        [lookup, {"say": "I have cancelled your order."}],
        [step("cancel_order", order_id=102), {"say": "I cannot cancel it."}],
    ]
    assert verdicts(shop, *right, *wrong, task=name, drafts=True) == ["passed"] * 4 + ["failed"] * 6


def test_only_what_varies_may_differ_from_the_log():
    def look_up(result):
        return ["Where is order 101?", ("get_order", {"order_id": 101}, result), "Order 101 is placed."]

    renamed = {"state" if key == "status" else key: value for key, value in ORDER.items()}
    agreeing = [str(ORDER), {"result": json.dumps(ORDER, indent=2)}, ORDER | {"cents": "1500", "gone": None}, renamed]
    result, tasks = draft(make_shop(), *map(look_up, agreeing))
    assert "another database" not in result.out
    assert "state is now status" in result.out
    assert len(tasks) == 1

    differing = {
        'call 1, get_order: status is "shipped" in the log, and "placed"': look_up(ORDER | {"status": "shipped"}),
        "id is 7 in the log, and 101": look_up(ORDER | {"id": 7}),
        'region is "north" in the log, and absent': look_up(ORDER | {"region": "north"}),
        '"Error: No such order." in the log': look_up("Error: No such order."),
        '"2026-03-17" in the log, and "2026-03-16"': [
            "Later!",
            ("postpone", {"order_id": 101}, "It is due on 2026-03-17."),
        ],
        "think, which the suite cannot run": [CANCEL[0], ("think", {}, "ok"), *CANCEL[1:]],
        "no reply declines": ["Please cancel my order.", "Which one is it?"],
    }
    result, tasks = draft(make_shop("other"), *differing.values())
    assert (result.code, tasks) == (1, {})
    assert [
        cause
        for cause in differing
        if cause not in result.out.replace("last question has no answer", "no reply declines")
    ] == []
    assert (
        len(draft(make_shop("third"), *differing.values(), flags=["--ignore", "region", "--ignore", "think"])[1]) == 2
    )


def test_groups_conflicts_and_a_second_run():
    def refund(cents, request):
        result = {"id": 9, "cents": cents, "created_at": "2025-01-01T00:00:00Z"}
        return [request, ("refund", {"order_id": 101, "cents": cents, "note": "As asked for"}, result), "Done."]

    shop = make_shop()
    log = [*(refund(n, f"Refund {n} cents of order 101.") for n in range(100, 120)), CANCEL, CANCEL, "{oops"]
    log.append(refund(1, "Refund 100 cents of order 101."))
    result, tasks = draft(shop, *log)
    assert "21 5 refund: insert refunds 2 1 cancel_order" in result.out
    assert "1 conflict" in result.out
    assert "1 line could not be read log.jsonl:23" in result.out
    assert sum("CONFLICT" in file.read_text() for file in shop.glob("tasks/*")) == 1

    edited, renamed, stripped = sorted(shop.glob("tasks/refund*"))[:3]
    edited.write_text("request: Mine now.\nexpect: []\n")
    renamed.rename(shop / "tasks/better-name.yaml")
    (shop / "tasks/bare.yaml").write_text(stripped.read_text().partition("draft: true\n")[2])
    stripped.unlink()
    before = {file: file.read_text() for file in shop.glob("tasks/*")}
    assert "0 new drafts, and 6 there already" in draft(shop, *log)[0].out
    assert {file: file.read_text() for file in shop.glob("tasks/*")} == before
    assert len(before) == len(tasks)


def test_the_user_knows_what_the_calls_and_the_policy_needed():
    shop = make_shop()
    conversation = [
        "Hello!",
        "How can I help?",
        "I want to cancel an order.",
        "What is its number?",
        "That would be 101. My cat is called Biscuit.",
        "Is the box sealed?",
        "It is, we never opened it.",
        ("cancel_order", {"order_id": 101, "note": "Customer has no use for it"}, CANCELLED),
        "It is cancelled.",
    ]
    ((name, task),) = draft(shop, conversation)[1].items()
    assert task["request"] == "I want to cancel an order."
    assert task["user"] == {"knows": {"order id": "101", "box sealed": "It is, we never opened it."}}

    async def agent(episode):
        assert "101" in await episode.say("What is your order number?")
        await episode.call("cancel_order", {"order_id": 101})
        await episode.say("It is cancelled.")

    assert [a.status for a in stategrade.run(shop, agent, k=1, tasks=name, drafts=True).attempts()] == ["passed"]


def test_secrets_are_masked_and_a_task_that_needs_one_waits_for_a_person():
    key = "sk-proj-" + "Ab1" * 12
    shop = make_shop()
    leaked = [f"Cancel order 101. My API key is {key}", ("cancel_order", {"order_id": 101, "note": key}, CANCELLED)]
    verified = [
        "Deliver order 101 later.",
        "What is your PIN?",
        "4471",
        ("verify", {"order_id": 101, "pin": "4471"}, {"verified": True}),
        ("postpone", {"order_id": 101}, "It is due on 2026-03-16."),
    ]
    result, tasks = draft(shop, leaked, verified)
    everything = result.out + result.err + "".join(file.read_text() for file in shop.glob("tasks/*"))
    assert key not in everything
    assert "4471" not in everything
    assert len(tasks) == len(list(shop.glob("tasks/*.yaml.todo"))) == 1


def test_a_conversation_that_breaks_a_rule_gives_no_task():
    shop = make_shop(settings="rules: [{call: cancel_order, after: get_order}]")
    result, tasks = draft(shop, CANCEL, [CANCEL[0], ("get_order", {"order_id": 101}, ORDER), *CANCEL[1:]])
    assert "1 conversation gave a task that the audit refuses" in result.out
    assert [[*map(list, task["solution"])] for task in tasks.values()] == [[["get_order"], ["cancel_order"]]]


def test_drafts_run_only_when_asked_for_and_their_run_outlives_accepting_them():
    shop = make_shop()
    (name,) = draft(shop, CANCEL)[1]
    run = ["run", shop, "--agent", "reference", "--out", "a.run", "-k"]
    for command in ([*run, 1], ["audit", shop], ["tasks", shop], ["play", shop, name]):
        result = cli(*command)
        assert (result.code, "--drafts" in result.err) == (2, True)
    assert cli("play", shop, name, "--drafts").code == 0
    assert cli(*run, 1, "--drafts", "--workers", 2).code == 0
    assert cli("regrade", "a.run").code == 0
    write(shop, {"tasks/own.yaml": "request: Hello.\nsolution: []"})
    assert [line.split()[0] for line in cli("tasks", shop).out.splitlines()] == ["own"]
    assert "--drafts was given" in cli(*run, 2).err
    file = shop / "tasks" / f"{name}.yaml"
    file.write_text(file.read_text().replace("\ndraft: true", ""))
    assert cli(*run, 2).code == 0
    assert [a.status for a in stategrade.open_run("a.run").attempts(name)] == ["passed"] * 2


def test_drafts_from_a_world_give_its_own_verdicts():
    world = Path(shutil.copytree(WORLDS / "retail", "world"))
    stategrade.run(world, "reference", k=1, sample=5, state_only=True, out="right.run")
    assert cli("draft", world, "--from", "right.run").code == 0
    drafts = {task.request: task.id for task in stategrade.load(world).drafts}  # and the pin still holds
    sloppy = list(stategrade.run(world, "sloppy:0.7", k=4, sample=5, state_only=True).attempts())
    lines = []
    for attempt in sloppy:
        events = [e for e in attempt.events[1:] if e.type == "call" or getattr(e, "role", "") == "agent"]
        steps = [step(e.tool, **e.arguments) if e.type == "call" else {"say": e.text} for e in events]
        lines.append(json.dumps({"task": drafts[attempt.events[0].text], "steps": steps}))
    Path("sloppy.jsonl").write_text("\n".join(lines))
    again = stategrade.run(world, "replay:sloppy.jsonl", drafts=True, state_only=True)
    found = sorted((a.task, a.number, a.status) for a in again.attempts())
    assert found == sorted((drafts[a.events[0].text], a.number, a.status) for a in sloppy)
    assert {status for *_, status in found} == {"passed", "failed"}


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["hey, anyone around?", "How can I help?", "Cancel order 101."], "Cancel order 101."),
        (["Buenos días", "¿En qué puedo ayudarle?", "Anule el pedido 101."], "Buenos días\nAnule el pedido 101."),
        (
            [
                "Cancel order 102.",
                ("get_order", {"order_id": 7}, "Error: No such order."),
                "Yes?",
                "Yes",
                "102?",
                "I meant 101",
            ],
            "Cancel order 102. I meant 101",
        ),
        (["Cancel order 101.\n\nSent from my iPhone\nAnn | 020 7946 0958"], "Cancel order 101."),
        (
            [
                "Delay order 101.",
                ("postpone", {"order_id": 101}, "It is due on 2026-03-16."),
                "Anything else?",
                "Lamp broke",
            ],
            "Delay order 101. Lamp broke",
        ),
    ],
)
def test_the_request_holds_all_that_an_agent_could_not_ask_for(said, expected):
    (task,) = draft(make_shop(), [*said, *CANCEL[1:]])[1].values()
    assert task["request"] == expected


def test_the_user_knows_values_that_the_agent_spelled_otherwise_and_a_random_reference_is_free():
    shop = make_shop()
    with (shop / "schema.sql").open("a") as schema:
        schema.write("create table visits (id integer primary key, ref text, phone text, born text, day text);")
    with (shop / "tools.py").open("a") as tools:
        tools.write(
            '@tool\ndef book(db: Database, phone: str, born: str, day: str) -> dict:\n    """Book a visit."""\n'
            '    return db.insert("visits", ref=f"V-1{uuid.uuid4().hex[:6]}", phone=phone, born=born, day=day)\n'
        )
    values = {"phone": "+44 7700 900123", "born": "1988-05-26", "day": "2026-03-16"}
    said = ["Please book a visit.", "What is the problem?", "It leaks.", "Your phone and birthday?"]
    said += [
        "07700 900123, 26 de mayo de 1988",
        "Which day?",
        "in a fortnight",
        ("get_order", {"order_id": 101}, ORDER),
    ]
    ((name, task),) = draft(shop, [*said, ("book", values, {"id": 7, "ref": "V-1a2b3c4", **values})])[1].items()
    assert task["user"]["knows"] == {
        "phone": "07700 900123",
        "born": "26 de mayo de 1988",
        "day": "in a fortnight",
        "reason": "It leaks.",
    }
    assert "visits.ref. List that under `generated`" in (shop / "tasks" / f"{name}.yaml").read_text()
    attempts = [step("book", **values)], [step("book", **values | {"day": "2026-03-17"})]
    assert verdicts(shop, *attempts, task=name, drafts=True) == ["passed", "failed"]


def test_pasted_cards_and_keys_are_masked_with_one_label_each():
    secrets = ["4111 1111 1111 1111", "cvv 737", "shop_live_9f8e7d6c5b4a39281706", "Tr0ub4dor&x3"]
    text = "Cancel order 101. Card {} ({}), my key {} fails, and my password is {} too".format(*secrets)
    shop = make_shop()
    result, tasks = draft(shop, [text, ("cancel_order", {"order_id": 101, "note": f"Says: {text}"}, CANCELLED)])
    (task,) = tasks.values()
    assert [part for part in [*secrets, "&x3"] if part in result.out + str(task)] == []
    assert task["solution"][0]["cancel_order"]["note"] == f"Says: {task['request']}"


def test_responses_that_name_the_previous_one_are_one_conversation():
    def turn(number, sent, received):
        request = {"input": sent, "previous_response_id": f"resp_{number - 1}" if number else None}
        return {"request": request, "response": {"id": f"resp_{number}", "output": [received]}}

    call = {"type": "function_call", "call_id": "c", "name": "cancel_order", "arguments": '{"order_id": 101}'}
    output = {"type": "function_call_output", "call_id": "c", "output": json.dumps(CANCELLED)}
    done = {"role": "assistant", "content": "Done."}
    result, tasks = draft(make_shop(), turn(0, CANCEL[0], call), turn(1, [output], done), turn(5, "Yes.", done))
    assert [task["request"] for task in tasks.values()] == [CANCEL[0]]
    assert "log.jsonl:3: its previous_response_id is on no earlier line" in result.out


def test_a_request_withdrawn_unprompted_says_so_and_a_random_id_in_a_result_is_no_finding():
    shop = make_shop()
    withdrawn = ["Cancel order 102.", "May I ask why?", "Never mind, I'll keep it.", "Order 102 stays as it is."]
    result, tasks = draft(shop, withdrawn, CANCEL)
    assert [task["request"] for task in tasks.values()] == [CANCEL[0], "Cancel order 102. Never mind, I'll keep it."]
    assert "The audit found" not in result.out
