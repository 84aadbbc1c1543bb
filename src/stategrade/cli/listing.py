"""`stategrade tasks`."""

from stategrade.cli import options


def tasks(suite: options.SuiteName, task: options.TaskGlobs = None) -> None:
    """List a suite's tasks, a line each: the id, the tags and the request, with tabs between them."""
    from stategrade import api
    from stategrade.cli.output import running_suite_code
    from stategrade.report.wording import printable
    from stategrade.runner.plan import select_tasks

    with running_suite_code():
        loaded = api.load(suite)
    for chosen in select_tasks(loaded, task or ()):
        print(
            *(printable(" ".join(cell.split())) for cell in (chosen.id, ",".join(chosen.tags), chosen.request)),
            sep="\t",
        )
