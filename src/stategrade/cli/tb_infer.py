"""Define the `stategrade tb` commands that work on tests: `infer`, `run-test` and `dump-tests`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from typer import Option

from stategrade.cli import options
from stategrade.core.errors import BadInput, InfrastructureError, describe_unknown

if TYPE_CHECKING:
    from stategrade.integrations.thinkingbox.compat.infer import ResultCounts
    from stategrade.integrations.thinkingbox.datasets.loading import Selection

ConfigPath = Annotated[Path, Option("--config", "-c", metavar="FILE", help="A ThinkingBox config file.")]
Name = Annotated[str | None, Option("--name", "-n", metavar="FILE.py:TEST", help="One test.")]
Inputs = Annotated[
    Path | None, Option("--inputs", "-i", metavar="PATH", help="A file or folder of tests, or dump-tests' .jsonl file.")
]
TestList = Annotated[Path | None, Option(metavar="FILE", help="A YAML list of names such as FILE.py:TEST.")]
DebugTest = Annotated[bool, Option("--debug-test", help="Let the test print to the terminal, and stop at breakpoints.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Print each result.")]
_DATASET = "The folder that holds agent, scenario and test_case."
_AGENT = "The name of a file in the dataset's agent folder."


def infer(
    config: ConfigPath,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="JSON Lines, or a .yaml file for one result.")
    ],
    dataset: Annotated[Path | None, Option("--dataset", "-d", metavar="FOLDER", help=_DATASET)] = None,
    agent: Annotated[str | None, Option("--agent", "-a", metavar="NAME", help=_AGENT)] = None,
    name: Name = None,
    inputs: Inputs = None,
    test_list: TestList = None,
    no_test: Annotated[bool, Option("--no-test", help="Hold the conversations, and run no test.")] = False,
    skip_agent: Annotated[bool, Option("--skip-agent", help="Run the tests on the state at the start.")] = False,
    dump: Annotated[str, Option(metavar="A,B", help="Also store any of: tools, testcontext, userllm, raw.")] = "",
    repeat: Annotated[int, Option("--repeat", "-r", metavar="N", min=1, help="Attempts at each test.")] = 1,
    batch_size: Annotated[int, Option("--batch-size", "-b", metavar="N", min=1, help="Attempts at once.")] = 5,
    output_queue_size: Annotated[int, Option(metavar="N", help="Ignored: each result is written at once.")] = -1,
    verbose: Verbose = False,
    debug_test: DebugTest = False,
    linger_sessions: Annotated[bool, Option("--linger-sessions", help="Not supported.")] = False,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Stop the running attempts if none ends for this long. 0 means never.")
    ] = 900,
    previous_results_file: Annotated[
        Path | None, Option(metavar="FILE", help="Keep these results, and make only the missing ones and the errors.")
    ] = None,
    servers: Annotated[Path | None, Option(metavar="FILE", help="Default: the dataset's servers/servers.yaml.")] = None,
    server_python: options.ServerPython = None,
    now: options.Now = None,
    typesense: options.Typesense = None,
) -> None:
    """Run a config's agent on a dataset's tests, and write ThinkingBox's results. No proxy is needed."""
    import asyncio
    from dataclasses import replace

    from stategrade import api
    from stategrade.cli.output import isolate_suite_code
    from stategrade.cli.progress import show_run_progress
    from stategrade.integrations.thinkingbox.compat.attempts import DUMPS, AttemptOptions
    from stategrade.integrations.thinkingbox.compat.config import read_config
    from stategrade.integrations.thinkingbox.compat.infer import (
        InferRequest,
        ResultCounts,
        adapt_progress,
        run_inference,
    )
    from stategrade.integrations.thinkingbox.datasets.loading import load_selection
    from stategrade.integrations.thinkingbox.datasets.options import DatasetOptions, choose_typesense

    if linger_sessions:
        raise BadInput(
            "stategrade does not support --linger-sessions, because infer uses no proxy; "
            "--dump testcontext keeps what the servers held at the end"
        )
    if debug_test and (name is None or repeat != 1):
        raise BadInput("--debug-test is for one attempt: give --name, and no --repeat")
    dumped = frozenset(part.strip() for part in dump.split(",") if part.strip())
    if others := dumped - {*DUMPS}:
        raise BadInput(f"--dump: {describe_unknown('part', min(others), DUMPS)}")
    selection = _parse_selection(dataset, agent, {"--name": name, "--inputs": inputs, "--test-list": test_list})
    _refuse_overwriting(output, config, inputs, test_list, servers)
    settings, clock = read_config(config.expanduser()), api.parse_clock(now)
    dataset_options = DatasetOptions(
        server_python=server_python,
        clock=clock,
        typesense=choose_typesense(typesense),
        servers_file=servers,
        judge_type=settings.judge_type,
        debug_test=debug_test,
        call_seconds=settings.mcp_proxy.timeout,
        always_json_output=settings.mcp_proxy.always_json_output,
        geteffects_proxy_info=settings.mcp_proxy.geteffects_proxy_info,
    )
    stall_seconds = timeout if timeout > 0 and not debug_test else None
    attempt_options = AttemptOptions(
        run_tests=not no_test, skip_agent=skip_agent, dump=dumped, stall_seconds=stall_seconds
    )
    previous = previous_results_file.expanduser() if previous_results_file else None
    tally = ResultCounts()
    stdout = sys.stdout  # taken before `isolate_suite_code` redirects it
    with isolate_suite_code():
        suite = replace(load_selection(selection, dataset_options), now=now)
        request = InferRequest(settings, output.expanduser(), attempt_options, repeat, batch_size, previous)
        try:
            with show_run_progress(suite.name, quiet=verbose or debug_test) as draw:
                asyncio.run(
                    run_inference(
                        suite,
                        request,
                        tally,
                        lambda progress: draw(adapt_progress(progress, tally)),
                        lambda result: _print_result(result, stdout) if verbose else None,
                    )
                )
        except KeyboardInterrupt:
            _print_summary(tally, output)
            raise typer.Exit(options.INTERRUPTED) from None
    _print_summary(tally, output)
    if tally.made["error"] or tally.unmade:
        raise typer.Exit(options.SYSTEM_ERRORS)


