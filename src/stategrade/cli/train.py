"""Define `stategrade train`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stategrade.cli import options
from stategrade.runner.options import DEFAULT_K, RunOptions, parse_set_flags

_SETTINGS = "A setting of the agent, user or judge, or of the recipe, as in train.group_size=16."


def train(
    suite: Annotated[str, typer.Argument(metavar="SUITE", help="The tasks to train on, as in retail:train.")],
    model: Annotated[str, Option("--model", metavar="MODEL", help="A Hugging Face model: its name, or a folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write or resume.")],
    tasks: options.SelectedTasks = None,
    evaluation: Annotated[
        str | None, Option("--eval", metavar="SUITE", help="The held-out tasks. Default: SUITE's own.")
    ] = None,
    warm_start: Annotated[
        str | None, Option(metavar="solutions|RUN", help="First imitate the solutions, or a run's passing attempts.")
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Steps of GRPO. Default: 50.")] = None,
    learning_rate: Annotated[float | None, Option(metavar="RATE", help="Default: 1e-6, and 1e-5 with --lora.")] = None,
    lora: Annotated[int | None, Option(metavar="RANK", help="Tune an adapter, in place of every weight.")] = None,
    reward: Annotated[
        str | None, Option(metavar="verdict|checks", help="The verdict (default), or the share of single checks.")
    ] = None,
    k: Annotated[int, Option("-k", metavar="N", help="Attempts at each held-out task.")] = DEFAULT_K,
    user: options.User = None,
    judge: options.Judge = None,
    jobs: Annotated[int | None, Option("-j", metavar="N", help="The most attempts at once. Default: 64.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the order of tasks, the sampling and the user.")] = 0,
    base_url: options.BaseUrl = None,
    state_only: options.StateOnly = False,
    settings: Annotated[list[str] | None, Option("--set", metavar="ROLE.KEY=VALUE", help=_SETTINGS)] = None,
    server_python: options.ServerPython = None,
    typesense: options.Typesense = None,
    option: options.FormatOptions = None,
) -> None:
    """Tune a model with the verdict as its reward.

    It trains by GRPO, and compares the model before and after on held-out tasks.
    """
    from dataclasses import replace
    from functools import partial

    from stategrade import api
    from stategrade.cli.destinations import HTML, check_files, write_file
    from stategrade.cli.output import isolate_suite_code, print_message, print_result
    from stategrade.cli.progress import show_run_progress
    from stategrade.core.errors import InfrastructureError
    from stategrade.integrations.training.collapse import ModelCollapsed
    from stategrade.integrations.training.curve import RewardCurve
    from stategrade.integrations.training.folder import TrainingFolder
    from stategrade.integrations.training.leaks import load_for_training
    from stategrade.integrations.training.recipe import build_recipe
    from stategrade.integrations.training.split import split_tasks
    from stategrade.integrations.training.tuning import Tuning
    from stategrade.results.report.comparison import compare_runs, read_named_runs
    from stategrade.results.report.html.pages import render_comparison_html
    from stategrade.results.report.text.comparison import build_comparison_page
    from stategrade.results.report.text.terminal import render_page

    flags = {"steps": steps, "learning_rate": learning_rate, "lora": lora, "reward": reward, "seed": seed}
    recipe, others = build_recipe(flags, parse_set_flags(settings))
    run_options = RunOptions(
        k=k, user=user, judge=judge, jobs=jobs, seed=seed, base_url=base_url, state_only=state_only, settings=others
    )
    folder = TrainingFolder(out)
    check_files((folder.report, HTML))
    with isolate_suite_code():
        format_options = options.parse_format_options(option, server_python=server_python, typesense=typesense)
        loaded = load_for_training(suite, **format_options)
        sets = split_tasks(loaded, tasks, evaluation, partial(api.load, **format_options))
        try:
            runs = read_named_runs(
                Tuning(sets, model, folder, recipe, warm_start, run_options, print_message, show_run_progress).run(), {}
            )
        except KeyboardInterrupt:
            print_message("Stopped. To continue from the last checkpoint, run the same command again.")
            raise typer.Exit(options.INTERRUPTED) from None
        except ModelCollapsed as collapse:
            print_message(f"error: {collapse}")
            raise typer.Exit(options.NOT_MET) from None
        except InfrastructureError as fault:
            print_message(f"error: every rollout of a step ended in a system error of the {fault.party}: {fault}")
            print_message("To continue from the last checkpoint, run the same command again.")
            raise typer.Exit(options.SYSTEM_ERRORS) from None
    comparison = compare_runs(runs)
    notes = sets.overlap.sentences() + RewardCurve(out).sentences()
    page = build_comparison_page(comparison)
    print_result(render_page(replace(page, notices=page.notices + notes)))
    write_file(folder.report, HTML, render_comparison_html(comparison, runs, notes))
    print_message(f"\nThe tuned model is in {folder.model}. Run it with: --agent hf:{folder.model}")
    if any(card.errors for card in comparison.runs.values()):
        print_message("Some attempts ended in a system error. To retry them, run the same command again.")
        raise typer.Exit(options.SYSTEM_ERRORS)
