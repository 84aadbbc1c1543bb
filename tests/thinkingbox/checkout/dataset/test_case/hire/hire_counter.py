from thinkingbox.common import Judge, TestContext

"""!
scenario: bike_hire
tags: [counter]
"""


def state_is_right(x: TestContext):
    effects = x.effects["shop"]
    assert effects["result_db_hash"] == effects["golden_db_hash"], "the records differ\nin a long way"


def two_bikes(x: TestContext, judge: Judge):
    """!
    query: Two bikes please, for Ana and for Bo.
    bot_instructions: Helmets are free today.
    user_context: You are Ana, and your friend is Bo.
    tags: [pair]
    init:
      shop:
        data_patch:
          bikes:
            - {id: B-2, status: free, note: ""}
        golden_test_case:
          tool_interactions:
            - {tool: look_up, parameters: {table: bikes}}
            - {tool: hire, parameters: {bike: B-1, rider: Ana, extras: [bell, lock]}}
            - {tool: hire, parameters: {bike: B-2, rider: Bo}}
            - {tool: charge, parameters: {rider: Ana, amount: 12}}
    """
    state_is_right(x)


def broken_chain(x: TestContext, judge: Judge):
    """!
    query: The chain of B-1 is broken.
    user_context: You noticed it on the hill.
    max_user_sim_turns: 2
    init:
      shop:
        golden_test_case:
          tool_interactions:
            - {tool: set_status, parameters: {bike: B-1, status: repair, note: Chain broken.}}
    """
    state_is_right(x)
    assert judge.text_yesno(x.response, "Does it apologise?"), "no apology"
    assert not judge.text_yesno(x.response, "Does it blame the rider?"), "it blames the rider"


def asks_the_rules(x: TestContext):
    """!
    query: What happens if I get a puncture?
    """
    print("this is not for the terminal")
    assert [call.tool_call.name for call in x.tool_calls][:1] == ["search_rules"], "the rules were not read"
    assert x.query() == "What happens if I get a puncture?"
    assert x.init_result["shop"] == {"bikes": 1}


def has_a_bug(x: TestContext, judge: Judge):
    """!
    query: Hello.
    """
    assert x.effects["no_such_server"]


def not_ready(x: TestContext, judge: Judge):
    """!
    query: Hello.
    tags: [skip]
    """
    state_is_right(x)
