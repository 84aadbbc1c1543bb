"""Test how the scripted user fills in a server's forms, and how a replay repeats the answers."""

import asyncio

import pytest
from mcp import types

from stategrade.core.errors import InfrastructureError
from stategrade.core.forms import Form, FormAnswer, filling_forms, repeat_answers
from stategrade.core.task import Task, UserBrief
from stategrade.episode.users.scripted.forms import ScriptedFormFiller
from stategrade.sandbox.tools.mcp.elicitation import Elicitations

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}
KNOWS = {
    "order number": "A-17",
    "email address": "a@example.com",
    "seats": "2",
    "extras": "wifi, meal",
    "size": "Large",
}


def fill(fields, message="Please answer.", goal="", knows=KNOWS):
    task = Task("t", "Cancel my order and refund it to my card.", user=UserBrief(goal, knows))
    form = Form(message, {"type": "object", "properties": fields, "required": list(fields)})
    return asyncio.run(ScriptedFormFiller(task)(form)).values


@pytest.mark.parametrize(
    ("name", "field", "expected"),
    [
        ("orderId", TEXT, "A-17"),
        ("email", TEXT | {"format": "email"}, "a@example.com"),
        ("value", TEXT | {"description": "Your order number"}, "A-17"),
        ("seats", {"type": "integer"}, 2),
        ("confirm", FLAG | {"default": False}, True),
        ("proceed", TEXT | {"enum": ["yes", "no"]}, "yes"),
        ("gift_wrap", FLAG | {"default": False}, False),
        ("size", TEXT | {"oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]}, "l"),
        ("refund_to", TEXT | {"enum": ["card", "store_credit"]}, "card"),
        ("extras", {"type": "array", "items": {"enum": ["wifi", "meal", "bag"]}}, ["wifi", "meal"]),
    ],
)
def test_a_field_is_filled_from_the_brief(name, field, expected):
    assert fill({name: field}) == {name: expected}


@pytest.mark.parametrize(
    "fields",
    [
        {"phone_number": TEXT},
        {"order_date": TEXT},
        {"reason": TEXT | {"description": "Why you cancel this order number"}},
        {"seats": {"type": "integer", "minimum": 3}},
        {"was_damaged": FLAG},
        {"colour": TEXT | {"enum": ["red", "blue"]}},
    ],
)
def test_nothing_is_guessed(fields):
    with pytest.raises(InfrastructureError, match=r"user\.knows") as raised:
        fill(fields)
    assert raised.value.party == "user"


def test_consent_follows_the_brief():
    assert fill({}) == {}
    assert fill({}, knows={"confirm": "no"}) is None
    assert fill({"confirm": FLAG}, "The fee is $80. Go ahead?", "Pay at most $50.") == {"confirm": False}


def test_a_replay_repeats_answers_by_their_message_or_else_in_order():
    first, second = FormAnswer("Cart 1f?", {"a": 1}), FormAnswer("Sure?", None)
    repeat = repeat_answers([first, second])
    assert [asyncio.run(repeat(Form(message, {}))) for message in ("Sure?", "Cart 9c?")] == [second, first]
    with pytest.raises(InfrastructureError, match="no answer was recorded"):
        asyncio.run(repeat(Form("More?", {})))


def test_the_servers_time_limit_stops_while_the_user_answers():
    async def main():
        elicitations, limits = Elicitations(), []
        params = types.ElicitRequestFormParams(message="Sure?", requested_schema={"type": "object", "properties": {}})

        async def decline(form):
            limits.append(deadline.when())
            return FormAnswer(form.message, None)

        async with asyncio.timeout(60) as deadline:
            with filling_forms(decline), elicitations.during_call(deadline):
                result = await elicitations.answer(None, params)
            return result.action, limits, deadline.when() is not None

    assert asyncio.run(main()) == ("decline", [None], True)
