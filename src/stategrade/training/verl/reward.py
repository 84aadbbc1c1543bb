"""Export the reward function under the path that verl's configuration names."""

from stategrade.integrations.training.verl.reward import compute_score

__all__ = ["compute_score"]
