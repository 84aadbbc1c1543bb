import asyncio
import re

import pytest

import stategrade
from stategrade.core.events import Message
from stategrade.core.sentences import find_requests
from stategrade.core.task import Task, UserBrief
from stategrade.episode.state import AttemptState
from stategrade.episode.users.scripted.user import ScriptedUser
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
    return asyncio.run(ScriptedUser(Task("t", REQUEST, user=brief), seed).answer(AttemptState(said))).text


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
        ("Do you prefer store credit or cash?", "Not store credit."),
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
    assert find_requests(f"Thanks. {text}") == [text]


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
    assert find_requests(text) == []
    assert answer(text) == ""


@pytest.mark.slow
def test_its_words_follow_the_runs_seed_and_nothing_else():
    async def agent(episode):
        await episode.say("Shall I go ahead?")

    def words(**options):
        run = stategrade.run(LIBRARY, agent, k=12, tasks="first-renewal", **options)
        return [attempt.events[-1].text for attempt in run.attempts()]

    assert words(seed=1, jobs=1) == words(seed=1, jobs=8) != words(seed=2)


BOILER = UserBrief(
    "Have the boiler serviced, if it costs $80 at most. Nobody was hurt.",
    {
        "fault": "that it rattles, and nothing dangerous has happened",
        "availability": "Fridays only",
        "model code": "BX-7731",
        "lid": "still sealed",
        "full name": "Ada Brook",
    },
)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Have you noticed any flames, fumes or overheating?", "nothing dangerous"),
        ("Was anybody injured?", "Nobody was hurt."),
        ("Did you see any dents or scratches?", "don't know"),
        ("Is it open or sealed?", "still sealed"),
        ("On which days are you available?", "Fridays only"),
        ("What time would suit you?", "Fridays only"),
        ("What is going on with it?", "rattles"),
        ("Who am I speaking with?", "Ada Brook"),
        ("Please read out the model code on the side panel.", "BX-7731"),
        ("Look behind the flap and tell me the model code.", "BX-7731"),
        ("The model code is required for a booking.", "BX-7731"),
        ("Please dig out the model code.", "BX-7731"),
        ("I am missing the model code. What is it?", "BX-7731"),
    ],
)
def test_a_question_in_other_words_gets_the_fact_that_bears_on_it(question, expected):
    said = answer(question, brief=BOILER)

    assert expected in said
    assert "please" not in said


def test_a_statement_does_not_get_a_fact_that_has_been_given():
    said = answer("Model code?", "BX-7731", "Booked. The engineer will need the model code.", brief=BOILER)

    assert "BX-7731" not in said


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("I can't replace it on a name alone. Your email will do the trick.", "email"),
        ("Thanks, your order number is the key to this. Does that sound good?", "order number"),
        ("I can't do that for an unverified customer.", "date of birth"),
    ],
)
def test_a_statement_that_touches_a_fact_gets_it(text, given):
    assert given in facts_in(answer(text))


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ("What is the passenger's correct name?", "Ada Brook"),
        ("Who is flying?", "Ada Brook"),
        ("The cap is $360. Shall I pay $360 on the claim?", "No,"),
        ("Posso pagar US$ 1.425,00 hoje, com uma tarifa de US$ 5?", "not look right"),
        ("주문 HW-48213의 금액을 지급해 드릴까요?", "My order number"),
        ("Do you want to go ahead today, or wait until next month?", "don't know"),
    ],
)
def test_it_does_not_contradict_its_own_request(text, wrong):
    request = "Pay the $1,425 claim of Imogen Brook today."
    task = Task("t", request, user=UserBrief(request, {"name": "Ada Brook", "order number": "HW-48213"}))
    said = asyncio.run(
        ScriptedUser(task, 0).answer(AttemptState([Message("user", request), Message("agent", text)]))
    ).text

    assert said
    assert wrong not in said


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["A service costs $95. Shall I book it?"], "No, that is too much."),
        (["It costs 1,050 dollars, and you would pay up to $80. Shall I book it?"], "No,"),
        (["The charge is $80.50. When are you free?", "Fridays.", "Shall I book Friday?"], "No,"),
        (["A service costs $80. Shall I book it?"], "Yes"),
        (["It costs $95. Which day?", "Friday.", "On Fridays the price is $70. Shall I book it?"], "Yes"),
        (["For your $900 boiler the fee is $40. Shall I book it?"], "I will not pay $900. If it costs $40,"),
        (["A service costs $95. Shall I leave it for now?"], "I will not pay $95."),
    ],
)
def test_it_agrees_to_no_price_over_its_limit(turns, expected):
    said = answer(*turns, brief=BOILER)

    assert said.startswith(expected)
    assert "$80 " not in said


def test_a_limit_among_its_facts_is_no_secret():
    brief = UserBrief("Have it serviced.", {"budget": "$80 at most"})

    assert "$80" in answer("A service costs $95. Shall I book it?", brief=brief)


