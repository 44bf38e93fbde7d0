#!/usr/bin/env python3
"""Time keys with patterns against random keys of the same type. Every join has the same output."""

from __future__ import annotations

import argparse
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from engines import keyweld
from run import seconds
from workloads import M, Workload, lookup, sparse, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    rng, rows = np.random.default_rng(1), int(M * args.scale)
    ids, picks = rng.permutation(rows), rng.integers(0, rows, 8 * rows)

    def joining(*keys: object, picks: np.ndarray = picks) -> Callable[[], Workload]:
        return lambda: lookup(rng, {f"k{at}": key for at, key in enumerate(keys)}, rows, picks)

    def padded(width: int) -> pa.Array:
        return pc.utf8_lpad(pa.array(ids).cast(pa.string()), width, "/")

    random = sparse(rng, rows)
    families = {
        "int64": {
            "random": joining(random),
            "high bits only": joining(ids << (63 - rows.bit_length())),
            "a large stride": joining(ids * 0x1_0000_0001),
            "mirrored halves": joining(ids << 32 | ids),
            "multiples of 1000": joining(ids * 1000),
            "sorted": joining(np.sort(random), picks=np.sort(picks)),
            "one constant probe key": joining(random, picks=np.zeros_like(picks)),
            "one constant build key": lambda: constant_build(joining(random)()),
        },
        "float64": {"random": joining(rng.random(rows)), "whole numbers": joining(ids.astype(float))},
        "two int64": {
            "random": joining(random, sparse(rng, rows)),
            "equal columns": joining(random, random),
            "opposite columns": joining(random, -random),
            "a constant column": joining(np.full(rows, 7), random),
            "high bits only": joining(ids % 1024 << 53, ids // 1024 << 49),
        },
        **{
            f"text of {width}": {"random": joining(text(rng, rows, width)), "a long prefix": joining(padded(width))}
            for width in (15, 48, 100, 200)
        },
    }
    for family, patterns in families.items():
        times = {}
        for pattern, make in patterns.items():
            with keyweld(make()) as ways:
                times[pattern] = seconds(ways["stream"], args.runs)
            print(f"{family:12}{pattern:24}{1000 * times[pattern]:9.1f} ms{times[pattern] / times['random']:7.2f}x", flush=True)


def constant_build(work: Workload) -> Workload:
    """Every build row has one key, and as many probe rows have it as keep the output's size."""
    key, matching = work.right["k0"][0].as_py(), len(work.left) // len(work.right)
    left = np.where(np.arange(len(work.left)) % len(work.right) == 0, key, work.left["k0"].to_numpy() ^ 1)
    assert np.count_nonzero(left == key) == matching
    right = np.full(len(work.right), key)
    return Workload(work.left.set_column(0, "k0", [left]), work.right.set_column(0, "k0", [right]), work.on)


if __name__ == "__main__":
    main()
