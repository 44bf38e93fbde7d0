"""Random columns of many types and encodings."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass
class Column:
    values: pa.Array
    # The same values in a type that DuckDB compares exactly with the other side's.
    for_duckdb: pa.Array
    is_untyped: bool = False


# Turns numbers, some of them NULL, into values. The columns of one family can be compared.
Family = Callable[[Random, pa.Array], Column]

INTEGERS = [pa.int8(), pa.int16(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()] + [pa.int32(), pa.int64()] * 4
UNITS = ["s", "ms", "us", "ns"]


def _same(values: pa.Array) -> Column:
    return Column(values, values)


def _below(numbers: pa.Array, bits: int) -> pa.Array:
    return pc.bit_wise_and(numbers, (1 << bits) - 1)


def _signed_below(numbers: pa.Array, bits: int) -> pa.Array:
    return pc.subtract(_below(numbers, bits), 50)


def integers(rng: Random, numbers: pa.Array) -> Column:
    return _same(numbers.cast(rng.choice(INTEGERS), safe=False))


def floats(rng: Random, numbers: pa.Array) -> Column:
    numbers = _signed_below(numbers, 40)
    if rng.random() < 0.2:
        return Column(numbers, numbers.cast(pa.float64()))
    values = numbers.cast(pa.float64())
    for number, special in rng.sample(list(enumerate([np.nan, -np.nan, -0.0, 0.0, np.inf, -np.inf, 0.1])), 4):
        values = pc.if_else(pc.equal(numbers, number - 50), special, values)
    values = values.cast(rng.choice([pa.float16(), pa.float32(), pa.float64(), pa.float64()]), safe=False)
    return Column(values, values.cast(pa.float64()))


def decimals(rng: Random, numbers: pa.Array) -> Column:
    kinds = [pa.decimal32(9, 1), pa.decimal64(12, 2), pa.decimal128(20, 0), pa.decimal128(38, 9), pa.decimal256(60, 20)]
    tenths = _signed_below(numbers, 24).cast(pa.decimal128(19, 0)).view(pa.decimal128(19, 1))
    values = tenths.cast(rng.choice([*kinds, pa.int64()]), safe=False)
    return Column(values, values.cast(pa.decimal128(30, 2)))


def _strings(rng: Random, numbers: pa.Array, prefix: str) -> pa.Array:
    digits = pc.if_else(pc.equal(numbers, 0), "", numbers.cast(pa.string()))
    return pc.binary_join_element_wise(prefix, digits, "").cast(rng.choice([pa.string(), pa.large_string()]))


def texts(prefix: str) -> Family:
    return lambda rng, numbers: _same(_strings(rng, numbers, prefix))


def binaries(rng: Random, numbers: pa.Array) -> Column:
    values = numbers.view(pa.binary(8))
    return Column(values.cast(rng.choice([pa.binary(8), pa.binary(), pa.large_binary()])), values.cast(pa.binary()))


def booleans(rng: Random, numbers: pa.Array) -> Column:
    return _same(_below(numbers, 1).cast(pa.bool_()))


def dates(rng: Random, numbers: pa.Array) -> Column:
    days = _signed_below(numbers, 20).cast(pa.int32()).view(pa.date32())
    return Column(days.cast(rng.choice([pa.date32(), pa.date64()])), days)


def _in_a_unit(rng: Random, milliseconds: pa.Array, kind: Callable[[str], pa.DataType]) -> Column:
    values = milliseconds.cast(kind("ms"), safe=False).cast(kind(rng.choice(UNITS)), safe=False)
    return Column(values, values.cast(kind("us")))


def timestamps(zones: list[str | None]) -> Family:
    def make(rng: Random, numbers: pa.Array) -> Column:
        zone = rng.choice(zones)
        return _in_a_unit(rng, pc.multiply(_signed_below(numbers, 30), 500), lambda unit: pa.timestamp(unit, zone))

    return make


def durations(rng: Random, numbers: pa.Array) -> Column:
    return _in_a_unit(rng, pc.multiply(_signed_below(numbers, 30), 500), pa.duration)


def times(rng: Random, numbers: pa.Array) -> Column:
    milliseconds = pc.multiply(_below(numbers, 17), 500).cast(pa.int32())
    return _in_a_unit(rng, milliseconds, lambda unit: (pa.time32 if unit in ("s", "ms") else pa.time64)(unit))


def _halves(rng: Random, numbers: pa.Array) -> list[pa.Array]:
    """Two parts of each number, of which the second may be NULL."""
    low = _below(numbers, 2)
    return [pc.shift_right(numbers, 2), pc.if_else(pc.equal(low, 3), None, low).cast(rng.choice(INTEGERS))]


def lists(rng: Random, numbers: pa.Array) -> Column:
    count = len(numbers)
    both = pa.concat_arrays([half.cast(pa.int64()) for half in _halves(rng, numbers)])
    items = both.take(np.arange(2 * count).reshape(2, count).T.ravel())
    values = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * 2, items, mask=numbers.is_null())
    return Column(values.cast(rng.choice([pa.list_, pa.large_list])(pa.int64())), values)


def structs(rng: Random, numbers: pa.Array) -> Column:
    high, low = _halves(rng, numbers)
    return _same(pa.StructArray.from_arrays([high.cast(pa.string()), low], ["a", "b"], mask=numbers.is_null()))


def or_untyped(family: Family) -> Family:
    """Now and then as text that is read as what it meets, like a column of a CSV file."""

    def make(rng: Random, numbers: pa.Array) -> Column:
        column = family(rng, numbers)
        return Column(column.values.cast(pa.string()), column.for_duckdb, True) if rng.random() < 0.3 else column

    return make


FAMILIES: list[Family] = [
    *[integers] * 8,
    *map(texts, ["", "", "é\0", "twelve bytes", "a long prefix " * 5]),
    *[floats, decimals, binaries, booleans, dates, durations, times, lists, structs],
    *[timestamps([None]), timestamps(["UTC", "+05:30"])],
]
PARSED_FAMILIES: list[Family] = [integers, decimals, dates, booleans]


def encode(rng: Random, values: pa.Array) -> Callable[[pa.Array], pa.Array]:
    """A way to encode each batch of `values`."""
    kind, ways = values.type, [lambda batch: batch] * 4
    if not pa.types.is_nested(kind):
        ways.append(pc.run_end_encode)
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.int32(), pa.int64(), pa.date32()):
        nulls = rng.choice(["mask", "encode"])
        ways.append(lambda batch: batch.dictionary_encode(nulls))
    if kind in (pa.string(), pa.binary()):
        ways += [lambda batch: batch.cast(pa.string_view() if kind == pa.string() else pa.binary_view())] * 2
    return rng.choice(ways)


def comparable(values: pa.Array) -> pa.Array:
    """Equal only for the same values, even the same bits of a float, in a type that pyarrow sorts."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return comparable(values.dictionary_decode())
    if pa.types.is_run_end_encoded(kind):
        return comparable(pc.run_end_decode(values))
    if pa.types.is_floating(kind):
        return values.view({16: pa.int16(), 32: pa.int32(), 64: pa.int64()}[kind.bit_width])
    if pa.types.is_struct(kind):
        fields = [field.cast(pa.string()).fill_null("-") for field in values.flatten()]
        return pc.if_else(values.is_valid(), pc.binary_join_element_wise(*fields, ","), None)
    if pa.types.is_nested(kind):
        return pa.array([None if items is None else str(items) for items in values.to_pylist()], pa.string())
    if pa.types.is_decimal(kind):
        return values.cast(pa.string())
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()):
        return values.cast(pa.binary())
    return values
