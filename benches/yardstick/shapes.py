#!/usr/bin/env python3
"""Time other shapes than those of `run.py`, under the same rules and with the same arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from run import main
from workloads import M, Rng, Workload, dense, repeated, sparse, table, text, uniform, values


def ragged(rng: Rng, rows: int, longest: int) -> pa.Array:
    """Distinct texts whose lengths vary from 8 to `longest`."""
    offsets = np.concatenate([[0], np.cumsum(rng.integers(8, longest + 1, rows))]).astype(np.int32)
    letters = rng.integers(97, 123, offsets[-1], dtype=np.uint8)
    return pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(letters))


def with_keys(work: Workload, change: Callable[[pa.Array], pa.Array]) -> Workload:
    def changed(side: pa.Table) -> pa.Table:
        return table({name: side[name] for name in side.column_names} | {"k": change(side["k"].combine_chunks())})

    return replace(work, left=changed(work.left), right=changed(work.right))


def with_columns(side: pa.Table, columns: dict[str, object]) -> pa.Table:
    return table({name: side[name] for name in side.column_names} | columns)


def small_left(rng: Rng, small: int, large: int) -> Workload:
    work = uniform(rng, sparse, small, large, hit=0.5)
    return Workload(work.right.rename_columns(["k", "l_v"]), work.left.rename_columns(["k", "r_v"]), how="left")


def small_batches(work: Workload, rows: int) -> Workload:
    left, right = (pa.Table.from_batches(side.to_batches(rows)) for side in (work.left, work.right))
    return replace(work, left=left, right=right)


def wide_probe(rng: Rng, build: int, probe: int) -> Workload:
    work = uniform(rng, sparse, build, probe, hit=0.5)
    columns = {f"l_n{i}": values(rng, probe) for i in range(5)} | {"l_s": ragged(rng, probe, 30)}
    return replace(work, left=with_columns(work.left, columns))


def full_width(rng: Rng, build: int, probe: int) -> Workload:
    """Payloads that need all of their bytes."""
    work = uniform(rng, sparse, build, probe)
    columns = {f"r_n{i}": rng.integers(-(1 << 36), 1 << 36, build) for i in range(3)}
    return replace(work, right=with_columns(work.right, columns))


def suite(scale: float) -> dict[str, Callable[[Rng], Workload]]:
    def n(millions: float) -> int:
        return max(1, int(millions * M * scale))

    def nullable(rng: Rng) -> Workload:
        work = uniform(rng, sparse, n(2), n(16), how="left")
        return with_keys(work, lambda keys: pc.if_else(pa.array(rng.random(len(keys)) < 0.2), None, keys))

    def dense_duplicates(rng: Rng) -> Workload:
        work = repeated(rng, n(1), rng.integers(0, n(1), n(3)), n(8))
        distinct = pc.unique(pa.chunked_array(work.left["k"].chunks + work.right["k"].chunks))
        return with_keys(work, lambda keys: pc.index_in(keys, distinct))

    return {
        "small-left": lambda r: small_left(r, n(0.5), n(16)),
        "small-batches": lambda r: small_batches(uniform(r, sparse, n(1), n(16)), 2048),
        "null-keys": nullable,
        "high-bit-keys": lambda r: uniform(r, lambda r, rows: dense(r, rows).astype(np.int64) << 38, n(2), n(16)),
        "sorted-keys": lambda r: with_keys(uniform(r, sparse, n(4), n(16)), lambda keys: keys.sort()),
        "float-keys": lambda r: uniform(r, lambda r, rows: r.random(rows), n(2), n(16)),
        "dense-duplicates": dense_duplicates,
        "ragged-strings": lambda r: uniform(r, lambda r, rows: ragged(r, rows, 120), n(1), n(8)),
        "view-strings": lambda r: with_keys(
            uniform(r, lambda r, rows: ragged(r, rows, 24), n(1), n(8)), lambda keys: keys.cast(pa.string_view())
        ),
        "dictionary-keys": lambda r: with_keys(
            uniform(r, lambda r, rows: text(r, rows, 12), n(0.01), n(16)), lambda keys: keys.dictionary_encode()
        ),
        "wide-probe": lambda r: wide_probe(r, n(1), n(8)),
        "full-width": lambda r: full_width(r, n(4), n(16)),
    }


if __name__ == "__main__":
    main(suite)
