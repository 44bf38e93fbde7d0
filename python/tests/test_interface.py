"""The calls, their inputs and their errors."""

import datetime
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import keyweld
from keyweld._options import Options

LEFT = pa.table({"k": [1, 2, 3], "a": ["x", "y", "z"]})
RIGHT = pa.table({"k": [3, 1], "b": [30, 10]})
ROWS = [(1, "x", 10), (3, "z", 30)]


def rows(result):
    return sorted(tuple(row.values()) for row in pa.table(result).to_pylist())


MAKERS = {
    "table": lambda table: table,
    "batch": lambda table: table.to_batches()[0],
    "reader": lambda table: table.to_reader(),
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "duckdb": duckdb.from_arrow,
    "list": lambda table: table.to_batches(1),
    "generator": lambda table: (batch for batch in table.to_batches(1)),
    "frames": lambda table: pl.from_arrow(table).iter_slices(1),
    "result": lambda table: keyweld.join(table, table, on="k", how="semi"),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_inputs(make):
    assert rows(keyweld.join(make(LEFT), make(RIGHT), on="k")) == ROWS
    assert rows(keyweld.build(make(RIGHT), on="k").probe(make(LEFT))) == ROWS


def test_consumers():
    def result():
        return keyweld.join(LEFT, RIGHT, on="k", ordered=True)

    assert pl.DataFrame(result()).rows() == ROWS
    assert list(pd.DataFrame.from_arrow(result()).itertuples(index=False, name=None)) == ROWS
    joined = result()
    assert pa.schema(joined).names == joined.columns == ["k", "a", "b"]
    assert duckdb.sql("SELECT * FROM joined ORDER BY k").fetchall() == ROWS
    assert rows(pa.Table.from_batches(map(pa.record_batch, result().batches()))) == ROWS


@pytest.mark.parametrize("build", ["auto", "left", "right"])
def test_two_relations_of_one_connection(build):
    db = duckdb.connect()
    left, right, third = (db.sql(f"SELECT range * {step} AS k FROM range(1200000)") for step in (2, 3, 5))
    assert pa.table(keyweld.join(left, right, on="k", build=build)).num_rows == 400_000
    chain = keyweld.join(keyweld.join(left, right, on="k"), third, on="k", build=build)
    assert pa.table(chain).num_rows == 80_000


def test_a_hierarchy_of_relations_of_one_connection():
    db = duckdb.connect()
    tables = {name: db.sql("SELECT range AS k, 1 AS c FROM range(1200000)") for name in ("a", "a.b")}
    schema = [{"name": "a", "key": "k"}, {"name": "a.b", "key": "c"}]
    assert pa.table(keyweld.hierarchy(schema, tables, ordered=False)).num_rows == 1_200_000


def test_a_relation_with_a_repeated_name():
    assert rows(keyweld.join(duckdb.sql("SELECT 1 AS k, 2 AS v, 3 AS v"), RIGHT, on="k")) == [(1, 2, 3, 10)]


def test_polars_null_column():
    left = pl.DataFrame({"k": [1], "nothing": [None]})
    assert rows(keyweld.join(left, RIGHT, on="k")) == [(1, None, 10)]


def test_a_result_is_exported_often_and_read_once():
    joined = keyweld.join(LEFT, RIGHT, on="k")
    early = pa.RecordBatchReader.from_stream(joined)
    assert rows(joined) == ROWS
    with pytest.raises(keyweld.Error, match="already been read"):
        pa.table(joined)
    with pytest.raises(pa.ArrowInvalid, match="already been read"):
        early.read_all()


def test_a_refused_call_leaves_a_result_unread():
    joined = keyweld.join(LEFT, RIGHT, on="k")
    with pytest.raises(keyweld.Error, match="nope"):
        keyweld.join(joined, RIGHT, on="nope")
    assert rows(joined) == ROWS


def test_stats():
    joined = keyweld.join(
        LEFT, RIGHT, on=("k",), threads=np.int64(1), memory_limit="32MiB", kernel="portable"
    )
    pa.table(joined)
    expected = {"output_rows": 2, "spilled_bytes": 0, "threads": 1, "memory_limit": 32 << 20}
    assert joined.stats.items() >= (expected | {"kernel": "portable", "phase": "done"}).items()


def test_row_counts_choose_the_build_side():
    large = pa.table({"k": range(1_000_000)})
    for inputs, side in [((large, RIGHT), "right"), ((RIGHT, large), "left")]:
        joined = keyweld.join(*inputs, on="k")
        assert pa.table(joined).num_rows == 2
        assert joined.stats["build_side"] == side


def test_every_option_is_known_and_documented():
    assert rows(keyweld.join(LEFT, RIGHT, on="k", **dict.fromkeys(Options.__annotations__))) == ROWS
    for name in Options.__annotations__:
        assert name in keyweld.join.__doc__
        with pytest.raises(keyweld.Error, match=f"^option {name}:"):
            keyweld.join(LEFT, RIGHT, on="k", **{name: 0.5})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"on": "kk"}, "kk"),
        ({"on": "k", "how": "outer"}, "option how"),
        ({"on": "k", "thread": 2}, 'did you mean "threads"'),
        ({"on": "k", "memory_limit": "much"}, "256MiB"),
        ({"on": "k", "suffix": object()}, "bad option"),
        ({"left_on": "a", "right_on": "b"}, "Int64"),
        ({"on": "k", "left": 7}, "int is not Arrow data"),
        ({"on": "k", "left": {"k": [1]}}, "dict is not Arrow data"),
        ({"on": "k", "right": []}, "right input .* no batch"),
        ({"on": "k", "left": pa.chunked_array([[1]])}, "struct of columns"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(keyweld.Error, match=f"(?i){message}") as caught:
        keyweld.join(**{"left": LEFT, "right": RIGHT, **arguments})
    assert caught.value.kind == "invalid"


def test_a_generator_that_fails():
    def failing():
        yield LEFT
        raise ValueError("no\0more")

    with pytest.raises(OSError, match=r"left input failed: ValueError: no\\0more"):
        pa.table(keyweld.join(failing(), RIGHT, on="k"))
    with pytest.raises(keyweld.Error) as caught:
        keyweld.build(failing(), on="k")
    assert caught.value.kind == "input"
    assert isinstance(caught.value.__cause__, ValueError)


def test_batches_that_change_their_columns():
    with pytest.raises(keyweld.Error, match="columns changed"):
        list(keyweld.join([LEFT, RIGHT], RIGHT, on="k").batches())
    lying = pa.RecordBatchReader.from_batches(LEFT.schema, RIGHT.to_batches())
    with pytest.raises(keyweld.Error, match='column "a"'):
        list(keyweld.join(lying, RIGHT, on="k").batches())


def test_validate():
    left = pa.table({"k": [1], "a": pa.array([b"\xff"]).view(pa.string())})
    with pytest.raises(keyweld.Error, match="UTF8"):
        list(keyweld.join(left, RIGHT, on="k", validate=True).batches())


def test_cancel():
    joined = keyweld.join(LEFT, RIGHT, on="k")
    joined.cancel()
    with pytest.raises(keyweld.Error) as caught:
        list(joined.batches())
    assert caught.value.kind == "cancelled"


def test_many_threads_probe_one_table():
    table = keyweld.build(RIGHT, on="k")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: rows(table.probe(LEFT, how="left")), range(16)))
    assert results == [[ROWS[0], (2, "y", None), ROWS[1]]] * 16


