#!/usr/bin/env python3
"""Time TPC-H in keyweld-sql against --stock, and check that the answers are the same.

A join's time is its `build_time` plus its `join_time`, over all partitions. `elapsed_compute` would flatter
Keyweld, since the stock join adds its `build_time` to that twice. The stock `build_time` still includes a build
input that runs in the join's own task, such as the aggregate in query 18. Every figure is the best of the rounds.
"""

from __future__ import annotations

import argparse
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UNITS = {"ns": 1e-6, "µs": 1e-3, "ms": 1.0, "s": 1e3}
JOIN_TIME = re.compile(r"(?:build|join)_time=([\d.]+)(ns|µs|ms|s)")


def run(command: list[str], script: str) -> tuple[str, float]:
    """The output, and the last statement's milliseconds."""
    done = subprocess.run([*command, "--timing"], input=script, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout, float(done.stderr.split()[-1]) * 1e3


def measure(command: list[str], setup: str, query: str) -> tuple[float, float]:
    """Milliseconds in joins, and in the whole query."""
    plan, whole = run(command, f"{setup} explain analyze {query}")
    if "--stock" not in command and "HashJoinExec" in plan:
        raise SystemExit(f"a join was left to DataFusion:\n{plan}")
    joins = "".join(re.findall(r"(?:Hash|Keyweld)JoinExec: .*", plan))
    return sum(float(time) * UNITS[unit] for time, unit in JOIN_TIME.findall(joins)), whole


def show(name: object, times: list[float]) -> None:
    print(f"| {name} | " + " | ".join(f"{time:.1f}" for time in times) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the output folder of `tpchgen-cli parquet`")
    parser.add_argument("--binary", default=str(ROOT / "target/release/keyweld-sql"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--setup", default="", help="statements to run first, such as SET")
    arguments = parser.parse_args()
    setup = arguments.setup
    for file in arguments.data.glob("*.parquet"):
        location = str(file).replace("'", "''")
        setup += f"create external table {file.stem} stored as parquet location '{location}';"
    engines = [[arguments.binary, "--stock"], [arguments.binary]]

    print("| Query | Joins, stock (ms) | Joins, Keyweld | Whole, stock | Whole, Keyweld |\n|---|--:|--:|--:|--:|")
    rows = []
    for number, query in enumerate((ROOT / "ballista/tests/tpch.sql").read_text().split("\n\n"), 1):
        stock, ours = (sorted(run(engine, setup + query)[0].splitlines()) for engine in engines)
        if stock != ours:
            raise SystemExit(f"the answers to query {number} differ")
        rounds = [[measure(engine, setup, query) for engine in engines] for _ in range(arguments.rounds)]
        rows.append([min(times[engine][part] for times in rounds) for part in (0, 1) for engine in (0, 1)])
        show(number, rows[-1])
    show("Total", [sum(column) for column in zip(*rows, strict=True)])


if __name__ == "__main__":
    main()
