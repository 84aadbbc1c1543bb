"""Check verl's datasets for evaluation tasks. verl builds them before it loads a model or starts a worker."""

import sys
from typing import Any

from verl.utils.dataset.rl_dataset import RLHFDataset

from stategrade.core.formatting import escape_controls
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.training.leaks import refuse_evaluation_only
from stategrade.integrations.training.overlap import measure_overlap
from stategrade.integrations.training.verl import advantage  # noqa: F401  # registers the estimator in the trainer's process
from stategrade.integrations.training.verl.rows import group_tasks_by_suite

# The training tasks, by their files. verl builds that set first, and does not pass it to the validation set.
_training_sets: dict[tuple[str, ...], list[tuple[Suite, list[Task]]]] = {}


class TaskDataset(RLHFDataset):
    """This class refuses evaluation tasks in the training set, and reports what the validation set shares with it."""

    def __init__(self, data_files: Any, tokenizer: Any, config: Any, **others: Any) -> None:
        super().__init__(data_files, tokenizer, config, **others)
        sets = group_tasks_by_suite(self.dataframe["extra_info"] if "extra_info" in self.dataframe.column_names else ())
        files, training_files = _as_tuple(data_files), _as_tuple(config.train_files)
        if set(files) & set(training_files):
            for suite, tasks in sets:
                refuse_evaluation_only(suite, tasks)
        if files == training_files:
            _training_sets[files] = sets
            return
        for trained in _training_sets.get(training_files, ()):
            for measured in sets:
                shared = measure_overlap(*trained, *measured)
                shared.refuse_identical()
                print(*map(escape_controls, shared.sentences()), sep="\n", file=sys.stderr)


def _as_tuple(files: Any) -> tuple[str, ...]:
    return (files,) if isinstance(files, str) else tuple(map(str, files))
