#!/usr/bin/env python3
"""Time the features that `run.py` leaves out, beside DuckDB and Polars. Peers only add their rows up."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import duckdb
import keyweld
import numpy as np
import pyarrow as pa
from engines import THREADS
from run import seconds
from workloads import M, dense, sparse, table, uniform, values


@dataclass
class Feature:
    ours: Callable[[], Iterable]
    #: Its first column is the row count.
    sql: list[str]
    polars: Callable | None = None


def features(scale: float, db: duckdb.DuckDBPyConnection) -> dict[str, Feature]:
    import polars as pl  # Late, so that it sees the thread count that `engines` sets.

    def n(millions: float) -> int:
        return max(1, int(millions * M * scale))

    rng = np.random.default_rng(1)
    work = uniform(rng, sparse, n(2), n(16), hit=0.7)
    left, right = work.left, work.right
    third = table({"r_v": dense(rng, 1 << 20).astype(np.int64)[: n(1)], "t_v": values(rng, min(n(1), 1 << 20))})
    few, piece = int(n(64) ** 0.5), n(0.5)
    tables = {"l": left, "r": right, "t": third, "fl": left.slice(0, few), "fr": right.slice(0, few)}
    tables["p"] = left.slice(0, piece)
    for name, side in tables.items():
        db.from_arrow(side).create(name)
    lazy = {name: pl.from_arrow(side, rechunk=True).lazy() for name, side in tables.items()}

    def total(frame: pl.LazyFrame) -> Callable[[], Iterable]:
        query = frame.select(pl.len(), pl.col("^._v$").sum())
        return lambda: query.collect(engine="streaming").rows()

    def ours(sides: str = "l r", **options) -> Callable[[], Iterable]:
        inputs = [tables[name] for name in sides.split()]
        return lambda: stream(keyweld.join(*inputs, threads=THREADS, **options))

    def joined(how: str, **options) -> pl.LazyFrame:
        return lazy["l"].join(lazy["r"], on="k", how=how, **options)

    def reuse() -> Iterable:
        built = keyweld.build(right, on="k", threads=THREADS)
        return (batch for _ in range(8) for batch in stream(built.probe(tables["p"])))

    def chain() -> Iterable:
        first = keyweld.join(left, right, on="k", threads=THREADS, select=["l_v", "r_v"])
        return stream(keyweld.join(first, third, on="r_v", threads=THREADS, select=["l_v", "t_v"]))

    both, sums = ["l_v", "r_v"], "SELECT count(*), sum(l_v), sum(r_v) FROM"
    exists, keys = "EXISTS (FROM l WHERE l.k = r.k)", "(SELECT k FROM r)"
    turned = {how: total(lazy["r"].join(lazy["l"], on="k", how=how)) for how in ("semi", "anti")}
    crossed = lazy["fl"].join(lazy["fr"], how="cross")
    chained = joined("inner").join(lazy["t"], on="r_v").select("l_v", "t_v")
    again = total(lazy["p"].join(lazy["r"], on="k"))
    return {
        "right": Feature(ours(on="k", how="right", select=both), [f"{sums} l RIGHT JOIN r USING (k)"], total(joined("right"))),
        "right-semi": Feature(
            ours(on="k", how="right-semi", select=["r_v"]), [f"SELECT count(*), sum(r_v) FROM r WHERE {exists}"], turned["semi"]
        ),
        "right-anti": Feature(
            ours(on="k", how="right-anti", select=["r_v"]),
            [f"SELECT count(*), sum(r_v) FROM r WHERE NOT {exists}"],
            turned["anti"],
        ),
        "mark": Feature(
            ours(on="k", how="mark", select=["l_v", "mark"]), [f"SELECT count(*), sum(l_v), count_if(k IN {keys}) FROM l"]
        ),
        "not-in": Feature(
            ours(on="k", how="not-in", select=["l_v"]), [f"SELECT count(*), sum(l_v) FROM l WHERE k NOT IN {keys}"]
        ),
        "single": Feature(
            ours(on="k", how="single", select=both),
            ["SELECT count(*), sum(l_v), sum((SELECT r_v FROM r WHERE r.k = l.k)) FROM l"],
            total(joined("left", validate="m:1")),
        ),
        "left-condition": Feature(
            ours(on="k", how="left", condition="l_v < r_v", select=both), [f"{sums} l LEFT JOIN r ON l.k = r.k AND l_v < r_v"]
        ),
        "semi-condition": Feature(
            ours(on="k", how="semi", condition="l_v < r_v", select=["l_v"]),
            ["SELECT count(*), sum(l_v) FROM l SEMI JOIN r ON l.k = r.k AND l_v < r_v"],
        ),
        "filter": Feature(
            ours(on="k", filter="l_v + r_v > 1000000", select=both),
            [f"{sums} l JOIN r USING (k) WHERE l_v + r_v > 1000000"],
            total(joined("inner").filter(pl.col("l_v") + pl.col("r_v") > M)),
        ),
        "ordered": Feature(
            ours(on="k", ordered=True, select=both),
            [f"{sums} l JOIN r USING (k)"],
            total(joined("inner", maintain_order="left_right")),
        ),
        "cross": Feature(ours("fl fr", how="cross", select=both), [f"{sums} fl, fr"], total(crossed)),
        "cross-condition": Feature(
            ours("fl fr", how="cross", condition="l_v + r_v < 100000", select=both),
            [f"{sums} fl, fr WHERE l_v + r_v < 100000"],
            total(crossed.filter(pl.col("l_v") + pl.col("r_v") < 100000)),
        ),
        "eight-probes": Feature(reuse, [f"{sums} p JOIN r USING (k)"] * 8, lambda: [again() for _ in range(8)]),
        "chain": Feature(
            chain, ["SELECT count(*), sum(l_v), sum(t_v) FROM l JOIN r USING (k) JOIN t USING (r_v)"], total(chained)
        ),
    }


def stream(joined: keyweld.Joined) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_stream(joined)


def measure(feature: Feature, db: duckdb.DuckDBPyConnection, runs: int) -> list[float]:
    def counts() -> list[int]:
        return [db.execute(query).fetchall()[0][0] for query in feature.sql]

    if sum(counts()) != sum(batch.num_rows for batch in feature.ours()):
        raise SystemExit(f"row counts differ: {feature.sql[0]}")
    return [seconds(way, runs) for way in (feature.ours, counts, feature.polars) if way]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", help="default: all")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with duckdb.connect(config={"threads": THREADS, "preserve_insertion_order": False}) as db:
        db.execute("SET enable_progress_bar = false")
        known = features(args.scale, db)
        print(f"{'ms':16}{'lead':>8}{'keyweld':>12}{'duckdb':>12}{'polars':>12}")
        for name in args.features or known:
            times = measure(known[name], db, args.runs)
            print(f"{name:16}{min(times[1:]) / times[0]:7.2f}x" + "".join(f"{1000 * time:12.2f}" for time in times), flush=True)


if __name__ == "__main__":
    main()
