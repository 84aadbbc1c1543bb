"""Export the agent loop under the path that verl's configuration names."""

from stategrade.integrations.training.verl.loop import StategradeLoop

__all__ = ["StategradeLoop"]
