"""Run one conversation between an agent, a simulated user and a sandbox."""
