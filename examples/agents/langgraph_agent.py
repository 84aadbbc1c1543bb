"""An agent on LangGraph.

pip install langchain langgraph langchain-openai langchain-mcp-adapters
stategrade run examples/library --state-only --agent 'command:python examples/agents/langgraph_agent.py'
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI

MODEL = os.environ.get("MODEL", "gpt-4.1-mini")


async def main():
    policy = Path(os.environ["STATEGRADE_POLICY"]).read_text(encoding="utf-8")
    client = MultiServerMCPClient({"desk": {"transport": "streamable_http", "url": os.environ["STATEGRADE_MCP_URL"]}})
    graph = create_agent(ChatOpenAI(model=MODEL), await client.get_tools(), system_prompt=policy)
    history = []
    while line := await asyncio.to_thread(sys.stdin.readline):
        asked = [*history, {"role": "user", "content": json.loads(line)["content"]}]
        history = (await graph.ainvoke({"messages": asked}))["messages"]
        usage = [message.usage_metadata for message in history[len(asked) :] if message.type == "ai"]
        print(json.dumps({"content": history[-1].text, "usage": usage, "model": MODEL}), flush=True)


asyncio.run(main())
