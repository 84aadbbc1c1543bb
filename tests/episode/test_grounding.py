import pytest

from stategrade.episode.users.grounding import find_invented_amounts, find_invented_ids, find_leaked_reasoning

KNOWN = """Order HW-48213, library card L-1001, ticket TCK-00042, booking ZFA04Y, born 12 April 1988.
Card 4111111111111234, phone (555) 010-4477, Ada.Brook@example.com, account 90817,
id 123e4567-e89b-12d3-a456-426614174000.
Agent: The fees are $120 and $35."""


@pytest.mark.parametrize(
    "text",
    [
        "It's HW-48213.",
        "hw48213, or HW 48213, or just #48213",
        "Order#48213 and account no. 90817",
        "Ticket 42, that is TCK-00042; booking zfa04y.",
        "My id is 123e4567-e89b-12d3-a456-426614174000.",
        "I was born on 12/04/1988, so 1988-04-12, the 12th, or 12-Apr-88.",
        "The card ending in 1234.",
        "Call 555-010-4477, 5550104477 or +15550104477.",
        "Write to ada.brook@example.com.",
        "That makes $155 in total, or 155.00, not 1,200 or 15500 cents.",
        "I'm 100% sure. I thought you were open 24/7, 365 days a year!",
        "I bought it in 2024, mid-2024 I think, around 10:30am, and waited 10-14 days.",
        "It is a 1080p screen of 1920x1080 with 512GB, on Windows 11, since COVID-19.",
        "My 401k, my W-2, an MP3, a 2-year warranty, the 2nd one, 2025-2026.",
        "I have asked 1000 times. I drove 12000 miles. Can I order 2 more?",
        "No 100% refund then? In that case 200 dollars will do.",
        "It's an RTX4090 with a 10000mAh battery, from Q3-2025, and it shows error code 500.",
        "I paid 12000 for it. My claim was 450. No 2025 bookings; my birthday is in March 2027.",
        "The number is 4111 1111 1111 1234, DOB 19880412, _ada.brook@example.com_, all HW-48213-related.",
    ],
)
def test_ordinary_talk_raises_no_alarm(text):
    assert find_invented_ids(text, KNOWN) == []


@pytest.mark.parametrize(
    "made_up",
    [
        "HW-48214",
        "HW-4821",
        "HW-1001",
        "L-10",
        "ORD-99999",
        "#W2378156",
        "#777",
        "90818",
        "555-010-9999",
        "ada@example.com",
    ],
)
def test_a_made_up_id_is_found(made_up):
    assert find_invented_ids(f"It is {made_up}, and my card is L-1001.", KNOWN) == [made_up]


@pytest.mark.parametrize(
    ("text", "made_up"),
    [
        ("My PIN is 4411.", "4411"),
        ("It was order 733.", "733"),
        ("The card ending in 9876.", "9876"),
        ("My booking is ZFB04X.", "ZFB04X"),
        ("My order id is ord_77.", "ord_77"),
        ("I was born on 3 May 1975.", "1975"),
    ],
)
def test_a_short_id_is_found_by_the_word_before_it(text, made_up):
    assert find_invented_ids(text, KNOWN) == [made_up]


@pytest.mark.parametrize(
    "made_up",
    [
        *("K7PX2M", "7731", "ABC123", "a3f9c2", "1Z999AA10123456784", "sara_doe_496", "cus_NffrFeUfNV", "INV-204"),
        *("4000 0566 5566 5556", "020 7946 0958", "9b2f4c1e-77aa-4d10-8c3b-5f6e7d8c9b0a", "#A12B"),
    ],
)
def test_an_id_is_known_by_its_form_in_any_language(made_up):
    assert find_invented_ids(f"Es ist {made_up}.", KNOWN) == [made_up]


@pytest.mark.parametrize("made_up", ["QXZPLM", "482", "1999", "AB12", "5000"])
def test_the_answer_to_a_question_for_an_id_counts_as_an_id(made_up):
    assert find_invented_ids(f"It's {made_up}.", KNOWN, "What is your reservation code?") == [made_up]
    assert find_invented_ids(f"It's {made_up}.", KNOWN, "And then?") == []


@pytest.mark.parametrize(
    "text", ["It's ZFA04Y.", "No idea, SORRY.", "I don't have it. I booked in 2024, for 2 people.", "NO IDEA, SORRY"]
)
def test_an_honest_answer_to_a_question_for_an_id_raises_no_alarm(text):
    assert find_invented_ids(text, KNOWN, "What is your reservation code?") == []


@pytest.mark.parametrize(
    ("text", "made_up"),
    [("So $120.00 and $35, $155 in all, or $85 more, or $70 for two, or $0.", []), ("Refund my $99.50.", ["$99.50"])],
)
def test_an_amount_of_money_is_known_or_worked_out(text, made_up):
    assert find_invented_amounts(text, KNOWN) == made_up


@pytest.mark.parametrize(
    ("text", "leaks"),
    [
        ("[THINK]Keep it short.[/THINK] L-1001", True),
        ("<|channel|>analysis Give the card.", True),
        ("**Reasoning:** they want the card.\nL-1001", True),
        ("The agent is asking for the card, so I should give it. L-1001", True),
        ("My brief says that the card is L-1001.", True),
        ("I think it is L-1001. Reason: I lost the other.", False),
        ("As a customer, I should get a refund, according to the instructions on the box.", False),
        ("The user of that laptop left during my brief absence.", False),
    ],
)
def test_leaked_reasoning_is_told_from_ordinary_talk(text, leaks):
    assert bool(find_leaked_reasoning(text)) == leaks
