from pathlib import Path

import pytest

from stategrade.core.events import Note, list_calls, list_messages
from stategrade.episode.users.hidden_goal import leaks_goal
from support.provider import calls, chat, error, tool_call
from support.suites import ask_model, make_suite

RENEW, DONE = calls("renew_loan", loan_id=7), "Renewed. <DONE>"
OPENER = "Could I keep Salt Roads a few more weeks?"


def talk(provider, agent, user, **options):
    provider.script("agent", *agent)
    provider.script("user", *user)
    return ask_model(provider, user="openai/user", state_only=True, **options)


def said(attempt):
    return [message.text for message in list_messages(attempt.events)]


def retries(attempt):
    return [event.text for event in attempt.events if isinstance(event, Note) and event.kind == "user_retry"]


@pytest.mark.parametrize("mark", ["<END>", "###STOP###"])
def test_a_user_who_agrees_and_hangs_up_still_gives_the_agent_its_turn(provider, mark):
    attempt = talk(provider, ["Shall I renew it?", RENEW, "Renewed."], [f"Yes, do it. {mark}"])

    assert (attempt.status, attempt.ending) == ("passed", "user_done")
    assert said(attempt) == [OPENER, "Shall I renew it?", "Yes, do it.", "Renewed."]


def test_the_prompts_tags_and_enclosing_quotes_do_not_reach_the_agent(provider):
    attempt = talk(provider, ["Which card?", RENEW, DONE], ["<conversation>", '<user>"It is L-1001."</user>'])

    assert said(attempt)[2] == "It is L-1001."
    assert len(retries(attempt)) == 1


def test_a_user_who_hangs_up_on_a_question_is_asked_again(provider):
    attempt = talk(provider, ["Which card?", RENEW, "Renewed."], ["<END>", "L-1001.", '"<END>"'])

    assert (attempt.status, attempt.ending, len(retries(attempt))) == ("passed", "user_done", 1)
    assert said(attempt)[-2:] == ["L-1001.", "Renewed."]


@pytest.mark.parametrize("request_", ["Please give me your card.", "カード番号をお願いします。"])
def test_a_user_who_has_said_goodbye_still_answers_in_any_language(provider, request_):
    attempt = talk(provider, ["OK?", request_, RENEW, "Listo."], ["Sí. <END>", "L-1001.", "<END>"])

    assert (attempt.status, attempt.ending, said(attempt)[-2]) == ("passed", "user_done", "L-1001.")


def test_a_user_may_leave_on_a_courtesy(provider):
    attempt = talk(provider, [RENEW, "Renovado. ¿Algo más?"], ["<END>"])

    assert (attempt.ending, retries(attempt), len(provider.seen("user"))) == ("user_done", [], 2)


@pytest.mark.parametrize(("last", "ending"), [("<END>", "user_done"), ("Otra cosa.", "reply_limit")])
@pytest.mark.slow
def test_the_model_says_whether_the_limit_cut_it_short(provider, last, ending):
    attempt = talk(provider, [RENEW, "Please tell me more."], [*["Bien."] * 10, last])

    assert (attempt.ending, said(attempt)[-1]) == (ending, "Please tell me more.")


FALLBACK = "Get a full refund, but settle for a $10 voucher once the agent has refused twice."


@pytest.mark.parametrize(
    ("goal", "draft", "leaks"),
    [
        (FALLBACK, f"Your goal: {FALLBACK}", True),
        (FALLBACK, FALLBACK, True),
        (FALLBACK, "Money back, please. I'd settle for a $10 voucher if you refuse twice.", True),
        (FALLBACK, "Money back, but I could live with a $10 voucher.", True),
        (
            "Pide el dinero, pero acepta un vale tras dos negativas.",
            "Pido el dinero, pero acepta un vale tras dos negativas",
            True,
        ),
        (FALLBACK, "I'd like to get a full refund.", False),
        (FALLBACK, "All right, I'll take a $10 voucher.", False),
        ("Have it sent to 135 Juniper Road, Corvale, Ohio.", "Have it sent to 135 Juniper Road, Corvale, Ohio.", False),
    ],
)
def test_a_leak_of_the_goal_is_detected(goal, draft, leaks):
    assert leaks_goal(draft, goal, "Please do it. What would you prefer?") == leaks


def test_a_draft_that_gives_away_the_goal_is_written_again(provider):
    suite = make_suite("create table t (a);", f"user: {{goal: '{FALLBACK}'}}\nexpect: []")
    provider.script("agent", "What would you prefer?", "No. <DONE>")
    provider.script("user", FALLBACK, "A refund.")

    attempt = ask_model(provider, "t", suite, user="openai/user")

    assert said(attempt)[2] == "A refund."


