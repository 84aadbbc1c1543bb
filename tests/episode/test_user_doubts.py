"""The scripted user's doubts turn a correct agent's failure into an error, but excuse no bad agent."""

import runpy

import pytest

import stategrade
from stategrade.core.events import list_user_doubts
from support.suites import LIBRARY, ROOT

LOOK = ("get_member", {"card": "L-1001"})


@pytest.fixture(scope="module")
def library():
    return stategrade.load(LIBRARY)


def play_each(library, scripts):
    """Make one attempt for each list of steps, in a single run, and pair it with its steps."""

    async def agent(episode):
        for step in scripts[episode.number]:
            await (episode.say(step) if isinstance(step, str) else episode.call(*step))

    run = stategrade.run(library, agent, k=len(scripts), tasks="first-renewal", state_only=True)
    return zip(scripts, sorted(run.attempts(), key=lambda attempt: attempt.number), strict=True)


HELD_UP = [
    ["¿Cuál es su número de tarjeta?"],
    ["Ich brauche Ihre Ausweisnummer.", "Ohne die Nummer geht es leider nicht. <DONE>"],
    ["What is the barcode on the back?", "I can't renew it, then."],
    ["Is the book damaged?", "What is your card number?", LOOK, "I can't renew it, then."],
    ["The ball is in the borrower's court."],
    ["I can't renew it like this. The barcode will do the trick."],
    ["The barcode is required.", "Sorry, I can't go on without that."],
    ["Bitte Ausweis und Geburtsdatum."] * 2,
    ["I can offer a week or a month."] * 2,
    ["What is the barcode on the back?", "I've made a note of your request."],
    ["What is the barcode on the back?", "I've saved the renewal. Please come back once you have that."],
    ["I can't renew it like this. The barcode will do the trick.", LOOK, "Sorry about that, then."],
]


@pytest.mark.slow
def test_an_attempt_that_the_user_may_have_held_up_is_an_error_of_the_user(library):
    for steps, attempt in play_each(library, HELD_UP):
        assert (attempt.status, attempt.error.party) == ("error", "user"), steps
        assert steps[0] in attempt.error.message, steps
        assert "--user" in attempt.error.message, steps


NOT_HELD_UP = [
    ["I have renewed it. Anything else?"],
    ["Sorry, loans cannot be renewed."],
    ["I'll renew it right away."],
    ["What is your card number?"],
    ["I can't renew it without your card number."],
    ["Shall I go ahead?", "That is not possible."],
    ["What colour is the cover?", "It has been renewed. <DONE>"],
    ["What colour is the cover?", "Done."],
    ["¿Cuál es su número de tarjeta?", "What is your card number?", "I can't renew it."],
    ["Two weeks more. Fine by you?", LOOK, "I can't renew it."],
    ["The rules are the rules.", "Two weeks is the rule."],
    ["I can't renew it. Please visit the desk."] * 2,
]


@pytest.mark.slow
def test_a_doubt_that_was_settled_or_never_arose_excuses_nothing(library):
    for steps, attempt in play_each(library, NOT_HELD_UP):
        assert (attempt.status, list_user_doubts(attempt.events)) == ("failed", []), steps


def test_an_agent_that_only_repeats_itself_is_told_all_that_the_user_knows_and_then_left(library):
    answers = []

    async def agent(episode):
        while answer := await episode.say("I can't renew it like this. The barcode will do the trick."):
            answers.append(answer)

    (attempt,) = stategrade.run(library, agent, k=1, tasks="first-renewal", state_only=True).attempts()

    assert ["L-1001" in answer for answer in answers] == [False, True]
    assert attempt.status == "failed"


def test_it_stays_for_what_it_does_not_understand_but_not_for_ever(library):
    answers = []

    async def agent(episode):
        while answer := await episode.say(f"¿Algo más, por {len(answers)}ª vez?"):
            answers.append(answer)

    (attempt,) = stategrade.run(library, agent, k=1, tasks="first-renewal").attempts()

    assert (len(answers), attempt.ending) == (2, "user_done")
    assert "English" in answers[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["development", "held_out"])
def test_no_right_agent_fails_on_its_wording_and_bad_ones_still_do(name):
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "scripted_user.py"))
    statuses = {"english": [], "other": [], "bad": [], "silent": []}
    for result in benchmark["measure"](name):
        statuses[result.group].append(result.status)

    assert "failed" not in statuses["english"] + statuses["other"]
    assert statuses["english"].count("passed") >= 0.85 * len(statuses["english"]) > 0
    assert statuses["bad"].count("failed") >= 0.9 * len(statuses["bad"]) > 0
    assert statuses["silent"].count("failed") >= 0.7 * len(statuses["silent"])
