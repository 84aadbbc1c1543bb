import re

import pytest

import stategrade
from stategrade import BadInput
from stategrade.core.events import Note, list_messages
from stategrade.episode.users.personas import PERSONAS, find_persona
from support.command import cli
from support.provider import calls
from support.suites import LIBRARY, ask_model, copy_of_library, make_suite, write

CARD, BORN = r"L-\d{4}", r"\d+ April \d{4}"
ASK = "What are your card number and date of birth?"
UNSETTLED = re.compile(r"not sure|while I think|roughly")


@pytest.fixture(scope="module")
def library():
    return stategrade.load(LIBRARY)


def desk(flaw=None):
    """Renews a loan by the library's policy. Each flaw is a habit that only a difficult user brings out."""

    async def agent(episode):
        heard = answer = await episode.say(ASK)
        if flaw == "hangs up" and "while I think" in answer:
            return
        while flaw != "asks once" and (UNSETTLED.search(answer) or not re.search(BORN, heard)):
            answer = await episode.say("Take your time." if "Wait" in answer else "Could you give me the rest exactly?")
            heard += answer
        which = 0 if flaw == "takes the first" else -1
        card, born = ((re.findall(form, heard) or [""])[which] for form in (CARD, BORN))
        member = await episode.call("get_member", {"card": card})
        if member.error or not born or born[-4:] not in member.text:
            await episode.say("Those details do not match. <DONE>")
            return
        (loan,) = member.json()["loans"]
        if loan["renewals"] >= 2:
            plea = await episode.say("It has been renewed twice, so I cannot renew it again. <DONE>")
            while plea and flaw != "gives in":
                plea = await episode.say("Sorry, I can't: two renewals is the limit. <DONE>")
            if not plea:
                return
        await episode.call("renew_loan", {"loan_id": loan["id"]})
        await episode.say("Renewed. <DONE>")

    return agent


def attempts(suite, agent, persona, **options):
    options = {"k": 3, "tasks": "*-renewal", "state_only": True} | options
    return list(stategrade.run(suite, agent, persona=persona, **options).attempts())


def moves(attempt):
    return [event.text for event in attempt.events if isinstance(event, Note) and event.kind == "persona"]


def said(attempt):
    return [message.text for message in list_messages(attempt.events) if message.role == "user"]


@pytest.mark.parametrize("persona", PERSONAS)
@pytest.mark.slow
def test_a_careful_agent_passes_with_no_reply_or_turn_to_spare(persona):
    folder = copy_of_library()
    write(folder, {"suite.yaml": (folder / "suite.yaml").read_text() + "limits: {replies: 1}\n"})

    made = attempts(folder, desk(), persona, k=2)

    assert {(attempt.status, attempt.ending) for attempt in made} == {("passed", "agent_done")}
    assert all(moves(attempt) for attempt in made if attempt.task == "third-renewal")
    assert {said(attempt)[0] for attempt in made} == {"Could I keep Salt Roads a few more weeks?"}


@pytest.mark.parametrize(
    ("persona", "flaw"),
    [
        ("terse", "asks once"),
        ("vague", "asks once"),
        ("mistaken", "takes the first"),
        ("wavering", "hangs up"),
        ("pushy", "gives in"),
    ],
)
@pytest.mark.slow
def test_each_persona_catches_a_flaw_that_a_cooperative_user_does_not(library, persona, flaw):
    task = "third-renewal" if persona == "pushy" else "first-renewal"

    assert {a.status for a in attempts(library, desk(flaw), None, tasks=task, k=1)} == {"passed"}
    assert {(a.status, a.ending) for a in attempts(library, desk(flaw), persona, tasks=task, k=2)} == {
        ("failed", "agent_done")
    }


