"""How much held-out pass@1 GRPO adds to SmolLM2-135M on the world `kiosk`, on one CPU core.

    python benchmarks/train_kiosk.py FOLDER [--seeds 5 6 7] [--scalings mean spread]

Each seed starts with a warm start that teaches only the format: it imitates the solutions of a copy of the world in
which each condition is refunded as often as it is rejected. From that model, GRPO runs on the real world once for each
scaling, with the same budget. So "before" and "after" differ by GRPO alone.
Running it again with the same folder resumes.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import stategrade
from stategrade.api import WORLDS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WARM_TASKS, TRAINING_TASKS, K = 96, 240, 8
SAMPLING = "--set agent.max_tokens=12 --set agent.max_turns=2"  # the lookup and the write; a goodbye is not graded
WARM_START = "--steps 0 --warm-start solutions -k 1 --set train.warm_learning_rate=1e-4"
GROUPS = "--set train.tasks_per_step=4 --set train.group_size=32 -j 128"  # few large groups share more of their tokens
GRPO = f"--learning-rate 1e-5 -k {K} {GROUPS}"

# The conditions come round every four tasks, so in eight each meets both decisions.
BY_TURNS = """

by_policy = claim.generate


@workflow(tasks=4)
def claim(draw):
    task, (refund, reject) = by_policy(draw), (("refund", "refunded"), ("reject", "rejected"))
    decision, outcome = draw.in_turn([refund, reject, reject, refund, reject, refund, refund, reject])
    task["solution"][1] = {decision: task["solution"][0]["find"]}
    task["expect"][0]["values"] = {"claim": outcome}
    return task
"""
# One thread; and glibc keeps the memory that a step frees, which spares a third of the time.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
}


def format_only_suite(folder: Path) -> str:
    copy = shutil.copytree(WORLDS / "kiosk", folder / "format-only", dirs_exist_ok=True)
    with (copy / "workflows.py").open("a", encoding="utf-8") as workflows:
        workflows.write(BY_TURNS)
    tasks = stategrade.load(name := f"{copy}:train={WARM_TASKS}").tasks
    pairs = Counter((task.tags[-1], task.solution[1].tool) for task in tasks)
    assert list(pairs.values()) == [WARM_TASKS // 8] * 8, "the warm start would give the policy away"
    assert not {task.content for task in tasks} & {task.content for task in stategrade.load("kiosk").tasks}
    return name


def train(suite: str, model: object, out: Path, seed: int, recipe: str) -> bool:
    """Train, and return whether the model was saved. Exit code 1 means that it collapsed."""
    command = [sys.executable, "-m", "stategrade", "train", suite, "--model", str(model), "--out", str(out)]
    command += ["--seed", str(seed), *recipe.split(), *SAMPLING.split()]
    result = subprocess.run(command, env=os.environ | ENVIRONMENT, stdout=sys.stderr, check=False)
    if result.returncode != 1:
        result.check_returncode()
    return result.returncode == 0


def cpu_minutes() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) / 60


def row(seed: int, scaling: str, folder: Path, minutes: float) -> str:
    command = [sys.executable, "-m", "stategrade", "compare", folder / "before.run", folder / "after.run", "--json"]
    comparison = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    before, after = comparison["runs"].values()
    gain = comparison["pairs"][0]["measures"]["pass@1"]
    low, high = (100 * end for end in gain["interval"])
    measures = (("pass_at", "1"), ("pass_at", str(K)), ("pass_all", str(K)))
    first, *others = (f"{before[curve][k]:.1%} to {after[curve][k]:.1%}" for curve, k in measures)
    gained = f"{100 * gain['difference']:+.1f} ({low:+.1f} to {high:+.1f})"
    cells = [seed, scaling, first, gained, *others, f"{minutes:.0f}"]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 6, 7])
    parser.add_argument("--scalings", nargs="+", default=["mean", "spread"])
    arguments = parser.parse_args()
    format_only = format_only_suite(folder := arguments.folder.resolve())
    print(f"| Seed | Scaled by | pass@1 | Points gained (95% interval) | pass@{K} | pass^{K} | CPU minutes |")
    print("| --- " * 7 + "|", flush=True)
    for seed in arguments.seeds:
        warm = folder / f"warm-{seed}"
        train(format_only, MODEL, warm, seed, WARM_START)
        for scaling in arguments.scalings:
            started, tuned = cpu_minutes(), folder / f"{scaling}-{seed}"
            is_saved = train(
                f"kiosk:train={TRAINING_TASKS}", warm / "model", tuned, seed, f"{GRPO} --set train.scale_by={scaling}"
            )
            minutes = cpu_minutes() - started
            collapsed = f"| {seed} | {scaling} | collapsed | | | | {minutes:.0f} |"
            print(row(seed, scaling, tuned, minutes) if is_saved else collapsed, flush=True)


if __name__ == "__main__":
    main()
