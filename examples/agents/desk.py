"""The agent behind command_agent.py and http_agent.py. It has no model, and knows only how to renew a loan."""

import json
import re
from urllib.request import Request, urlopen


def reply_to(message, mcp_url):
    card = re.search(r"L-\d+", message)
    if card is None:
        return "What is your card number?"
    loan = call(mcp_url, "get_member", card=card[0])["loans"][0]
    renewed = call(mcp_url, "renew_loan", loan_id=loan["id"])
    return f"{loan['title']} is now due on {renewed['due']}."


def call(mcp_url, tool, **arguments):
    """The server keeps no sessions, so one POST does what an MCP client would."""
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    with urlopen(Request(mcp_url, json.dumps(message).encode(), {"Content-Type": "application/json"})) as response:
        result = json.load(response)["result"]
    if result.get("isError"):
        raise RuntimeError(result["content"][0]["text"])
    return json.loads(result["content"][0]["text"])
