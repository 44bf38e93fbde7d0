#!/usr/bin/env python3
"""Draw the times that `run.py --json` wrote as an SVG chart of Keyweld's lead on each workload."""

from __future__ import annotations

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from run import peers

NAMES = {"duckdb": "DuckDB", "polars": "Polars", "datafusion": "DataFusion", "clickhouse": "ClickHouse", "hyper": "Hyper"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path)
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    leads = []
    for workload, times in json.loads(args.times.read_text()).items():
        fastest = min(peers(times), key=times.__getitem__)
        leads.append((times[fastest] / times["keyweld"], workload, NAMES[fastest]))
    ratios, workloads, fastest_peers = zip(*sorted(leads))
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "keyweld", "font.size": 9}
    figure, axes = plt.subplots(figsize=(7, 4.6), layout="constrained")
    bars = axes.barh(workloads, ratios, color="#2b6cb0")
    axes.bar_label(bars, [f"{ratio:.1f}x {peer}" for ratio, peer in zip(ratios, fastest_peers)], padding=3)
    axes.axvline(1, color="white", linewidth=1)
    axes.margins(x=0.28, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"Keyweld's speed over the fastest peer's: geometric mean {statistics.geometric_mean(ratios):.1f}x")
    figure.savefig(args.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
