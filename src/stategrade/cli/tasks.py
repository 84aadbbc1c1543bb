"""Define `stategrade tasks`."""

import json
from typing import Annotated, Literal

from typer import Option

from stategrade.cli import options


def tasks(
    suite: options.SuiteName,
    task: options.TaskGlobs = None,
    sample: options.Sample = None,
    drafts: options.Drafts = False,
    listed: options.SelectedTasks = None,
    verl: Annotated[
        Literal["train", "validation"] | None, Option(help="Print them as the dataset that verl reads, in JSON Lines.")
    ] = None,
    server_python: options.ServerPython = None,
    option: options.FormatOptions = None,
) -> None:
    """List a suite's tasks.

    Each line has the id, the tags and the request, with tabs between them.
    """
    from dataclasses import replace

    from stategrade import api
    from stategrade.cli.output import isolate_suite_code, write_lines
    from stategrade.core.formatting import escape_controls
    from stategrade.core.secrets import mask
    from stategrade.integrations.training.leaks import load_for_training, refuse_evaluation_only
    from stategrade.integrations.training.task_list import read_task_list
    from stategrade.integrations.training.verl.rows import build_rows
    from stategrade.runner.plan import select_tasks

    with isolate_suite_code():
        given = options.parse_format_options(option, server_python=server_python)
        loaded = load_for_training(suite, **given) if verl == "train" else api.load(suite, **given)
        loaded = loaded.with_drafts(drafts)
        offered = replace(loaded, tasks=tuple(read_task_list(listed, loaded))) if listed else loaded
        found = select_tasks(offered, task or (), sample)
        if verl == "train":
            refuse_evaluation_only(loaded, found)
    if verl:
        write_lines(json.dumps(row) + "\n" for row in build_rows(loaded, found))
        return
    for chosen in found:
        print(
            *(
                escape_controls(mask(" ".join(cell.split())))
                for cell in (chosen.id, ",".join(chosen.tags), chosen.request)
            ),
            sep="\t",
        )
