"""Define `stategrade select`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from stategrade.cli import options
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.formatting import format_count


def select(
    run: options.RunPath,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write the list. Default: standard output.")
    ] = None,
    band: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Keep too-hard, hard, medium, easy or too-easy tasks. May be repeated. Default: the middle three.",
        ),
    ] = None,
    min_attempts: Annotated[int, Option(metavar="N", min=1, help="Drop a task with fewer graded attempts.")] = 4,
    solved_by: Annotated[
        Path | None, Option(metavar="RUN", help="Keep only tasks that this run of a stronger agent passed once.")
    ] = None,
) -> None:
    """Choose training tasks by how often a run passed them.

    The list has every task, with the reason why it is kept or dropped.
    """
    from stategrade import api
    from stategrade.cli.destinations import STANDARD_OUTPUT, TASK_LIST, check_files, write_file
    from stategrade.cli.output import isolate_suite_code, print_message
    from stategrade.integrations.training import selection
    from stategrade.integrations.training.leaks import find_evaluation_only_in_run, is_suite_available
    from stategrade.results.report.wording import format_agent
    from stategrade.results.store.reader import open_reader

    for name in band or ():
        if name not in selection.BANDS:
            raise BadInput(f"--band: {describe_unknown('band', name, selection.BANDS)}")
    check_files((out, TASK_LIST))
    rule = selection.Rule(band or selection.Rule().bands, min_attempts)
    with (
        isolate_suite_code(),
        open_reader(run) as probe,
        open_reader(solved_by) if solved_by else nullcontext() as stronger,
    ):
        info = probe.info()
        suite = (
            api.load(info.source, now=info.now, **api.find_recorded_options(info))
            if info.source and is_suite_available(info)
            else None
        )
        chosen = selection.select(probe, find_evaluation_only_in_run(probe, suite), rule, stronger)
    write_file(out or STANDARD_OUTPUT, TASK_LIST, chosen.text())

    if suite is None:
        print_message(
            "warning: the run's suite is not available, so only the run file was checked for evaluation tasks"
        )
    if info.stop_at_first_failure:
        print_message(
            "warning: the run stopped each task at its first failure, so the harder ones have too few attempts"
        )
    kept = [decision.band for decision in chosen.decisions if decision.kept]
    bands = ", ".join(f"{kept.count(name):,} {name}" for name in selection.BANDS if name in kept)
    total = format_count(len(chosen.decisions), "task")
    agent = format_agent(info.agent, info.scripted)
    print_message(f"Kept {len(kept):,} of {total} for {agent}{f': {bands}' if kept else ''}.")
    if chosen.dropped:
        print_message(f"Dropped: {', '.join(f'{count:,} {cause}' for cause, count in chosen.dropped.most_common())}.")
    if kept:
        print_message(
            f"Next: stategrade train {info.source or 'SUITE'} --tasks {out or 'FILE'} --model MODEL --out DIR"
        )
    else:
        print_message("warning: there is nothing to train on; probe more tasks or with a higher -k, or widen --band")
