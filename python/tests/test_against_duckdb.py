"""Seeded joins of every kind, compared with DuckDB's SQL."""

from collections import Counter

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import keyweld

KEYS = {
    "integer": lambda numbers: numbers,
    "float": lambda numbers: numbers.cast(pa.float64()),
    "text": lambda numbers: numbers.cast(pa.string()),
    "dictionary": lambda numbers: numbers.cast(pa.string()).dictionary_encode(),
}
QUERIES = {
    **{how: f"SELECT l.*, r.* FROM l {how} JOIN r ON {{on}}" for how in ("inner", "left", "right", "full")},
    "semi": "FROM l WHERE EXISTS (FROM r WHERE {on})",
    "anti": "FROM l WHERE NOT EXISTS (FROM r WHERE {on})",
    "right-semi": "FROM r WHERE EXISTS (FROM l WHERE {on})",
    "right-anti": "FROM r WHERE NOT EXISTS (FROM l WHERE {on})",
    "mark": "SELECT *, lk IN (SELECT rk FROM r WHERE {condition}) FROM l",
    "not-in": "FROM l WHERE lk NOT IN (SELECT rk FROM r WHERE {condition})",
}


def side(rng, prefix, make_key):
    count = int(rng.integers(200, 1500))

    def numbers(limit):
        return pa.array(rng.integers(0, limit, count), mask=rng.random(count) < 0.02)

    columns = {"k": make_key(numbers(600)), "v": numbers(100), "s": numbers(10**15).cast(pa.string())}
    table = pa.table({prefix + name: column for name, column in columns.items()})
    return pa.Table.from_batches(table.to_batches(int(rng.integers(1, 500))))


@pytest.mark.parametrize("condition", [None, "lv < rv"])
@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("how", QUERIES)
def test_same_rows(how, key, condition):
    rng = np.random.default_rng([list(QUERIES).index(how), list(KEYS).index(key), bool(condition)])
    left, right = side(rng, "l", KEYS[key]), side(rng, "r", KEYS[key])
    db = duckdb.connect()
    db.from_arrow(left).create("l")
    db.from_arrow(right).create("r")
    test = condition or "true"
    expected = Counter(db.sql(QUERIES[how].format(on=f"lk = rk AND {test}", condition=test)).fetchall())

    options = {"left_on": "lk", "right_on": "rk", "how": how, "condition": condition}
    results = [
        keyweld.join(left, right, build="left", threads=1, **options),
        keyweld.join(left, right, build="right", batch_rows=7, **options),
        keyweld.join(left, right, stress={"table_rows": 50, "morsel_rows": 100}, **options),
        keyweld.build(right, on="rk").probe(left, **options),
    ]
    for result in results:
        assert Counter(zip(*pa.table(result).to_pydict().values(), strict=True)) == expected
