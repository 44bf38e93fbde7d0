"""Seeded joins of every kind, type and option, compared with DuckDB's SQL.

`KEYWELD_SOAK=250` runs 250 times the usual cases, and `KEYWELD_SEED=7` runs that one alone.
"""

import os
from collections.abc import Iterator

import duckdb
import pyarrow as pa
import pytest
from soak.case import Case
from soak.columns import comparable
from soak.reference import Reference

USUAL_CASES = 400
CASES_PER_TEST = 100


def seed_ranges() -> list[range]:
    if seed := os.environ.get("KEYWELD_SEED"):
        return [range(int(seed), int(seed) + 1)]
    cases = USUAL_CASES * int(os.environ.get("KEYWELD_SOAK", "1"))
    return [range(first, first + CASES_PER_TEST) for first in range(0, cases, CASES_PER_TEST)]


@pytest.fixture(scope="module")
def db() -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect(config={"threads": 1, "integer_division": True}) as connection:
        yield connection


def check(db: duckdb.DuckDBPyConnection, case: Case) -> dict[str, object]:
    """Returns the join's stats."""
    reference = Reference(db, case)
    joined = case.start()
    if case.how == "single" and reference.has_second_match():
        with pytest.raises(pa.ArrowInvalid, match="more than one"):
            pa.table(joined)
        return joined.stats

    batches, expected = list(pa.RecordBatchReader.from_stream(joined)), reference.result()
    assert sum(map(len, batches)) == len(expected)
    assert all(len(batch) <= joined.stats["batch_rows"] for batch in batches)
    if batches and case.output:
        for batch in batches:
            batch.validate(full=True)
        found = pa.Table.from_batches(batches)
        assert found.column_names == case.output
        found = pa.table([pa.chunked_array(map(comparable, column.chunks)) for column in found.columns], case.output)
        expected = expected.select(case.output)
        if not case.options["ordered"]:
            found, expected = (rows.sort_by([(name, "ascending") for name in case.output]) for rows in (found, expected))
        assert found.equals(expected), f"found\n{found}\nexpected\n{expected}"
    return joined.stats


@pytest.mark.parametrize("seeds", seed_ranges(), ids=lambda seeds: f"from {seeds.start}")
def test_same_rows(db: duckdb.DuckDBPyConnection, seeds: range) -> None:
    figures = []
    for seed in seeds:
        case = Case(seed)
        try:
            figures.append(check(db, case))
        except (Exception, pytest.fail.Exception) as error:
            raise AssertionError(f"KEYWELD_SEED={seed} fails: {case.rows} rows, {case.options}") from error
    assert len(seeds) == 1 or any(stats["spilled_bytes"] for stats in figures)
    assert len(seeds) == 1 or any(stats["output_rows"] for stats in figures)
