"""Manage the output folder of a training, and decide whether a command may resume it."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import OutputKind, read_head, write_output
from stategrade.core.io.temporary import is_temporary_name, lock_for_writing
from stategrade.core.io.text import parse_json, read_text

_PLAN = "training.json"
_PLAN_KIND = OutputKind("the plan of a training", lambda file: read_head(file).startswith(b'{\n  "identity": {'))


class TrainingFolder:
    """This class knows the paths inside the output folder."""

    def __init__(self, path: Path) -> None:
        self.path, self.report = path, path / "report.html"
        self.model, self.warm_start, self.checkpoints = path / "model", path / "warm-start", path / "checkpoints"

    @property
    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.glob("checkpoint-*"))

    def run_file(self, stage: str) -> Path:
        """Return the path of a stage's evaluation run."""
        return self.path / f"{stage}.run"

    @contextmanager
    def locked(self, identity: Mapping[str, str], record: Mapping[str, object]) -> Iterator[None]:
        """Lock the folder, and write the plan of the training.

        Once the folder holds weights, `identity` must equal the stored one. Otherwise raise `BadInput`.
        """
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                names = {name for name in os.listdir(self.path) if not is_temporary_name(name)}
                if names and _PLAN not in names:
                    raise BadInput(f"{self.path} holds other files; --out takes a new folder, or one to resume")
                stack.enter_context(lock_for_writing(self.path / _PLAN))
                if self.model.exists() or self.warm_start.exists() or self.has_checkpoints:
                    self._refuse_differences(identity)
                plan = json.dumps({"identity": identity, **record}, indent=2)
                if _PLAN not in names or read_text(self.path / _PLAN) != plan:
                    write_output(self.path / _PLAN, _PLAN_KIND, plan)
            except BlockingIOError:
                raise BadInput(f"{self.path}: another training is using it") from None
            except OSError as error:
                raise BadInput(f"{self.path}: cannot be written: {error.strerror}") from None
            yield

    def _refuse_differences(self, now: Mapping[str, str]) -> None:
        try:
            earlier = dict(parse_json(read_text(self.path / _PLAN))["identity"])
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{self.path / _PLAN}: this is not the plan of a training; choose another --out") from None
        differences = "".join(
            f"\n  - {name} was {earlier.get(name, 'not set')}, and is now {now.get(name, 'not set')}"
            for name in earlier | dict(now)
            if earlier.get(name) != now.get(name)
        )
        if differences:
            raise BadInput(
                f"{self.path} holds another training, so it cannot be resumed; choose another --out, or give the "
                f"earlier values.{differences}"
            )
