"""Salt's own mine, timed inside the master's code."""

import json
from pathlib import Path

from bench.cases import Case
from bench.measure import progress
from harness import ROOT, TOOLS, run

VARIANTS = {
    "3006": ("salt3006", "localfs"),
    "3008": ("salt3008", "localfs"),
    "3008 mmap": ("salt3008", "mmap_cache"),
}
RUNS = 3


def fastest(fleet: Path, answers: dict[Case, list[str]]) -> dict[Case, tuple[float, str]]:
    """For each case, the milliseconds and the name of the fastest variant. All have to give `answers`."""
    questions = "".join(
        json.dumps({"tgt": c.target, "tgt_type": c.tgt_type, "fun": c.function}) + "\n" for c in answers
    )
    times: dict[Case, list[tuple[float, str]]] = {case: [] for case in answers}
    for name, (folder, cache) in VARIANTS.items():
        progress(f"asking Salt {name}")
        oracle = [TOOLS / folder / "bin/python", ROOT / "tests/tools/salt_oracle.py", fleet]
        done = run(*oracle, "--cache", cache, "--runs", RUNS, input=questions, timeout=3600, check=True)
        for case, reply in zip(answers, map(json.loads, done.stdout.splitlines()), strict=True):
            if reply["hosts"] != answers[case]:
                raise RuntimeError(f"Salt {name} disagrees on {case.label}")
            times[case].append((reply["seconds"] * 1000, name))
    return {case: min(found) for case, found in times.items()}
