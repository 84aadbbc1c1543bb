"""Run the agent under test: a model, a script, or the user's own program."""
