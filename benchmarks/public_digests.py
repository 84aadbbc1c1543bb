"""Writes the one-way digests by which training recognises ThinkingBox's released tasks, or checks them.

python benchmarks/public_digests.py THINKINGBOX_DATA [--write]
"""

import argparse
import sys
from pathlib import Path

import stategrade
from stategrade.integrations.training import fingerprints
from stategrade.integrations.training.fingerprints import fingerprint_task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of thinkingbox-data")
    parser.add_argument("--write", action="store_true", help="replace the file, in place of checking it")
    given = parser.parse_args()
    releases = [stategrade.load(file) for file in sorted(given.checkout.glob("releases/*/testlist*.yaml"))]
    tasks = [(task.id, fingerprint_task(release, task)) for release in releases for task in release.tasks]
    if not tasks:
        sys.exit(f"{given.checkout} has no released test list")
    if given.write:
        digests = sorted({digest for task in tasks for digest in fingerprints.compute_public_digests(*task)})
        lines = (" ".join(digests[first : first + 9]) + "\n" for first in range(0, len(digests), 9))
        Path(fingerprints.__file__).with_name(fingerprints.DIGESTS_FILE).write_text("".join(lines), encoding="ascii")
    known = sum(fingerprints.is_public(substance) for _, substance in tasks)
    print(f"{known} of {len(tasks)} released tasks are recognised by their content")
    sys.exit(known < len(tasks))


if __name__ == "__main__":
    main()