def run_test(
    config: ConfigPath,
    resultfile: Annotated[
        Path, Option("--resultfile", "-r", metavar="FILE", help="One result, with its test_context.")
    ],
    dataset: Annotated[Path, Option("--dataset", "-d", metavar="FOLDER", help=_DATASET)] = Path("dataset"),
    name: Annotated[str | None, Option("--name", "-n", metavar="FILE.py:TEST", help="Default: the result's.")] = None,
    update: Annotated[bool, Option("--update", help="Put the new verdict in the result's own file.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write only the verdict.")] = None,
    verbose: Verbose = False,
    debug_test: DebugTest = False,
) -> None:
    """Run a test again on a stored result. No agent is called and no server is started."""
    import asyncio

    from stategrade.cli.output import isolate_suite_code, print_message
    from stategrade.core.io.outputs import check_output, write_output
    from stategrade.integrations.thinkingbox.compat.config import read_config
    from stategrade.integrations.thinkingbox.compat.result_file import RESULTS, VERDICT, as_json, as_yaml
    from stategrade.integrations.thinkingbox.compat.run_test import (
        is_json,
        read_result,
        refuse_verdict_on_masks,
        rerun_test,
    )

    if update == (output is not None):
        raise BadInput("give one of --update and --output")
    if output is not None:
        _refuse_overwriting(output, config, resultfile)
    settings, result = read_config(config), read_result(resultfile)
    check_output(output or resultfile, VERDICT if output else RESULTS)
    try:
        with isolate_suite_code():
            rerun = rerun_test(settings, dataset, name or result["uid"], result["test_context"], debug=debug_test)
            verdict = {"test_result": asyncio.run(rerun)}
    except InfrastructureError as fault:
        print_message(f"error: {fault.party} error, so nothing is written: {fault}")
        raise typer.Exit(options.SYSTEM_ERRORS) from None
    refuse_verdict_on_masks(resultfile, result, verdict["test_result"])
    if output is not None:
        write_output(output, VERDICT, as_yaml(verdict))
    else:
        text = as_json(result | verdict) + "\n" if is_json(resultfile) else as_yaml(result | verdict)
        write_output(resultfile, RESULTS, text)
    if verbose:
        _print_result({"uid": name or result["uid"], "messages": [], **verdict}, sys.stdout)
    if verdict["test_result"]["is_system_error"]:
        print_message(f"error: the test crashed:\n{verdict['test_result']['tb']}")
        raise typer.Exit(options.SYSTEM_ERRORS)


