"""`stategrade show`."""

from typing import Annotated

from typer import Argument, Option

from stategrade.cli import options
from stategrade.core.errors import BadInput, unknown


def show(
    run: options.RunPath,
    task: Annotated[str | None, Argument(metavar="TASK", help="List its attempts, and show its first failure.")] = None,
    attempt: Annotated[int | None, Argument(metavar="ATTEMPT", help="Show this attempt. The first is 0.")] = None,
    full: Annotated[bool, Option("--full", help="Do not shorten tool results and reasoning.")] = False,
) -> None:
    """Show a conversation, with what each call changed. With no task, list the tasks."""
    from stategrade.cli.output import print_result
    from stategrade.report.parting import Passes
    from stategrade.report.transcript import attempt_list, attempt_view, parting_view, plain, task_list
    from stategrade.report.wording import agent_label
    from stategrade.store.reader import reading

    with reading(run) as opened:
        info, ids = opened.info(), [known.id for known in opened.tasks()]
        if task is not None and task not in ids:
            raise BadInput(f"{run}: {unknown('task', task, ids)}")
        attempts = list(opened.attempts(task, transcripts=task is not None))
        replaced = [old for old in opened.replaced() if old.task == task and attempt in (None, old.number)]
    agent = agent_label(info.agent, info.scripted)
    if task is None:
        return print_result(plain(f"{agent} on {info.suite}\n", "bold"), task_list(attempts))
    chosen = [made for made in attempts if attempt in (None, made.number)]
    if not chosen:
        numbers = f"its attempts are {attempts[0].number} to {attempts[-1].number}" if attempts else "it has none yet"
        raise BadInput(f"{run}: there is no such attempt at {task}; {numbers}")
    if len(chosen) > 1:
        print_result(attempt_list(chosen), "")
    if replaced:
        print_result(plain("Replaced by a resume or by regrade, oldest first:\n", "bold"), attempt_list(replaced), "")
    telling = min(chosen, key=lambda made: ("failed", "error", "passed").index(made.status))
    print_result(attempt_view(telling, agent, full=full))
    if attempt is None and telling.status == "failed" and (parted := Passes(attempts).parting(telling)):
        print_result(
            plain("\nThe task is flaky. The most similar pass, beside this failure:\n", "bold"), parting_view(parted)
        )
    return None