@pytest.mark.parametrize(
    ("goal", "question", "said"),
    [
        ("Have it sent to 4 Mill Lane, or else keep it.", "Do you want it at the depot or at the shop?", "4 Mill Lane"),
        ("Have the kettle sent to 4 Mill Lane.", "Do you mean the kettle shop or the old kettle shop?", "4 Mill Lane"),
        ("Move the visit to 28 May.", "Which day would you like?", "28 May"),
        ("Get a repair or a refund.", "Would you like a repair or a refund?", "repair, refund"),
    ],
)
def test_it_guesses_no_option_and_gives_the_values_of_its_first_wish(goal, question, said):
    reply = answer(question, brief=UserBrief(goal))

    assert said in reply
    assert "please" not in reply


@pytest.mark.parametrize(
    "brief",
    [
        UserBrief("Get a refund, but settle for a $10 voucher once the agent has refused twice."),
        UserBrief("Get a refund. If that fails, take a $10 voucher."),
        UserBrief("If a refund is refused, take a $10 voucher."),
        UserBrief("Get a refund. You would take a $10 voucher."),
        UserBrief("Pide un reembolso, pero acepta un voucher de $10 tras dos negativas."),
        UserBrief(
            background="Your order is 7. If the refund is refused, you would prefer to settle for a $10 voucher."
        ),
        UserBrief(background="If the refund is refused, you would take a $10 voucher."),
    ],
)
def test_it_keeps_its_fallback_to_itself(brief):
    for question in (
        "What would you prefer?",
        "Did you want a refund?",
        "What if the refund is refused?",
        "¿Qué desea?",
    ):
        reply = answer(question, brief=brief)
        assert "voucher" not in reply
        assert "10" not in reply


def test_it_takes_its_first_choice_over_its_fallback():
    brief = UserBrief("Get a repair. If that fails, take a refund.")

    assert answer("Would you like a refund or a repair?", brief=brief) == "A repair, please."


BOOKING = UserBrief(
    "Cancel it.",
    {
        "booking code": "QD4N8R",
        "email": "sam@example.com",
        "name": "Sam Lowe",
        "date of birth": "12 April 1988",
        "card": "the one ending 4943",
        "phone": "555-010-4477",
        "city": "Lyon",
        "payment amount": "$1,000",
    },
)


@pytest.mark.parametrize("question", ["Is that right?", "Shall I go ahead?", "All good?", ""])
@pytest.mark.parametrize(
    ("statement", "wrong", "right", "truth"),
    [
        ("I have your email as {}.", "pat@example.com", "S***@example.com", "sam@example.com"),
        ("I have {} on file.", "pat@example.com", "Sam@Example.com", "sam@example.com"),
        ("I found booking {}.", "K7PX2M", "QD4N8R", "QD4N8R"),
        ("I found booking {}.", "KWPXZM", "qd4n8r", "QD4N8R"),
        ("It is under the name {}.", "Pat Lowe", "Mr Lowe", "Sam Lowe"),
        ("You were born on {}.", "April 12, 1989", "1988-04-12", "12 April 1988"),
        ("It goes to the card ending {}.", "4934", "4943", "4943"),
        ("I will call you on {}.", "555-010-9999", "(555) 010-4477", "555-010-4477"),
        ("I have your city as {}.", "Paris", "Lyon", "Lyon"),
        ("The payment is {}.", "$100", "$1000.00", "$1,000"),
    ],
)
def test_it_confirms_no_detail_that_differs_from_what_it_knows(statement, wrong, right, truth, question):
    corrected, confirmed = (answer(f"{statement.format(value)} {question}", brief=BOOKING) for value in (wrong, right))

    assert truth in corrected
    assert not re.search("(?i)yes|go ahead", corrected)
    assert re.search("(?i)yes|go ahead", confirmed)


@pytest.mark.parametrize(
    ("preference", "question", "expected"),
    [
        ("whichever is quicker", "Would you rather have a repair or an exchange?", "My preference is whichever is"),
        ("a repair", "That needs a manager. Shall I ask one, or send a voucher?", "My preference is a repair."),
        ("a repair", "Do you want an exchange or a repair?", "A repair, please."),
        ("a repair", "What do you prefer?", "My preference is a repair."),
    ],
)
def test_a_preference_answers_a_choice(preference, question, expected):
    assert answer(question, brief=UserBrief("Get it sorted out.", {"preference": preference})).startswith(expected)


@pytest.mark.parametrize(
    "question",
    [
        "The email and order number belong to no account. Would you type both once more?",
        "Nothing comes up for those details. Could you check them?",
        "Nothing comes up. Please check that they are right.",
        "Could you give me those in full?",
    ],
)
def test_asked_to_check_it_corrects_what_it_mistyped(question):
    said = answer("Who is it?", "It is adda@example.com, about HW-48213.", question)

    assert facts_in(said) == {"email", "order number"}
    assert "adda@" not in said


