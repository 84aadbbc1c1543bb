"""These tests need the `train` extra, which .ci/run installs into an environment of its own."""

import os
from importlib.util import find_spec

if find_spec("trl") is None:
    collect_ignore_glob = ["test_*.py"]
else:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
    os.environ["OMP_NUM_THREADS"] = "1"  # the models are too small for more
