"""Compute GRPO's advantages over the graded rollouts only. Importing this registers the estimator with verl."""

from typing import Any

import numpy as np
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage, register_adv_est

ESTIMATOR = "stategrade_grpo"


def compute_graded_advantages(
    token_level_rewards: Any, response_mask: Any, index: Any, config: Any = None, **others: object
) -> tuple[Any, Any]:
    """Return GRPO advantages that ignore ungraded rollouts, and groups with only one graded rollout.

    verl's own `grpo` counts a masked rollout in its group's mean, and uses a lone rollout's reward as its advantage.
    """
    graded = response_mask.any(dim=-1).cpu().numpy()
    _, groups = np.unique(np.asarray(index, dtype=str), return_inverse=True)
    rows = np.flatnonzero(graded & (np.bincount(groups, weights=graded)[groups] > 1)).tolist()
    advantages = token_level_rewards.new_zeros(response_mask.shape)
    if rows:
        scaled = config is None or config.get("norm_adv_by_std_in_grpo", True)
        advantages[rows] = compute_grpo_outcome_advantage(
            token_level_rewards[rows], response_mask[rows], groups[rows], norm_adv_by_std_in_grpo=scaled
        )[0]
    return advantages, advantages


register_adv_est(ESTIMATOR)(compute_graded_advantages)
