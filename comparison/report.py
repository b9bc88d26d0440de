"""Turns timings into the tables and the chart of the README and the manual."""

import os
import platform
import re
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean

from cpuinfo import get_cpu_info
from matplotlib.figure import Figure

from thalweg import _kernels

from .timing import Result

PACKAGES = (
    "numpy scipy scikit-learn celer skglm glum liblinear-official python-picard qndiag pyriemann"
)
BLOCK = re.compile(r"(?<=<!-- comparison -->\n).*(?=<!-- end of comparison -->)", re.DOTALL)


def fastest_peer(result: Result) -> tuple[str, float]:
    """Its name, and its time over thalweg's."""
    ours = result.seconds["thalweg"]
    peers = {name: s for name, s in result.seconds.items() if s and name != "thalweg"}
    if ours is None or not peers:
        raise RuntimeError(f"too few entrants were accurate in time: {result}")
    name = min(peers, key=peers.__getitem__)
    return name, peers[name] / ours


def row(result: Result) -> str:
    peer, ratio = fastest_peer(result)
    times = {name: _milliseconds(seconds) for name, seconds in result.seconds.items()}
    shape = " × ".join(f"{size:,}" for size in result.shape)
    ours, best = times.pop("thalweg"), times.pop(peer)
    others = "; ".join(f"{name} {time}" for name, time in times.items())
    cells = [f"`{result.problem}`", f"{result.data}, {shape}", ours, best, _times(ratio), peer]
    return f"| {' | '.join([*cells, others])} |"


def write(results: list[Result], root: Path) -> None:
    """Rewrite the marked blocks of README.md and docs/speed.md, and draw docs/speed.png."""
    mean = geometric_mean(fastest_peer(result)[1] for result in results)
    machine = (
        f"{os.cpu_count()} cores of an {get_cpu_info()['brand_raw']} ({_kernels.level}), "
        f"{platform.system()}"
    )
    headline = (
        f"The geometric mean of the {len(results)} speed-ups is {_times(mean)}, on {machine}."
    )
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    full = [
        "| problem | data | thalweg, ms | fastest peer, ms | speed-up | that peer | others, ms |",
        "| --- | --- | ---: | ---: | ---: | --- | --- |",
        *map(row, results),
        "",
        headline,
        f"Versions: {versions}.",
    ]
    short = ["| problem | speed-up on each workload | fastest peers |", "| --- | --- | --- |"]
    for problem, group in groupby(results, key=lambda result: result.problem):
        peers, ratios = zip(*map(fastest_peer, group), strict=True)
        names = dict.fromkeys(peer.partition(" (")[0] for peer in peers)
        short.append(f"| `{problem}` | {', '.join(map(_times, ratios))} | {', '.join(names)} |")

    for page, lines in (("docs/speed.md", full), ("README.md", [*short, "", headline])):
        text = (root / page).read_text("utf-8")
        (root / page).write_text(BLOCK.sub("\n".join(["", *lines, "", ""]), text), "utf-8")
    _chart(results).savefig(root / "docs/speed.png", dpi=110)


def _chart(results: list[Result]) -> Figure:
    peers, ratios = zip(*map(fastest_peer, results), strict=True)
    figure = Figure(figsize=(8, 0.8 + 0.23 * len(results)), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(
        [f"{result.problem}: {result.data}" for result in results],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios],
    )
    for bar, peer, ratio in zip(bars, peers, ratios, strict=True):
        place = (max(ratio, 1) * 1.05, bar.get_center()[1])
        ax.annotate(f"{_times(ratio)}  {peer}", place, va="center", fontsize=8)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_xscale("log")
    ax.set_xlim(min(*ratios, 1) / 1.5, max(ratios) * 6)
    ax.set_ylim(len(results) - 0.4, -0.6)
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.set_xlabel("time of the fastest peer / time of thalweg, to equal accuracy")
    ax.tick_params(axis="y", labelsize=8, length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return figure


def _milliseconds(seconds: float | None) -> str:
    return "missed" if seconds is None else f"{float(f'{1000 * seconds:.3g}'):,g}"


def _times(ratio: float) -> str:
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:#.2g}×"
