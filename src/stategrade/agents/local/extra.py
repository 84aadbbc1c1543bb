"""Check that the `train` extra is installed, and configure its libraries before they are imported."""

import os
from importlib.util import find_spec

from stategrade.core.errors import BadInput

_MODULES = ("torch", "transformers", "trl", "peft")
_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",  # TRL reports each trainer that is made
    "TRL_EXPERIMENTAL_SILENCE": "1",
    "TOKENIZERS_PARALLELISM": "false",  # a sandbox may fork
}


def require_train_extra(needed_by: str) -> None:
    if missing := [name for name in _MODULES if find_spec(name) is None]:
        raise BadInput(
            f"{needed_by} needs the `train` extra, and {missing[0]} is not installed. "
            "In a clone of stategrade, run: pip install '.[train]'"
        )
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
