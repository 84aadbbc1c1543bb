"""Run `tb run-test`: grade the context that a stored result holds, without starting a server."""

from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.episode.judge import ModelJudge
from stategrade.episode.prompts import read_prompt
from stategrade.episode.state import AttemptState
from stategrade.integrations.thinkingbox.compat.config import Config
from stategrade.integrations.thinkingbox.compat.models import open_models
from stategrade.integrations.thinkingbox.compat.result_file import MASKED_KEY
from stategrade.integrations.thinkingbox.datasets.loading import Selection, run_stored_test
from stategrade.integrations.thinkingbox.datasets.options import DatasetOptions
from stategrade.integrations.thinkingbox.results.reading import read_only_record
from stategrade.integrations.thinkingbox.results.result import Result
from stategrade.results.exchange.entries import validate_record


def is_json(path: Path) -> bool:
    return path.suffix in (".json", ".jsonl")


def read_result(path: Path) -> dict[str, Any]:
    """Read the only result in a file. Raise `BadInput` if it has no `test_context`."""
    place, result = read_only_record(path, "run-test takes a file with one, such as `infer -o FILE.yaml` writes")
    if validate_record(Result, result, place).test_context is None:
        raise BadInput(f"{path}: this result has no test_context; make it with `infer --dump testcontext`")
    return dict(result)


def refuse_verdict_on_masks(path: Path, result: dict[str, Any], verdict: dict[str, Any]) -> None:
    """Raise `BadInput` if the verdict has changed and masked secrets in the stored context may be the cause."""
    was_masked = (result.get("metadata") or {}).get(MASKED_KEY)
    earlier_verdict = (result.get("test_result") or {}).get("result")
    if was_masked and verdict["result"] != earlier_verdict:
        raise BadInput(
            f"{path}: secrets were masked in its test_context, which may be why the verdict differs; "
            "make the attempt again with `infer`"
        )


async def rerun_test(config: Config, dataset: Path, name: str, context: Any, *, debug: bool) -> dict[str, Any]:
    """Run the named test on a stored context. Raise `InfrastructureError` if the judge fails."""
    async with open_models(config, ()) as models:
        judge = ModelJudge(models["judge"], read_prompt("judge"), AttemptState(), 0)
        options = DatasetOptions(judge_type=config.judge_type, debug_test=debug)
        return await run_stored_test(Selection(dataset, None, name=name), context, judge, options)
