"""verl needs an environment of its own, which .ci/install-verl makes. Ray is imported there, and never started."""

import os
import subprocess
from pathlib import Path

import pytest

from support.suites import ROOT

pytestmark = pytest.mark.service


def test_the_agent_loop_with_the_real_verl(tmp_path):
    if not (folder := os.environ.get("STATEGRADE_TEST_VERL")):
        pytest.skip("STATEGRADE_TEST_VERL is not set")
    quiet = {
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "OMP_NUM_THREADS": "1",
    }
    cases = Path(__file__).with_name("verl_cases.py")
    command = [f"{folder}/bin/python", "-m", "pytest", "-q", "--tb=short", "--noconftest", "-pno:cacheprovider", cases]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | quiet, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout[-12_000:] + result.stderr[-2000:]