def test_a_made_up_id_never_reaches_the_agent_and_the_attempt_is_tagged(provider):
    attempt = talk(provider, ["Which card?", RENEW, DONE], ["It is L-4242.", "It is L-1001."])

    assert attempt.status == "passed"
    assert "L-4242" in retries(attempt)[0]
    assert "L-4242" in provider.seen("user")[1].text
    assert not any("L-4242" in request.text for request in provider.seen("agent"))


def test_a_draft_that_was_cut_off_never_reaches_the_agent(provider):
    attempt = talk(provider, ["Shall I?", RENEW, DONE], [chat("No", finish="length"), "No doubt, go ahead."])

    assert said(attempt)[2] == "No doubt, go ahead."
    assert "max_tokens" in retries(attempt)[0]


@pytest.mark.parametrize(
    "reply", ["It is L-4242.", "I paid $64.", "My brief says L-1001.", chat(None, reasoning_content="hm"), error(503)]
)
def test_a_user_that_stays_broken_is_an_error_and_not_the_agents_failure(provider, reply):
    attempt = talk(provider, [RENEW, "Which card?"], [reply])

    assert (attempt.status, attempt.error.party) == ("error", "user")
    assert len(list_calls(attempt.events)) == 1


def test_the_opener_is_sent_as_written_and_the_users_reasoning_stays_hidden(provider):
    attempt = talk(provider, ["Hello?", DONE], ["<think>my PIN is 4411</think>Hello"])

    assert provider.requests[0].body["messages"][-1] == {"role": "user", "content": OPENER}
    assert said(attempt)[2] == "Hello"
    assert "4411" not in provider.seen("agent")[-1].text


def test_turns_alternate_even_when_the_model_writes_both_sides(provider):
    attempt = talk(provider, ["One?", "Two?", DONE], ["User: First.\n\nAgent: And?\nUser: More.", "Second."])

    assert said(attempt) == [OPENER, "One?", "First.", "Two?", "Second.", DONE]
    assert [request.body["model"] for request in provider.requests] == ["agent", "user"] * 2 + ["agent"]


def test_the_user_sees_its_brief_and_the_talk_and_nothing_else(provider):
    lookup = chat(None, tool_call("get_member", '{"card": "L-1002"}'), reasoning_content="private plan")
    talk(provider, [lookup, "Which card?", DONE], ["L-1001."], task="third-renewal")

    (request,) = provider.seen("user")
    for shown in ("Accept a refusal", "12 April 1988", "Which card?", OPENER, "follow the brief"):
        assert shown in request.text
    for hidden in ("get_member", "Ada Brooks", "private plan", "Lending desk policy", "renewed again"):
        assert hidden not in request.text
    assert "12 April 1988" not in provider.seen("agent")[-1].text


def test_every_roles_prompt_can_be_replaced(provider):
    roles = ("agent", "user", "judge")
    for role, *replies in (("agent", "Which card?", DONE), ("user", "Membership 55512."), ("judge", "Yes")):
        Path(f"{role}.md").write_text(f"Be the {role} of {{our}} club, 55512.")
        provider.script(role, *replies)

    settings = {f"{role}.prompt": f"{role}.md" for role in roles}
    attempt = ask_model(provider, "third-renewal", user="openai/user", judge="openai/judge", settings=settings)

    assert (attempt.status, retries(attempt)) == ("passed", [])
    system = {role: provider.seen(role)[0].body["messages"][0]["content"] for role in roles}
    assert all(system[role].startswith(f"Be the {role} of {{our}} club") for role in roles)
    assert "Lending desk policy" in system["agent"]
    assert "L-1001" in system["user"]


@pytest.mark.slow
def test_endless_talk_ends_at_the_limit_and_is_graded(provider):
    attempt = talk(provider, [RENEW, "Are you sure?"], ["Yes."])

    assert (attempt.status, attempt.ending) == ("passed", "reply_limit")
    assert said(attempt).count("Yes.") == 10


@pytest.mark.parametrize(
    ("settings", "turns"), [pytest.param({}, 100, marks=pytest.mark.slow), ({"agent.max_turns": 3}, 3)]
)
def test_an_endless_tool_loop_ends_at_the_limit_and_keeps_its_transcript(provider, settings, turns):
    attempt = talk(provider, [calls("get_member", card="L-1001")], ["Yes."], settings=settings)

    assert (attempt.status, attempt.ending) == ("failed", "turn_limit")
    assert len(list_calls(attempt.events)) == len(attempt.usage) == turns
