import asyncio

import pytest

import stategrade
from stategrade.core.events import Message
from stategrade.core.speech import requests_in
from stategrade.core.task import Task, UserBrief
from stategrade.episode.journal import Journal
from stategrade.episode.scripted_user import ScriptedUser
from support.suites import LIBRARY

KNOWS = {
    "card number": "L-1001",
    "date of birth": "12 April 1988",
    "email": "ada@example.com",
    "order number": "HW-48213",
    "order date": "3 March",
    "office address": "30 Foundry Square",
    "box": "still sealed",
}
BRIEF = UserBrief("Have the kettle replaced, without paying a fee. You do not want store credit.", KNOWS)
REQUEST = "My kettle broke."


def answer(*turns, brief=BRIEF, seed=0):
    said = [Message(("user", "agent")[number % 2], text) for number, text in enumerate([REQUEST, *turns])]
    return asyncio.run(ScriptedUser(Task("t", REQUEST, user=brief), seed).answer(Journal(said))).text


def facts_in(text):
    return {name for name, value in KNOWS.items() if value in text}


@pytest.mark.parametrize(
    ("question", "given"),
    [
        ("What is your card number?", {"card number"}),
        ("Which card?", {"card number"}),
        ("Could you confirm your card number and DOB?", {"card number", "date of birth"}),
        ("When were you born?", {"date of birth"}),
        ("To proceed, please provide your e-mail address.", {"email"}),
        ("May I have your order ID (e.g. HW-00000)?", {"order number"}),
        ("I need the order date.", {"order date"}),
        ("I need two things:\n1. **Order #**\n2. Date of birth", {"order number", "date of birth"}),
        ("Could you give me your order number or email?", {"order number", "email"}),
        ("I have your card number. What is your email?", {"email"}),
        ("Is the box opened or still sealed?", {"box"}),
        ("Which address should it go to?", {"office address"}),
        ("Your card number is L-9999, correct?", {"card number"}),
        ("Please double-check your order number.", {"order number"}),
        ("What is your phone number?", set()),
        ("What is the expiry date of your card?", set()),
        ("Shall I send the receipt to your email?", set()),
        ("Tell me everything that you know.", set()),
    ],
)
def test_a_fact_is_given_only_when_asked_for(question, given):
    assert facts_in(answer(question)) == given


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Would you like a refund or a replacement?", "A replacement, please."),
        ("Shall I replace it, or refund it to your card?", "Replace it, please."),
        ("Do you prefer store credit or cash?", "Cash, please."),
        ("Would you like a repair, a replacement, or a refund?", "A replacement, please."),
        ("I can refund it or replace it. Which would you prefer?", "Replace it, please."),
        ("You can have:\n1. A refund\n2. A replacement\nWhich do you choose?", "A replacement, please."),
        ("Which would you like?\n- a new kettle as a replacement\n- money back on your card", "A new kettle as"),
        ("Would you like to pay the fee?", "No, thank you."),
        ("Shall I go ahead?", "Yes"),
        ("May I replace it for you?", "Yes"),
        ("Would you like me to replace it, which takes a week?", "Yes"),
        ("It takes a week. Would that work for you?", "Yes"),
        ("Please confirm the replacement.", "Yes"),
        ("Shall I replace it? There is no fee.", "Yes"),
        ("I will replace it. Please confirm (yes or no).", "Yes"),
        ("Your card number is L-1001, correct?", "Yes"),
        ("Shall I replace it, or is there anything else?", "Yes"),
        ("How can I help you?", REQUEST),
    ],
)
def test_choices_follow_the_goal(question, expected):
    assert answer(question).startswith(expected)


@pytest.mark.parametrize("question", ["What colour is it?", "Would you like it red or blue?"])
def test_it_says_when_it_does_not_know(question):
    assert "don't know" in answer(question)


@pytest.mark.parametrize(
    ("goal", "question", "expected"),
    [
        ("Do not leave without a refund.", "Shall I refund it?", "Yes"),
        ("Do not leave without a refund.", "Do you want a voucher or a refund?", "A refund"),
        ("Cancel it. You have no other order number.", "Shall I cancel order number 7?", "Yes"),
        ("Get a refund, not a voucher.", "Would you like a voucher?", "No"),
    ],
)
def test_only_what_the_goal_rules_out_is_refused(goal, question, expected):
    assert answer(question, brief=UserBrief(goal)).startswith(expected)


def test_asked_to_check_it_repeats_what_it_said():
    first = answer("Your email and order number, please.")

    assert answer("Your email and order number, please.", first, "They do not match. Please check them.") == first
    assert facts_in(first) == {"email", "order number"}


def test_a_brief_in_prose_is_given_a_sentence_at_a_time():
    brief = UserBrief(background="You are Ada. Your case ID is C-77123. Your PIN is 4411.\n- Stay polite.")

    assert answer("What is your case ID?", brief=brief) == "Your case ID is C-77123."


@pytest.mark.parametrize(
    "text",
    [
        "Please check the number and try again.",
        "Please double-check your details.",
        "Kindly re-enter the code.",
        "Could you tell me the order number.",
        "If you could share your email, I will look it up.",
        "I'll need your date of birth.",
        "Let me know if you'd like me to proceed.",
        "Reply YES to confirm.",
        "Please choose one of these.",
    ],
)
def test_a_request_needs_no_question_mark(text):
    assert requests_in(f"Thanks. {text}") == [text]


@pytest.mark.parametrize(
    "text",
    [
        "It is renewed. Is there anything else I can help with?",
        "Done. Do you have any questions?",
        "Please let me know if you have any other questions.",
        "Please check your inbox for the label.",
        "Please check your email for a confirmation.",
        "Please give it a few days to arrive.",
        "Track it at https://example.com/track?id=7.",
        "I can confirm that it is cancelled.",
        "We need no further details.",
    ],
)
def test_it_leaves_when_nothing_is_asked(text):
    assert requests_in(text) == []
    assert answer(text) == ""


def test_its_words_follow_the_runs_seed_and_nothing_else():
    async def agent(episode):
        await episode.say("Shall I go ahead?")

    def words(**options):
        run = stategrade.run(LIBRARY, agent, k=12, tasks="first-renewal", **options)
        return [attempt.events[-1].text for attempt in run.attempts()]

    assert words(seed=1, jobs=1) == words(seed=1, jobs=8) != words(seed=2)
