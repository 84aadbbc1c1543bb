"""Define the hyperparameters of training. The defaults are ThinkingBox Training's, except for `scale_by`."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.integrations.training.rollouts import RewardKind

_PREFIX = "train."  # the prefix of the recipe's keys in --set
_FLAGS = ("steps", "learning_rate", "lora", "reward", "seed")


class TrainingRecipe(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    steps: int = Field(50, ge=0)
    learning_rate: float = Field(1e-6, gt=0)
    lora: int | None = Field(None, ge=1)  # the adapter's rank; None tunes every weight
    reward: RewardKind = "verdict"
    seed: int = Field(0, ge=0, lt=2**32)

    tasks_per_step: int = Field(18, ge=1)
    group_size: int = Field(8, ge=2)
    scale_by: Literal["spread", "mean"] = "mean"  # the statistic of a group's rewards that scales its advantages
    drop_uniform: bool = False
    warm_epochs: int = Field(1, ge=1)
    warm_learning_rate: float = Field(1e-5, gt=0)
    save_every: int = Field(10, ge=1)


_SETTINGS = [key for key in TrainingRecipe.model_fields if key not in _FLAGS]


def build_recipe(flags: Mapping[str, object], settings: Mapping[str, str]) -> tuple[TrainingRecipe, dict[str, str]]:
    """Build the recipe from flags and --set settings. Also return the settings that are not the recipe's."""
    own = {name.removeprefix(_PREFIX): value for name, value in settings.items() if name.startswith(_PREFIX)}
    for key in own.keys() - set(_SETTINGS):
        cause = f"it has a flag, {option_name(key)}" if key in _FLAGS else describe_unknown("key", key, _SETTINGS)
        raise BadInput(f"the setting {_PREFIX}{key}: {cause}")
    defaults = {"learning_rate": 1e-5, "warm_learning_rate": 1e-4} if flags.get("lora") else {}
    try:
        recipe = TrainingRecipe.model_validate(defaults | {k: v for k, v in flags.items() if v is not None} | own)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"{option_name(str(problem['loc'][0]))}: {problem['msg']}") from None
    return recipe, {name: value for name, value in settings.items() if not name.startswith(_PREFIX)}


def option_name(key: str) -> str:
    """Return how the user writes a recipe key: as a flag or as a setting."""
    return f"{_PREFIX}{key}" if key in _SETTINGS else f"--{key.replace('_', '-')}"
