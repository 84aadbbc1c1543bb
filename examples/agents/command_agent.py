"""A command as the agent: a line of JSON in, a line of JSON out.

stategrade run examples/library --task first-renewal --agent 'command:python examples/agents/command_agent.py'
"""

import json
import os
import sys

from desk import reply_to

for line in sys.stdin:
    reply = reply_to(json.loads(line)["content"], os.environ["STATEGRADE_MCP_URL"])
    print(json.dumps({"content": reply}), flush=True)