def test_a_cache_rebuilds_only_for_other_values():
    cache, reads = keyweld.TableCache(on="k"), []
    for day in (1, 1, 2, 2, 1):
        values = {"day": datetime.date(2024, 5, day)}
        assert rows(cache.get(values, lambda day=day: reads.append(day) or RIGHT).probe(LEFT)) == ROWS
    assert reads == [1, 2, 1]
    assert cache.get(values, RIGHT).stats["table_builds"] == 3
    with pytest.raises(keyweld.Error, match="ndarray"):
        cache.get({"days": np.arange(3)}, RIGHT)


def test_explain():
    joined = keyweld.join(keyweld.join(LEFT, RIGHT, on="k"), RIGHT, on="k", how="left")
    assert joined.explain().count("HYBRID_HASH_JOIN") == 2
    assert joined.stats["left_rows"] == 0
    pa.table(joined)
    assert json.loads(joined.explain(analyze=True, json=True)) != json.loads(joined.explain(json=True))


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_hierarchy(make, tmp_path):
    schema = tmp_path / "schema.toml"
    schema.write_text("[[table]]\nname = 'P'\nkey = 'k'\n[[table]]\nname = 'P.C'\nkey = 'b'\n")
    joined = keyweld.hierarchy(schema, {"p": make(LEFT), "p.c": make(RIGHT)}, flat=True, threads=1)
    assert joined.columns == ["p.k", "p.a", "c.k", "c.b"]
    assert rows(joined) == [(1, "x", 1, 10), (2, "y", None, None), (3, "z", 3, 30)]
    with pytest.raises(keyweld.Error, match="no table"):
        keyweld.hierarchy(schema, {"p": make(LEFT), "q": make(RIGHT)})


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_in_the_manual(page):
    manual = (Path(__file__).parents[2] / page).read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert examples
    exec("\n".join(examples), {})  # noqa: S102
