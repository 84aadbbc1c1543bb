"""A Python function as the agent. It has no model, and knows only how to renew a loan.

stategrade run examples/library --task first-renewal --agent python:examples/agents/function_agent.py:renew
"""

import re


def renew(episode):
    answer = episode.say("What is your card number?")
    card = re.search(r"L-\d+", answer)[0]
    member = episode.call("get_member", {"card": card})
    if member.error:
        episode.say(f"Sorry. {member}")
        return
    loan = member.json()["loans"][0]
    renewed = episode.call("renew_loan", {"loan_id": loan["id"]}).json()
    episode.say(f"{loan['title']} is now due on {renewed['due']}.")
