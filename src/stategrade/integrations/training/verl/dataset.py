"""verl's dataset, with the check for leaks. verl builds it before it loads a model or starts a worker."""

import sys
from typing import Any

from verl.utils.dataset.rl_dataset import RLHFDataset

from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.training.leaks import refuse_evaluation_only
from stategrade.integrations.training.overlap import overlap
from stategrade.integrations.training.verl import advantage  # noqa: F401  # the trainer's process imports no other module of ours
from stategrade.integrations.training.verl.rows import tasks_by_suite
from stategrade.results.report.wording import printable

# By the files that they came from. verl builds the training set first, and hands the other nothing of it.
_trained: dict[tuple[str, ...], list[tuple[Suite, list[Task]]]] = {}


class TaskDataset(RLHFDataset):
    def __init__(self, data_files: Any, tokenizer: Any, config: Any, **others: Any) -> None:
        super().__init__(data_files, tokenizer, config, **others)
        sets = tasks_by_suite(self.dataframe["extra_info"] if "extra_info" in self.dataframe.column_names else ())
        files, training_files = _listed(data_files), _listed(config.train_files)
        if set(files) & set(training_files):
            for suite, tasks in sets:
                refuse_evaluation_only(suite, tasks)
        if files == training_files:
            _trained[files] = sets
            return
        for trained in _trained.get(training_files, ()):
            for measured in sets:
                shared = overlap(*trained, *measured)
                shared.refuse_identical()
                print(*map(printable, shared.sentences()), sep="\n", file=sys.stderr)


def _listed(files: Any) -> tuple[str, ...]:
    return (files,) if isinstance(files, str) else tuple(map(str, files))
