"""Time thalweg beside its peers. A run of all problems rewrites the README's table and chart."""

from argparse import ArgumentParser
from pathlib import Path

from . import report, timing
from .workloads import WORKLOADS

parser = ArgumentParser("python -m comparison", description=__doc__)
parser.add_argument("--only", nargs="+", choices=WORKLOADS, help="time these and write nothing")
parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="such as quantreg")
parser.add_argument("--patience", type=float, default=40, help="seconds per peer and workload")
options = parser.parse_args()

results = []
for problem in options.only or WORKLOADS:
    for result in timing.run(problem, options.patience, options.without):
        print(report.row(result), flush=True)
        results.append(result)
if not options.only:
    report.write(results, Path(__file__).parents[1])
