"""Inject faults into an agent's tool calls, and put safeguards between the agent and its tools."""
