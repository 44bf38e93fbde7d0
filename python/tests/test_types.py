"""Every Arrow type, as a payload and as a key.

`KEYWELD_ARROW_FILES` may name a folder of more `.arrow` files, such as Arrow's integration files.
"""

import os
from pathlib import Path

import every_type
import pyarrow as pa
import pytest

import keyweld


def files():
    if folder := os.environ.get("KEYWELD_ARROW_FILES"):
        for path in sorted(Path(folder).glob("*.arrow")):
            table = pa.ipc.open_file(path).read_all()
            yield path.name, table.rename_columns([f"c{index}" for index in range(table.num_columns)])


TABLES = dict([*every_type.tables(), *files()])
each_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
each_way = pytest.mark.parametrize(
    "way", [{}, {"stress": {"table_rows": 3, "morsel_rows": 2}}], ids=["fits", "spills"]
)


def numbered(table, name):
    return table.append_column(name, pa.array(range(table.num_rows), pa.int64()))


def values(column):
    """Python values, or a stand-in for the types that have none."""
    kind = column.type
    if pa.types.is_temporal(kind) and kind.bit_width <= 64:
        return [value for chunk in column.chunks for value in chunk.view(f"int{kind.bit_width}").to_pylist()]
    if pa.types.is_struct(kind):
        fields = zip(*map(values, column.flatten()), strict=True)
        return [
            row if valid else None for row, valid in zip(fields, column.is_valid().to_pylist(), strict=True)
        ]
    return column.to_pylist()


def columns(table):
    for index, field in enumerate(table.schema):
        if str(field.type) in ("month_interval", "day_time_interval"):
            # pyarrow has no array class for these, but can print them.
            texts = [
                table.select([index]).slice(row, 1).to_string(preview_cols=1) for row in range(len(table))
            ]
            yield field, [None if "null" in text.partition("----")[2] else text for text in texts]
        else:
            yield field, values(table.column(index))


@each_table
@each_way
@pytest.mark.parametrize("build", ["left", "right"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_payloads(table, side, build, way):
    count = table.num_rows
    picks = pa.table({"k": [*range(count + 1), *range(0, count, 2)]})
    inputs = (numbered(table, "k"), picks) if side == "left" else (picks, numbered(table, "k"))
    result = pa.table(keyweld.join(*inputs, on="k", how="full", build=build, batch_rows=5, **way))
    result.validate()
    found = result["k"].to_pylist()
    assert sorted(found) == sorted(picks["k"].to_pylist())
    for (before, old), (after, new) in zip(columns(table), columns(result.drop_columns("k")), strict=True):
        assert after.metadata == before.metadata
        assert after.type == before.type or pa.types.is_union(before.type)
        for row, value in zip(found, new, strict=True):
            assert value == (old[row] if row < count else None)


def can_be_key(kind):
    if isinstance(kind, pa.BaseExtensionType):
        return can_be_key(kind.storage_type)
    nested = (can_be_key(kind.field(index).type) for index in range(kind.num_fields))
    return not (pa.types.is_union(kind) or pa.types.is_map(kind)) and all(nested)


@each_table
@each_way
def test_keys(table, way):
    for field, keys in columns(table):
        side = table.select([field.name])
        options = {"on": field.name, "select": ["l", "r"], "nulls_equal": True, **way}
        inputs = numbered(side, "l"), numbered(side, "r")
        if not can_be_key(field.type):
            with pytest.raises(keyweld.Error, match=field.name):
                keyweld.join(*inputs, **options)
            continue
        result = pa.table(keyweld.join(*inputs, **options))
        expected = [(i, j) for i, a in enumerate(keys) for j, b in enumerate(keys) if a == b]
        assert sorted(zip(*result.to_pydict().values(), strict=True)) == expected, field


@pytest.mark.parametrize("build", ["left", "right"])
def test_an_ordered_dictionary_keeps_its_order_through_a_spill(build):
    sizes = pa.array([f"size {999 - code}" for code in range(1000)])
    rows = range(200_000)
    codes = pa.array([row * 7 % 1000 for row in rows], pa.int16())
    right = pa.table({"k": pa.array(rows), "size": pa.DictionaryArray.from_arrays(codes, sizes, ordered=True)})
    left = pa.table({"k": pa.array(range(-100, 200_000))})
    options = {"how": "left", "ordered": True, "reorder": True, "memory_limit": "16MiB"}
    joined = keyweld.join(left, right, on="k", build=build, **options)
    column = pa.table(joined)["size"]
    assert joined.stats["spilled_bytes"] > 0
    assert column.type.ordered
    assert all(chunk.dictionary == sizes for chunk in column.chunks)
    assert column.to_pylist() == [None] * 100 + right["size"].to_pylist()


def test_an_ordered_dictionary_that_grows_keeps_its_order():
    def batch(keys, codes, sizes):
        return pa.record_batch({"k": keys, "size": pa.DictionaryArray.from_arrays(codes, sizes, ordered=True)})

    right = [batch([1], [1], ["S", "M"]), batch([2, 3], [0, 2], ["S", "M", "L"])]
    column = pa.table(keyweld.join(pa.table({"k": [1, 2, 3]}), right, on="k", ordered=True))["size"]
    assert column.to_pylist() == ["M", "S", "L"]
    assert [chunk.dictionary.to_pylist() for chunk in column.chunks] == [["S", "M", "L"]]
