#!/usr/bin/env python3
"""Nest TPC-H customer, orders and lineitem, and time it against DuckDB for the same rows.

Both engines start from tables in their own memory and stream Arrow batches with one struct for each table.
A child has its parent's key, so lineitem is first given its order's customer (untimed, for both).
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import keyweld
import pyarrow as pa
from engines import THREADS
from files import tpch
from run import seconds

SCHEMA: list[dict[str, object]] = [
    {"name": "customer", "key": ["custkey"]},
    {"name": "customer.orders", "key": ["orderkey"]},
    {"name": "customer.orders.lineitem", "key": ["linenumber"]},
]
NARROW = {
    "customer": "custkey, name, acctbal",
    "orders": "custkey, orderkey, orderdate, totalprice",
    "lineitem": "custkey, orderkey, linenumber, quantity, extendedprice",
}
NESTED = """
    SELECT c AS customer,
           CASE WHEN o.custkey IS NOT NULL THEN o END AS orders,
           CASE WHEN l.custkey IS NOT NULL THEN l END AS lineitem
    FROM customer c
    LEFT JOIN orders o ON o.custkey = c.custkey
    LEFT JOIN lineitem l ON l.custkey = o.custkey AND l.orderkey = o.orderkey
"""
# The files are in key order, so this is the order that a hierarchy keeps.
IN_ORDER = "ORDER BY c.custkey, o.orderkey, l.linenumber"
Stream = Callable[[], pa.RecordBatchReader]


def load(db: duckdb.DuckDBPyConnection, folder: Path, narrow: bool) -> dict[str, pa.Table]:
    """Creates the tables in DuckDB, and returns the same rows as Arrow under their hierarchy names."""

    def source(table: str) -> str:
        return rf"""(SELECT COLUMNS('^._(.*)') AS '\1' FROM '{folder / table}.parquet')"""

    sources = {
        "customer": source("customer"),
        "orders": source("orders"),
        "lineitem": f"""(SELECT o.custkey, l.* FROM {source("lineitem")} l JOIN {source("orders")} o USING (orderkey)
                         ORDER BY orderkey, linenumber)""",
    }
    for table, rows in sources.items():
        db.execute(f"CREATE OR REPLACE TABLE {table} AS SELECT {NARROW[table] if narrow else '*'} FROM {rows}")
    return {str(entry["name"]): db.table(table).to_arrow_table() for entry, table in zip(SCHEMA, sources, strict=True)}


def digest(stream: Stream, ordered: bool) -> object:
    """The number of rows and a hash of all their values, and of their places if order counts."""
    place = "row_number() OVER ()" if ordered else "0"
    with duckdb.connect() as db:
        db.register("result", stream())
        hashes = f"SELECT hash({place}, customer, orders, lineitem) AS row_hash FROM result"
        return db.sql(f"SELECT count(*), sum(row_hash) FROM ({hashes})").fetchall()


def by_keyweld(tables: dict[str, pa.Table], ordered: bool) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_stream(keyweld.hierarchy(SCHEMA, tables, ordered=ordered, threads=THREADS))


def by_duckdb(db: duckdb.DuckDBPyConnection, ordered: bool) -> pa.RecordBatchReader:
    db.execute(f"SET preserve_insertion_order = {ordered}")
    return db.sql(f"{NESTED} {IN_ORDER if ordered else ''}").to_arrow_reader(65536)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", default="1")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--columns", nargs="+", choices=["all", "few"], default=["all", "few"])
    args = parser.parse_args()
    print(f"{'ms':24}{'keyweld':>12}{'duckdb':>12}")
    for columns in args.columns:
        with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": THREADS}) as db:
            db.execute("SET enable_progress_bar = false")
            tpch("parquet", args.scale, NARROW, Path(folder))
            tables = load(db, Path(folder), narrow=columns == "few")
            for ordered in (True, False):
                streams = [partial(by_keyweld, tables, ordered), partial(by_duckdb, db, ordered)]
                if digest(streams[0], ordered) != digest(streams[1], ordered):
                    raise SystemExit("the results differ")
                ours, theirs = (seconds(stream, args.runs) for stream in streams)
                name = f"{columns} columns, {'in order' if ordered else 'any order'}"
                print(f"{name:24}{1000 * ours:12.1f}{1000 * theirs:12.1f}{theirs / ours:8.2f}x", flush=True)


if __name__ == "__main__":
    main()
