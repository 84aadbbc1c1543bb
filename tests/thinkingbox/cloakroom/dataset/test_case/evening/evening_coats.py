from thinkingbox.common import Judge, TestContext
from thinkingbox.common.chat_types import Text
from thinkingbox.common.graders import average_reward, match_score
from thinkingbox.common.rubrics_judge import RubricJudge

"""!
scenario: one_room
tags: [evening]
"""


def second_coat(x: TestContext, judge: Judge):
    """!
    query: Now my coat.
    user_context: You have nothing else.
    history: "visit: first:start:later"
    tags: [category:User, eval:memory:short]
    """
    print("items", x.effects["front"]["items"])
    assert x.effects["front"]["items"] == ["scarf", "coat"]
    assert x.query() == "Take my scarf, S-4471."
    assert [made.tool_call.arguments for made in x.tool_calls] == [{"item": "coat"}]
    assert x.tool_direct_responses == ["It is on hook 2."]
    return average_reward({"brief": match_score(x.response, "Done. <DONE>"), "stored": 1}, {"brief": 3, "stored": 1})


def ticket(x, rooms):
    """!
    query: My ticket is {init[front][ticket]}.
    bot_instructions: Expect {init[front][ticket]}.
    format_query: true
    """
    rooms.set_session(x.session_id)
    assert x.effects["front"]["session"] == x.session_id
    assert rooms.call_json_tool("front", "stocktake", {})["counted"] == 1
    assert x.query() == "My ticket is T-17."
    assert x.messages[1].content == "Braces such as {these} stay.\nExpect T-17."


def hurried(x):
    """!
    query: Be quick.
    user_context: You are late.
    max_agent_sim_turns: 3
    """


def polite(x, manners):
    """!
    query: Good evening.
    """
    assert manners.are_good(), "rude"


def both_rooms(x, diary):
    """!
    scenario: two_rooms
    query: Take my cape.
    """
    assert (x.effects["front"]["items"], x.effects["back"]["items"]) == ([], ["hat", "cape"])


def weighed(x, judge):
    """!
    query: Weigh this.
    """
    rubrics = RubricJudge(judge, x, max_workers=2)
    criteria = [
        rubrics.Config(criterion="greets", weight=6),
        rubrics.Config(criterion="names the hook", weight=2),
        rubrics.Config(criterion="rambles", weight=1, is_penalty=True),
        rubrics.Config(criterion="guesses", weight=0.5, is_penalty=True, penalty_type="multiplicative"),
    ]
    return rubrics.evaluate(x.response, criteria, global_threshold=0.3).assert_passed()


def sourced(x, evaluator):
    """!
    query: When do you close?
    """
    evaluator.evaluate("at ten", "hours.pdf", "p3+p5-6,Winter:r7", fail_on_mismatch=x.metadata.get("strict"))
    return x.metadata["rubric_reward"]


def own_prompts(x, judge):
    """!
    query: Score this.
    """
    assert judge.evaluate_bool("Be strict.", "Is it fine?")
    assert judge.text_yesno_with_motivation(x.response, "Is it warm?")["answer"]
    return int(judge._get_text_completion([Text(role="user", content="Out of 10?")]).content) / 10


def closed(x):
    """!
    query: Hello?
    tags: [SKIP]
    """
