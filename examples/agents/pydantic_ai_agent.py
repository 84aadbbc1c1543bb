"""An agent on Pydantic AI.

pip install 'pydantic-ai-slim[openai,mcp]'
stategrade run examples/library --state-only --agent 'command:python examples/agents/pydantic_ai_agent.py'
"""

import asyncio
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel

MODEL = os.environ.get("MODEL", "gpt-4.1-mini")

os.environ["PYDANTIC_AI_NO_BANNER"] = os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"


async def main():
    policy = Path(os.environ["STATEGRADE_POLICY"]).read_text(encoding="utf-8")
    # By default, a tool that refuses twice ends the agent's run with an exception.
    tools = MCPToolset(os.environ["STATEGRADE_MCP_URL"], tool_error_behavior="failed")
    async with Agent(OpenAIChatModel(MODEL), instructions=policy, toolsets=[tools]) as agent:
        history = []
        while line := await asyncio.to_thread(sys.stdin.readline):
            result = await agent.run(json.loads(line)["content"], message_history=history)
            history = result.all_messages()
            usage = [asdict(message.usage) for message in result.new_messages() if message.kind == "response"]
            print(json.dumps({"content": result.output, "usage": usage, "model": MODEL}, default=str), flush=True)


asyncio.run(main())
