"""The reward function. It reads the verdict that the agent loop reached while the database was still there."""

from collections.abc import Mapping
from typing import Any

from stategrade.core.errors import BadInput

OUTCOME = "stategrade"  # the key in the loop's `extra_fields`, which verl adds to `extra_info`


def compute_score(
    data_source: str = "",
    solution_str: str = "",
    ground_truth: object = None,
    extra_info: Mapping[str, Any] | None = None,
    **others: object,
) -> dict[str, float]:
    """verl needs a number for a system error too. That 0 is never used: the rollout has no token with a loss."""
    if (outcome := (extra_info or {}).get(OUTCOME)) is None:
        raise BadInput(f"{data_source}: this rollout has no verdict, because the stategrade agent loop did not make it")
    return {
        "score": outcome["reward"] or 0.0,
        "acc": float(outcome["status"] == "passed"),
        "system_error": float(outcome["reward"] is None),
    }
