#!/usr/bin/env python3
"""Time Keyweld alone around its memory limit, and far beyond it. Inputs are made as they are read."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator

import keyweld
import numpy as np
import pyarrow as pa
from workloads import BATCH_ROWS, M

from spill import MIB, resident


def stream(rows: int, columns: list[str], step: int) -> pa.RecordBatchReader:
    """Each of `rows` sparse keys once, in an order that `step`, a prime, decides."""

    def batches() -> Iterator[pa.RecordBatch]:
        for first in range(0, rows, BATCH_ROWS):
            ids = np.arange(first, min(first + BATCH_ROWS, rows))
            keys = (ids * step % rows if step > 1 else ids) * 0x2545F4914F6CDD1D
            yield pa.record_batch([keys] * (1 + len(columns)), schema)

    schema = pa.schema([(name, pa.int64()) for name in ["k", *columns]])
    return pa.RecordBatchReader.from_batches(schema, batches())


def join(rows: int, limit: int | None, ordered: bool = False) -> dict:
    start = time.perf_counter()
    left, right = stream(rows, ["l_v"], 1_000_003), stream(rows, ["r_a", "r_b", "r_c"], 1)
    joined = keyweld.join(left, right, on="k", build="right", memory_limit=limit, ordered=ordered)
    if sum(batch.num_rows for batch in pa.RecordBatchReader.from_stream(joined)) != rows:
        raise SystemExit("wrong number of rows")
    return joined.stats | {"seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=int, default=[32, 320], help="rows a side, under 256 MiB")
    before = resident("VmRSS")
    for millions in parser.parse_args().millions:
        stats = join(millions * M, 256 * MIB)
        peak = (resident("VmHWM") - before) // MIB
        print(f"{millions:5}M rows {stats['seconds']:7.2f} s {peak:5} MiB resident, {stats['spill_rounds']} rounds", flush=True)
    needed = join(4 * M, None)["needed_memory_bytes"]
    for share in (1.02, 0.95):
        best = min((join(4 * M, int(needed * share)) for _ in range(5)), key=lambda stats: stats["seconds"])
        print(f"limit at {share:.0%} of the need {best['seconds']:7.3f} s, {best['spilled_bytes'] // MIB} MiB spilled")
    for millions, limit in ((16, 256), (8, 16)):
        plain, ordered = (join(millions * M, limit * MIB, ordered)["seconds"] for ordered in (False, True))
        print(f"{millions:5}M rows under {limit} MiB {plain:7.2f} s, {ordered:.2f} s in order")


if __name__ == "__main__":
    main()
