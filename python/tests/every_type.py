"""Small tables with a column of every type that pyarrow can make, with NULLs and repeats."""

from decimal import Decimal

import pyarrow as pa

NUMBERS = [3, None, 0, 7, 3, 100, None, 1, 7, 2, 0]


def column(kind, value=int):
    return pa.array([None if number is None else value(number) for number in NUMBERS], kind)


def text(number):
    return "é" * number


def items(number):
    return [None, *range(number)][:number]


def flat():
    signed, unsigned = ([pa.type_for_alias(f"{sign}int{bits}") for bits in (8, 16, 32, 64)] for sign in ("", "u"))
    clocks = [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")]
    for unit in ("s", "ms", "us", "ns"):
        clocks += [pa.timestamp(unit), pa.timestamp(unit, "Europe/Paris"), pa.duration(unit)]
    yield from map(column, [*signed, *unsigned, *clocks, pa.date32()])
    yield column(pa.date64(), lambda number: number * 86_400_000)
    yield column(pa.null(), lambda _: None)
    yield column(pa.bool_(), bool)
    for kind in (pa.float16(), pa.float32(), pa.float64()):
        yield column(kind, lambda number: number / 4)
    for decimal in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256):
        yield column(decimal(8, 2), lambda number: Decimal(-number) / 4)
    for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()):
        yield column(kind, text)
    yield column(pa.binary(3), lambda number: bytes([number] * 3))
    yield column(pa.month_day_nano_interval(), lambda number: (number, -number, number))
    yield column(pa.uuid(), lambda number: bytes([number] * 16))


def nested():
    for lists in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view):
        yield column(lists(pa.int32()), items)
    yield column(pa.list_(pa.int16(), 2), lambda number: [number, None])
    yield column(pa.list_(pa.list_(pa.int8())), lambda number: [items(number), None])
    yield column(pa.struct({"a": pa.string_view(), "b": pa.list_(pa.int32())}), lambda n: (text(n), items(n)))
    yield column(pa.map_(pa.string(), pa.int32()), lambda number: {text(number): number, "none": None})
    members = [column(pa.int32()), column(pa.string(), text)]
    choices = pa.array([row % 2 for row in range(len(NUMBERS))], pa.int8())
    yield pa.UnionArray.from_sparse(choices, members)
    yield pa.UnionArray.from_dense(choices, pa.array(range(len(NUMBERS)), pa.int32()), members)


def encoded():
    words = pa.dictionary(pa.int8(), pa.string())
    yield column(words, text)
    yield column(pa.int64()).dictionary_encode()
    yield column(pa.list_(words), lambda number: [text(number), None])
    lists = pa.array([["a", None], [], ["b", "a"]], pa.list_(words))
    yield pa.DictionaryArray.from_arrays(column(pa.uint16(), lambda number: number % 3), lists)
    for ends in (pa.int16(), pa.int32(), pa.int64()):
        yield column(pa.run_end_encoded(ends, pa.string()), text)


def tables():
    """By name. Each is a slice, so that its arrays have offsets."""
    for columns in (flat, nested, encoded):
        arrays = list(columns())
        fields = [pa.field(f"c{at}", array.type, metadata={"place": str(at)}) for at, array in enumerate(arrays)]
        table = pa.table(arrays, schema=pa.schema(fields))
        yield columns.__name__, table.slice(1)
        yield f"{columns.__name__} without rows", table.slice(0, 0)