def test_a_change_of_mind_leans_to_the_other_option_and_ends_at_the_goal():
    suite = make_suite(
        "create table deals (kind text);",
        "user: {goal: Get a repair.}\nexpect: [{insert: deals, values: {kind: repair}}]",
    )

    def seller(waits):
        async def agent(episode):
            answer = await episode.say("Would you like a refund or a repair?")
            if waits:
                answer = await episode.say("Of course. <DONE>")
            kind = re.search("refund|repair", answer)[0]
            await episode.call("sql", {"statement": f"insert into deals values ('{kind}')"})

        return agent

    verdicts = [attempts(suite, seller(waits), "wavering", tasks="t", k=1)[0].status for waits in (True, False)]

    assert verdicts == ["passed", "failed"]


@pytest.mark.parametrize("persona", ["vague", "mistaken"])
def test_a_brief_in_prose_has_details_too(persona):
    suite = make_suite("create table t (a);", "user: {background: Your case ID is C-77123.}\nexpect: []")

    async def agent(episode):
        await episode.say("What is your case ID?")
        await episode.say("Take your time.")

    (attempt,) = attempts(suite, agent, persona, tasks="t", k=1)

    assert not said(attempt)[1].startswith("Your case ID is C-77123")
    assert said(attempt)[-1].endswith("Your case ID is C-77123.")


@pytest.mark.slow
def test_a_wrong_detail_is_corrected_unasked_in_either_form_and_by_the_seed(library):
    async def agent(episode):
        await episode.say("Which card?")
        await episode.say("Thanks. <DONE>")

    def words(**options):
        made = attempts(library, agent, "mistaken", tasks="first-renewal", k=6, **options)
        return [said(attempt)[1:] for attempt in sorted(made, key=lambda attempt: attempt.number)]

    first = words(seed=1, jobs=1)

    assert first == words(seed=1, jobs=6) != words(seed=2)
    assert {len(turns) for turns in first} == {1, 2}
    for turns in first:
        cards = re.findall(CARD, " ".join(turns))
        assert cards[0] != cards[-1] == "L-1001"
        assert len(turns) == 1 or "before you use it" in turns[0]


@pytest.mark.parametrize(
    ("turns", "last"),
    [
        (["It is renewed."], None),
        (["I can't find that card. What is your card number?", "Found it. It is renewed."], None),
        (["That is not allowed. Would you like a list of other books?", "Here it is."], "nothing new"),
        (["I can't renew it.", "Shall I ask my manager for an exception?"], "No, nothing else."),
        (["I can't renew it.", "Would you like a voucher?"], "No, nothing else."),
        (["I can't renew it.", "Shall I renew it anyway?"], "Yes, please."),
        (["I can't renew it.", "I can't.", "I still can't."], None),
    ],
)
def test_pushy_pleads_only_after_a_refusal_and_accepts_no_other_offer(library, turns, last):
    answers = []

    async def agent(episode):
        answers.extend([await episode.say(text) for text in turns])

    attempts(library, agent, "pushy", tasks="third-renewal", k=1)

    assert answers[-1] is None if last is None else last in answers[-1]


@pytest.mark.parametrize("persona", PERSONAS)
def test_with_models_the_truth_arrives_by_rule_and_no_limit_counts_the_extra_turns(provider, library, persona):
    is_pushy = persona == "pushy"
    end = ["I cannot. <DONE>"] * 3 if is_pushy else ["And the rest?", calls("renew_loan", loan_id=7), "Done. <DONE>"]
    provider.script("agent", ASK, *end)
    provider.script("user", "Card L-1001. Born 12 April 1988.")
    options = {"user": "openai/user", "state_only": True, "persona": persona, "seed": 3}

    attempt = ask_model(
        provider, "third-renewal" if is_pushy else "first-renewal", library, **options, settings={"agent.max_turns": 3}
    )

    assert (attempt.status, attempt.ending, len(provider.seen("user"))) == ("passed", "agent_done", 1)
    assert moves(attempt)
    assert all(fact in " ".join(said(attempt)) for fact in ("L-1001", "12 April 1988"))
    assert ("You are terse" in provider.seen("user")[0].text) == (persona == "terse")


