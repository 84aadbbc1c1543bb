"""How a model is tuned. The defaults are the recipe that ThinkingBox Training published."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stategrade.core.errors import BadInput, unknown
from stategrade.integrations.training.rollouts import RewardKind

OF_TRAINING = "train."  # how its settings begin
_FLAGS = ("steps", "learning_rate", "lora", "reward", "seed")


class TrainingRecipe(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    steps: int = Field(50, ge=0)
    learning_rate: float = Field(1e-6, gt=0)
    lora: int | None = Field(None, ge=1)  # its rank
    reward: RewardKind = "verdict"
    seed: int = Field(0, ge=0, lt=2**32)

    tasks_per_step: int = Field(18, ge=1)
    group_size: int = Field(8, ge=2)
    scale_by: Literal["spread", "mean"] = "spread"  # of its group's rewards, to make a rollout's advantage
    drop_uniform: bool = False
    warm_epochs: int = Field(1, ge=1)
    warm_learning_rate: float = Field(1e-5, gt=0)
    save_every: int = Field(10, ge=1)


_SETTINGS = [key for key in TrainingRecipe.model_fields if key not in _FLAGS]


def recipe_from(flags: Mapping[str, object], settings: Mapping[str, str]) -> tuple[TrainingRecipe, dict[str, str]]:
    """Also returns the settings that are not the recipe's."""
    own = {name.removeprefix(OF_TRAINING): value for name, value in settings.items() if name.startswith(OF_TRAINING)}
    for key in own.keys() - set(_SETTINGS):
        cause = f"it has a flag, {typed_as(key)}" if key in _FLAGS else unknown("key", key, _SETTINGS)
        raise BadInput(f"the setting {OF_TRAINING}{key}: {cause}")
    defaults = {"learning_rate": 1e-5, "warm_learning_rate": 1e-4} if flags.get("lora") else {}
    try:
        recipe = TrainingRecipe.model_validate(defaults | {k: v for k, v in flags.items() if v is not None} | own)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"{typed_as(str(problem['loc'][0]))}: {problem['msg']}") from None
    return recipe, {name: value for name, value in settings.items() if not name.startswith(OF_TRAINING)}


def typed_as(key: str) -> str:
    return f"{OF_TRAINING}{key}" if key in _SETTINGS else f"--{key.replace('_', '-')}"