def dump_tests(
    dataset: Annotated[Path, Option("--dataset", "-d", metavar="FOLDER", help=_DATASET)],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The JSON Lines file to write.")],
    agent: Annotated[str, Option("--agent", "-a", metavar="NAME", help=_AGENT)] = "base",
    inputs: Inputs = None,
    test_list: TestList = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Name each test.")] = False,
) -> None:
    """Write self-contained tests, each with its scenario and agent, for `infer --inputs`."""
    from stategrade.cli.output import print_message, show_warnings
    from stategrade.core.formatting import format_count
    from stategrade.core.io.outputs import write_output
    from stategrade.integrations.thinkingbox.compat.result_file import TESTS, as_unmasked_json
    from stategrade.integrations.thinkingbox.datasets.loading import dump_cases

    selection = _parse_selection(dataset, agent, {"--inputs": inputs, "--test-list": test_list})
    _refuse_overwriting(output, inputs, test_list)
    written: list[str] = []

    def line(case: dict[str, Any]) -> bytes:
        written.append(case["uid"])
        if verbose:
            print_message(case["uid"])
        return f"{as_unmasked_json(case)}\n".encode()  # not masked: it is an input, and masks would change the tests

    with show_warnings():
        write_output(output.expanduser(), TESTS, map(line, dump_cases(selection)))
    print_message(f"Wrote {format_count(len(written), 'test')} to {output}.")


def tui(context: typer.Context) -> None:
    """Not supported."""
    raise BadInput("stategrade does not support `tb tui`; to be the agent yourself, use `stategrade play`")


def _parse_selection(dataset: Path | None, agent: str | None, choices: dict[str, Any]) -> "Selection":
    """Check the flags that choose tests. `choices` maps each such flag to its value."""
    from stategrade.integrations.thinkingbox.datasets.loading import Selection

    if sum(value is not None for value in choices.values()) != 1:
        raise BadInput(f"give exactly one of {', '.join(choices)}")
    inputs, test_list = (choices[flag] and choices[flag].expanduser() for flag in ("--inputs", "--test-list"))
    if inputs and inputs.suffix == ".jsonl":
        if dataset or agent:
            raise BadInput(f"{inputs} holds its own scenarios and agent, so it goes with neither --dataset nor --agent")
    elif dataset is None or agent is None:
        raise BadInput("give --dataset and --agent, or a file from dump-tests as --inputs")
    return Selection(dataset and dataset.expanduser(), agent, inputs, choices.get("--name"), test_list)


def _refuse_overwriting(output: Path, *sources: Path | None) -> None:
    if output.expanduser().resolve() in {source.expanduser().resolve() for source in sources if source}:
        raise BadInput(f"--output {output} is also an input of this command, and would be overwritten")


def _print_result(result: dict[str, Any], stream: TextIO) -> None:
    from stategrade.core.masking import mask_value
    from stategrade.integrations.thinkingbox.results.result import Result
    from stategrade.integrations.thinkingbox.results.transcript import format_transcript

    coloured = stream.isatty() and not os.environ.get("NO_COLOR")
    print(
        format_transcript(Result.model_validate(mask_value(result)), coloured=coloured), end="", file=stream, flush=True
    )


def _print_summary(tally: "ResultCounts", output: Path) -> None:
    from stategrade.cli.output import print_message

    if not tally.made.total() and tally.unmade:
        print_message("Stopped before any attempt ended, so nothing was written.")
        return
    counts = {
        "passed": tally.made["passed"],
        "failed": tally.made["failed"],
        "with no test": tally.made[None],
        "with a system error": tally.made["error"],
        "kept from before": tally.kept,
        "not made": tally.unmade,
    }
    print_message(
        f"Results in {output}: {', '.join(f'{count:,} {words}' for words, count in counts.items() if count)}."
    )
    if (tally.made["error"] or tally.unmade) and output.suffix != ".yaml":
        print_message(f"To make the rest, run the same command with --previous-results-file {output}")
