"""An agent on the OpenAI Agents SDK.

pip install openai-agents
stategrade run examples/library --state-only --agent 'command:python examples/agents/openai_agents_agent.py'
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from agents import Agent, Runner, set_default_openai_api, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp

MODEL = os.environ.get("MODEL", "gpt-4.1-mini")

set_tracing_disabled(True)
set_default_openai_api("chat_completions")  # which any server at OPENAI_BASE_URL speaks


async def main():
    policy = Path(os.environ["STATEGRADE_POLICY"]).read_text(encoding="utf-8")
    address = {"url": os.environ["STATEGRADE_MCP_URL"]}
    async with MCPServerStreamableHttp(address, cache_tools_list=True, client_session_timeout_seconds=60) as tools:
        agent = Agent(name="Service desk", instructions=policy, model=MODEL, mcp_servers=[tools])
        history = []
        while line := await asyncio.to_thread(sys.stdin.readline):
            history.append({"role": "user", "content": json.loads(line)["content"]})
            result = await Runner.run(agent, history, max_turns=50)
            history = result.to_input_list()
            usage = [
                {
                    "input_tokens": response.usage.input_tokens,
                    "cached_tokens": response.usage.input_tokens_details.cached_tokens,
                    "output_tokens": response.usage.output_tokens,
                }
                for response in result.raw_responses
            ]
            print(json.dumps({"content": result.final_output, "usage": usage, "model": MODEL}), flush=True)


asyncio.run(main())