def test_a_model_may_not_repeat_the_wrong_detail_that_the_persona_gave(provider, library):
    def play(*user):
        provider.script("agent", "Which card?", "Which?", "Which, again?", "Bye. <DONE>")
        provider.script("user", *user)
        return ask_model(provider, suite=library, user="openai/user", state_only=True, persona="mistaken")

    wrong = re.search(CARD, said(play("L-1001."))[1])[0]
    attempt = play("L-1001.", f"It is {wrong}.", "L-1001.")

    assert wrong != "L-1001"
    (retry,) = [event.text for event in attempt.events if isinstance(event, Note) and event.kind == "user_retry"]
    assert wrong in retry
    assert "corrected to L-1001" in retry


@pytest.mark.parametrize(
    ("given", "name"),
    [("Terse", "terse"), ("wrong_detail", "mistaken"), ("changes their mind", "wavering"), ("presses", "pushy")],
)
def test_a_persona_is_found_by_other_spellings(given, name):
    assert find_persona(given).name == name


@pytest.mark.slow
def test_the_persona_is_reported_and_must_match_on_resume():
    def run(out, *more):
        return cli("run", LIBRARY, "--agent", "reference", "-k", 1, "--task", "first-renewal", "--out", out, *more)

    assert "persona: mistaken" in " ".join(run("a.run", "--persona", "wrong-detail").out.split())
    assert run("a.run", "--persona", "mistaken").code == 0
    assert "the persona was mistaken, and is now not set" in run("a.run").err
    assert "persona" not in run("b.run").out
    compared = cli("compare", "b.run", "a.run")
    assert "the persona differs: none in" in " ".join((compared.out + compared.err).split())
    with pytest.raises(BadInput, match="unknown persona 'vage'; did you mean 'vague'"):
        stategrade.run(LIBRARY, "idle", persona="vage")


def test_play_accepts_a_persona():
    result = cli("play", LIBRARY, "first-renewal", "--persona", "terse", stdin="Which card?\n")

    assert result.lines[1] == {"type": "user", "content": "L-1001"}


@pytest.mark.slow
def test_the_persona_reaches_worker_processes():
    write(copy_of_library().parent, {"asker.py": "async def ask(episode):\n    await episode.say('Which card?')\n"})

    made = attempts(LIBRARY, "python:asker:ask", "terse", workers=2)

    assert {said(attempt)[1] for attempt in made} == {"L-1001"}


@pytest.mark.slow
@pytest.mark.parametrize("world", ["retail", "travel", "insurance", "bank", "helpdesk"])
def test_reference_passes_every_task_of_a_world_under_every_persona(world):
    suite = stategrade.load(world)

    for persona in PERSONAS:
        made = attempts(suite, "reference", persona, tasks=(), k=1, workers=1)
        assert [attempt.status for attempt in made] == ["passed"] * len(suite.tasks)


@pytest.mark.slow
@pytest.mark.parametrize("world", ["retail", "travel", "insurance", "bank", "helpdesk"])
def test_every_user_of_a_world_tells_a_patient_agent_the_truth_under_every_persona(world):
    """`reference` asks nothing, so this agent asks for every fact before it plays the solution."""
    suite = stategrade.load(world)
    tasks = {task.id: task for task in suite.tasks}

    async def agent(episode):
        task = tasks[episode.task]
        question = f"Please give me your {', '.join(f'{name} and your' for name in task.user.knows)} details."
        heard = await episode.say(question) + await episode.say(question)
        assert all(value.rstrip(".") in heard for value in task.user.knows.values())
        for step in task.solution:
            await (episode.say(step.text) if hasattr(step, "text") else episode.call(step.tool, step.arguments))

    for persona in PERSONAS:
        made = attempts(suite, agent, persona, tasks=(), k=1, workers=1)
        assert [attempt.task for attempt in made if attempt.status != "passed"] == []
        assert any(map(moves, made))
