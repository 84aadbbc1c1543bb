"""Define `stategrade import` and `stategrade export`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stategrade.cli import options
from stategrade.cli.output import write_lines
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.formatting import format_count


def _list_export_formats() -> list[str]:
    from stategrade.results.exchange.formats import EXPORTERS

    return ["jsonl", "csv", *EXPORTERS.names(), "sft", "dpo"]


def export(
    run: options.RunPath,
    form: Annotated[
        str,
        Option(
            "--format",
            metavar="FORMAT",
            help="jsonl, csv, thinkingbox, sft (the passing attempts), dpo (pass and fail pairs) or a plug-in's.",
            autocompletion=_list_export_formats,
        ),
    ] = "jsonl",
    suite: Annotated[
        str | None, Option("--suite", metavar="SUITE", help="For sft and dpo: where the suite is, if it has moved.")
    ] = None,
    server_python: options.ServerPython = None,
    option: options.FormatOptions = None,
) -> None:
    """Print a line for each attempt, or training data."""
    from stategrade.results.exchange.export import export_csv, export_jsonl
    from stategrade.results.exchange.formats import EXPORTERS, Exporter
    from stategrade.results.store.reader import open_reader

    if form in ("sft", "dpo"):
        return _print_examples(run, form, suite, options.parse_format_options(option, server_python=server_python))
    if suite or server_python or option:
        raise BadInput(
            "--suite, --option and --server-python are for --format sft and dpo, which need the suite's tools"
        )
    built_in: dict[str, Exporter] = {"jsonl": export_jsonl, "csv": export_csv}
    if form not in (known := _list_export_formats()):
        raise BadInput(f"--format: {describe_unknown('format', form, known)}")
    lines = built_in.get(form) or EXPORTERS.load(form)
    with open_reader(run) as reader:
        return write_lines(lines(reader))


def _print_examples(run: Path, form: str, suite: str | None, format_options: dict[str, str]) -> None:
    from stategrade.cli.output import isolate_suite_code
    from stategrade.integrations.training.examples import export_preference_pairs, export_sft_examples, load_run_suite

    with isolate_suite_code():
        loaded = load_run_suite(run, suite, format_options)
        examples = list((export_sft_examples if form == "sft" else export_preference_pairs)(run, loaded))
    write_lines(json.dumps(example) + "\n" for example in examples)


def import_(
    file: Annotated[
        Path, Argument(metavar="FILE", help="Results of ThinkingBox, τ-bench or τ²-bench, an export, or CSV.")
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run file to make. It must not exist.")],
    agent: Annotated[
        str | None, Option(metavar="NAME", help="The agent's name. Default: what the file says, else its stem.")
    ] = None,
) -> None:
    """Make a run file from results that another harness made."""
    from stategrade.cli.output import isolate_suite_code, print_message
    from stategrade.results.exchange.importing import import_results
    from stategrade.results.report.wording import format_agent

    with isolate_suite_code():
        imported = import_results(file, out, agent)
    info, statuses = imported.info, imported.statuses
    print_message(
        f"Imported {format_count(statuses.total(), 'attempt')} at {format_count(imported.tasks, 'task')} "
        f"by {format_agent(info.agent, info.scripted)}: {statuses['passed']:,} passed, "
        f"{statuses['failed']:,} failed, {format_count(statuses['error'], 'system error')}."
    )
    print_message(f"Next: stategrade report {out}")
