"""Export the dataset under the path that verl's configuration names."""

from stategrade.integrations.training.verl.dataset import TaskDataset

__all__ = ["TaskDataset"]