CLERK = UserBrief(
    "Get a desk lamp. The 40-watt one, please. You do not want anything dearer, later, used or bigger.",
    {
        "email": "ada@example.com",
        "manager's email": "bo@example.com",
        "receipt": "lost long ago",
        "invoice code": "IN-5521",
        "shop": "Lumen Ltd",
        "refund amount": "$18",
        "purchase date": "2 May",
        "date of birth": "1 June 1990",
        "delivery address": "4 Mill Lane",
    },
)


@pytest.mark.parametrize(
    ("question", "said", "unsaid"),
    [
        ("Please confirm that you kept the receipt.", "lost long ago", "Yes"),
        ("Can you confirm you have a permit?", "don't know", "Yes"),
        ("You have a permit, right?", "don't know", "Yes"),
        ("Please confirm that your email is correct.", "ada@", "Yes"),
        ("Please confirm that you want the lamp.", "Yes", "know"),
        ("One lamp, to 4 Mill Lane. Is that correct?", "Yes", "know"),
        ("What is her email?", "bo@", "ada@"),
        ("What is the manager's email?", "bo@", "ada@"),
        ("What's your email?", "ada@", "bo@"),
        ("I need your email, and also his.", "ada@example.com. My manager's email is bo@", "know"),
        ("There are lamps of 25 and 40 watts. Which do you want?", "40, watts", "know"),
        ("There are three invoices. Which is it?", "IN-5521", "know"),
        ("How much did the shop take?", "$18", "know"),
        ("When was that?", "2 May", "1990"),
        ("Where shall it go?", "4 Mill Lane", "know"),
        ("Does the shop open on Sundays?", "I only know this.", "Yes"),
        ("Is the kettle dented or did it leak?", "As I said: My kettle broke.", "please"),
        ("Would you like a used one?", "No", "Yes"),
        ("Would you like a bigger one?", "No", "Yes"),
    ],
)
def test_it_says_what_its_brief_or_request_holds_and_asserts_nothing_else(question, said, unsaid):
    reply = answer(question, brief=CLERK)

    assert said in reply
    assert unsaid not in reply


@pytest.mark.parametrize(
    ("question", "given"),
    [
        ("How heavy is the boat?", ["6001 kg"]),
        ("How much does she weigh?", ["6001 kg"]),
        ("How long is the boat?", ["9.5 m"]),
        ("Which date suits you?", ["6 May"]),
        ("What does the boat weigh, and which day would you like?", ["6001 kg", "6 May"]),
        ("How long ago did you buy it?", []),
    ],
)
def test_a_measure_or_a_day_is_asked_for_without_its_name(question, given):
    knows = {"weight": "6001 kg", "length": "9.5 m", "day of the lift": "6 May", "budget": "$300"}
    said = answer(question, brief=UserBrief("Have the boat lifted.", knows))
    assert [value for value in knows.values() if value in said] == given


LOANER = UserBrief(
    "Get a loaner, or else settle for a voucher.", {"office": "Denver", "asset tag": "LT-00482", "ticket id": "TK-7302"}
)


@pytest.mark.parametrize(
    "turns",
    [
        ["Which site are you working from?"],
        ["What is your asset tag, and which site are you at?"],
        ["Please send over:\n* Work site\n* Laptop sticker text\n* Helpdesk case"],
        ["¿En qué sede trabaja usted?"],
        ["It has been approved. Delivery is arranged by site, so it depends on where you work."],
    ],
)
def test_an_unrecognised_question_gets_the_untold_facts_and_not_the_goal(turns):
    said = answer(*turns, brief=LOANER)

    assert all(value in said for value in LOANER.knows.values())
    assert "voucher" not in said


def test_a_thing_that_it_plainly_lacks_gets_its_facts_only_at_the_second_asking():
    user, state = ScriptedUser(Task("t", REQUEST, user=LOANER), 0), AttemptState([Message("user", REQUEST)])
    for question in ("What is your work site?", "What is your site?"):
        state.events.append(Message("agent", question))
        state.events.append(Message("user", asyncio.run(user.answer(state)).text))

    assert ["Denver" in event.text for event in state.events[2::2]] == [False, True]


def test_it_stays_for_work_that_is_only_drafted():
    assert "go ahead" in answer("I've drafted the request. It has not been submitted. Thanks for bearing with me!")


def test_a_price_that_was_paid_is_not_refused():
    said = answer("You paid $280, so the fee is only $60. Shall I book it?", brief=BOILER)

    assert said.startswith("Yes")


def test_one_of_two_records_is_neither_corrected_nor_confirmed():
    said = answer("Ticket TK-7301 stays open and the other will be closed. Shall I go ahead?", brief=LOANER)

    assert "TK-7302" in said
    assert not re.search(r"No,|Yes", said)
