"""Compare the speed of two commits with asv, and exit with 1 if the second is slower."""

import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from asv.results import iter_results

HERE, BENCHMARK = Path(__file__).parent, "gate.Time.time_call"
# Halfway to the 20% that must be caught.
FACTOR = 1.1
# A case that looks this much slower is measured again, up to so many times, and its samples pooled.
SUSPECT, TRIALS = 1.04, 4
# Noise only adds time, and lasts for whole rounds. So the quickest share of the samples decides.
QUANTILE = 0.05


def measure(base: str, head: str, cases: list[str] | None) -> None:
    """All cases afresh, or more samples of these."""
    command = [sys.executable, "-m", "asv", "continuous", base, head, "--interleave-rounds"]
    command += ["--append-samples" if cases else "--record-samples"]
    command += [f"--bench={BENCHMARK}.*({'|'.join(cases or ['.'])})"]
    done = subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, text=True)
    if "BENCHMARKS" not in done.stdout or done.returncode > 1:  # 1 is asv's own verdict
        sys.exit(f"{done.stdout}\nasv could not compare the commits.")


def seconds(commit: str) -> dict[str, float]:
    """For each case, from the latest run of this commit."""
    command = ["git", "rev-parse", f"{commit}^{{commit}}"]
    name = subprocess.check_output(command, cwd=HERE, text=True).strip()
    runs = (run for run in iter_results(str(HERE / ".asv/results")) if run.commit_hash == name)
    run = max(runs, key=lambda run: run.started_at.get(BENCHMARK, 0))
    params = run.get_result_params(BENCHMARK)
    samples = run.get_result_samples(BENCHMARK, params)
    return {case: np.quantile(own, QUANTILE) for case, own in zip(*params, samples, strict=True)}


parser = ArgumentParser(description=__doc__)
parser.add_argument("base")
parser.add_argument("head")
commits = parser.parse_args()

suspects = None
for _ in range(TRIALS):
    measure(commits.base, commits.head, suspects)
    before, after = seconds(commits.base), seconds(commits.head)
    if not (suspects := [case for case in after if after[case] > SUSPECT * before[case]]):
        break
for case in after:
    print(f"{case:24}{1e3 * before[case]:9.3f} ms {after[case] / before[case]:6.2f}x")
slower = [case for case in suspects if after[case] > FACTOR * before[case]]
if slower:
    sys.exit(f"Slower: {', '.join(slower)}")
print("No slowdown.")
