"""Give verl the reward. The agent loop has already graded the attempt, while its database still existed."""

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
    """Return the reward that the agent loop stored in `extra_info`.

    verl needs a number for a system error too. That 0 has no effect, because all tokens of such a rollout are masked.
    """
    if (outcome := (extra_info or {}).get(OUTCOME)) is None:
        raise BadInput(f"{data_source}: this rollout has no verdict, because the stategrade agent loop did not make it")
    return {
        "score": outcome["reward"] or 0.0,
        "acc": float(outcome["status"] == "passed"),
        "system_error": float(outcome["reward"] is None),
    }
