#!/usr/bin/env python3
"""Time large workloads on 1, 2 and 64 threads and through each interface, and compare their memory with DuckDB's."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keyweld
import numpy as np
import pyarrow as pa
from engines import ENGINES, options
from run import seconds
from workloads import Workload, suite

from spill import MIB, resident, stream

LARGE = ["dense-large", "sparse-large", "many-to-many", "composite", "wide-payload", "tpch-orders"]
PHASES_OF_THE_READER = ["build_seconds", "input_wait_seconds", "output_wait_seconds", "drain_seconds"]


def run(work: Workload, **more: object) -> dict:
    start = time.perf_counter()
    joined = keyweld.join(work.left, work.right, **options(work) | more)
    for _ in pa.RecordBatchReader.from_stream(joined):
        pass
    return {"seconds": time.perf_counter() - start} | joined.stats


def threads(work: Workload, runs: int) -> str:
    rounds = [[run(work, threads=count) for count in (1, 2, 64)] for _ in range(runs)]
    one, two, many = (min(results, key=lambda stats: stats["seconds"]) for results in zip(*rounds))
    serial = sum(one[phase] for phase in PHASES_OF_THE_READER) / one["seconds"]
    return (
        f"2 threads {one['seconds'] / two['seconds']:.2f}x, serial {serial:.1%}; 64 take "
        f"{many['seconds'] / two['seconds']:.2f}x the time and {many['peak_memory_bytes'] / two['peak_memory_bytes']:.2f}x the memory"
    )


def save(work: Workload, folder: Path) -> None:
    for name, side in (("left", work.left), ("right", work.right)):
        with pa.ipc.new_stream(folder / name, side.schema) as writer:
            writer.write_table(side)


def interfaces(work: Workload, folder: Path) -> str:
    # With the Python package, so that the dependencies built for that serve here too.
    bench = ["cargo", "bench", "--quiet", "-p", "keyweld", "-p", "keyweld-python", "--bench", "interfaces", "--"]
    # A C stream does not tell its size.
    given = options(work) | {"build": "right"}
    rust, c = map(float, subprocess.check_output([*bench, folder / "left", folder / "right", json.dumps(given)]).split())
    python = min(run(work, build="right")["seconds"] for _ in range(9))
    return f"C {c / rust:.2f}x and Python {python / rust:.2f}x Rust's time"


def memory(work: Workload, folder: Path) -> str:
    ours, theirs = (
        int(subprocess.check_output([sys.executable, __file__, "child", engine, folder, *work.on]))
        for engine in ("keyweld", "duckdb")
    )
    return f"{ours // MIB} MiB, {ours / theirs:.2f}x DuckDB's"


def child(engine: str, folder: str, *on: str) -> None:
    """Prints by how much one join raises the resident size, once its inputs are loaded."""
    left, right = (stream(Path(folder) / name).read_all() for name in ("left", "right"))
    with ENGINES[engine](Workload(left, right, on)) as ways:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = resident("VmRSS")
        seconds(ways.get("sum", ways["stream"]), 1)
        print(resident("VmHWM") - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=LARGE, help="inner joins without a condition")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    for name in args.workloads:
        work = suite(1.0)[name](np.random.default_rng(1))
        with tempfile.TemporaryDirectory() as folder:
            save(work, Path(folder))
            results = [threads(work, args.runs), interfaces(work, Path(folder)), memory(work, Path(folder))]
        print(f"{name:14}", "; ".join(results), flush=True)


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["child"] else main()
