"""Test the one mechanism that starts our hooks in a user's Python."""

import subprocess
import sys
from pathlib import Path

from stategrade.core.file_hooks.suite_files import _CALLERS
from stategrade.core.processes.startup_hooks import make_hook_variables


def test_each_hook_starts_once_and_the_users_sitecustomize_runs_even_after_a_broken_hook(tmp_path):
    Path("sitecustomize.py").write_text("print('theirs')")
    Path("older.py").write_text("def start(): print('older')")
    Path("broken.py").write_text("def start(): raise ValueError('no luck')")
    Path("newer.py").write_text("def start(): print('newer')")
    env = {"PYTHONPATH": str(tmp_path)}
    for name in ("newer", "older", "broken", "newer"):
        env |= make_hook_variables(tmp_path / f"{name}.py", tmp_path / f"{name}.cjs", env)

    code = "import sys; print(any(entry.endswith('startup') for entry in sys.path))"
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True)

    assert done.stdout.split() == ["newer", "older", "theirs", "False"]
    assert "broken.py" in done.stderr
    assert "no luck" in done.stderr
    assert env["NODE_OPTIONS"].count("--require") == 3


def test_the_files_by_which_a_use_is_credited_to_tools_or_checks_exist():
    assert {part for file, part in _CALLERS.items() if Path(file).is_file()} == {"tools", "checks"}
