"""Compare the speed of two commits with asv, and exit with 1 if the second is slower."""

import re
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

# Halfway to the 20% that must be caught. asv also asks its rank test to find a difference.
FACTOR = 1.1
# Noise slows a case now and then. A real slowdown shows every time that it is measured.
TRIALS = 3
SLOWER = re.compile(r"^\| [+!] .* gate\.Time\.time_call\('(\w+)'\)", re.MULTILINE)


def slower_cases(base: str, head: str, among: str) -> list[str]:
    command = [sys.executable, "-m", "asv", "continuous", base, head, f"--factor={FACTOR}"]
    command += ["--interleave-rounds", "--record-samples", f"--bench=gate.Time.*'({among})'"]
    done = subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True)
    cases = SLOWER.findall(done.stdout)
    if done.returncode and not cases:
        sys.exit(f"{done.stdout}\nasv could not compare the commits.")
    print(*re.findall(r"^\|.*", done.stdout, re.MULTILINE), sep="\n", flush=True)
    return cases


parser = ArgumentParser(description=__doc__)
parser.add_argument("base")
parser.add_argument("head")
commits = parser.parse_args()

suspects = [r"\w+"]
for _ in range(TRIALS):
    suspects = slower_cases(commits.base, commits.head, "|".join(suspects))
    if not suspects:
        print("No slowdown.")
        sys.exit()
sys.exit(f"Slower in each of {TRIALS} trials: {', '.join(suspects)}")
