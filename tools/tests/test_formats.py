"""Every Parquet type, as pyarrow, DuckDB and Polars write it, through every format of the built command."""

import json
import os
import struct
import subprocess
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

COMMAND = Path(os.environ.get("KEYWELD_COMMAND", Path(__file__).parents[2] / "target/debug/keyweld")).resolve()
FORMATS = ["parquet", "arrow", "arrows", "csv", "tsv", "jsonl"]
UUIDS = ["00000000-0000-0000-0000-000000000000", "550e8400-e29b-41d4-a716-446655440000", "ffffffff-ffff-ffff-ffff-ffffffffffff"]
INT64 = [-(2**63), -1, 2**63 - 1]
TEXTS = ["", 'a,"b"\r\n\t\\é😀', " 007 "]
BYTES = [b"", b"\x00\xff,\n", b"cafe"]
LAST_DAY = 253_402_214_400  # 9999-12-31, in seconds


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("none.csv").write_text("id\n-1\n")


def run(*arguments):
    return subprocess.run([COMMAND, "join", *arguments], capture_output=True, text=True, check=False)


def join(*arguments):
    result = run(*arguments)
    assert result.returncode == 0, f"{arguments}: {result.stderr}"
    return result.stdout


def copy(source, *flags):
    return join(source, "none.csv", "--on", "id", "--how", "anti", *flags)


def refusal(source, *flags):
    result = run(source, "none.csv", "--on", "id", "--how", "anti", *flags)
    assert result.returncode == 1, result.stderr
    return result.stderr


def column(source, name="v"):
    return [json.loads(line)[name] for line in copy(source, "--output-format", "jsonl").splitlines()]


def numbered(**columns):
    rows = len(next(iter(columns.values())))
    return pa.table({"id": pa.array(range(rows), pa.int32()), **columns})


def write_stream(path, batches):
    with pa.ipc.new_stream(path, batches[0].schema) as writer:
        for batch in batches:
            writer.write(batch)


def extremes(digits, scale):
    largest = Decimal((0, (9,) * digits, -scale))
    return [largest.copy_negate(), Decimal((0, (1,), -scale)), largest]


def pyarrow_table():
    """Three distinct values and NULL in each column."""
    cases = [(pa.null(), [None] * 3), (pa.bool_(), [True, False, None])]
    for bits in (8, 16, 32, 64):
        cases.append((pa.type_for_alias(f"int{bits}"), [-(2 ** (bits - 1)), 0, 2 ** (bits - 1) - 1]))
        cases.append((pa.type_for_alias(f"uint{bits}"), [0, 2 ** (bits - 1), 2**bits - 1]))
    cases += [(pa.float16(), [0.1, 65504, 6e-8]), (pa.float32(), [0.1, 3.4028234e38, 1e-45])]
    cases += [(pa.float64(), [-0.0, 1.7976931348623157e308, 5e-324]), (pa.float64(), [0.1, 1 / 3, 2.0**53])]
    cases += [(kind, [0.1, float("nan"), float("-inf")]) for kind in (pa.float32(), pa.float64())]
    for kind in (pa.decimal32(9, 2), pa.decimal64(18, 18), pa.decimal128(1, 0), pa.decimal128(38, 9), pa.decimal256(76, 40)):
        cases.append((kind, extremes(kind.precision, kind.scale)))
    cases.append((pa.decimal256(60, 0), [Decimal("1e50"), Decimal(0), Decimal(-1)]))
    cases += [(kind, TEXTS) for kind in (pa.string(), pa.large_string(), pa.string_view())]
    cases += [(kind, BYTES) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())]
    cases += [(pa.binary(2), [b"\0\0", b"12", b"\xff\xff"]), (pa.uuid(), [uuid.UUID(text).bytes for text in UUIDS])]
    cases += [(pa.json_(), ['{"a": 1}', "[]", '"x"']), (pa.date32(), [-(2**31), -719_528, 2**31 - 1])]
    cases += [(pa.date64(), [-86_400_000, 0, LAST_DAY * 1000]), (pa.duration("s"), INT64)]
    cases += [(pa.time32("s"), [0, 1, 86_399]), (pa.time32("ms"), [0, 1, 86_399_999])]
    cases += [(pa.time64("us"), [0, 1, 86_399_999_999]), (pa.time64("ns"), [0, 1, 86_399_999_999_999])]
    cases += [(pa.timestamp("s", zone), [-3_000_000_000, 0, LAST_DAY]) for zone in (None, "Europe/Paris")]
    for unit in ("ms", "us", "ns"):
        # DuckDB reads milliseconds as microseconds, and takes the least value for none.
        ends = [-(2**53), -1, 2**53] if unit == "ms" else [2 - 2**63, -1, 2**63 - 2]
        cases += [(pa.timestamp(unit, zone), ends) for zone in (None, "UTC", "America/St_Johns")]
        cases.append((pa.duration(unit), INT64))
    cases += [(kind(pa.int64()), [[], [None], INT64]) for kind in (pa.list_, pa.large_list)]
    cases += [(pa.struct({"b": pa.binary(), "t": pa.timestamp("us")}), [{"b": b"\xff"}, {"t": 1}, {}])]
    cases += [(pa.map_(pa.string(), pa.list_(pa.float64())), [[], [("a", None)], [("a", [0.5]), ("b", [])]])]
    arrays = [pa.array([*values, None], kind) for kind, values in cases]
    coded = [pa.string(), pa.binary(), pa.binary(2), pa.bool_(), pa.uint8(), pa.uint64(), pa.float16(), pa.float32()]
    coded += [pa.decimal128(38, 9), pa.date32(), pa.date64(), pa.time32("s"), pa.timestamp("s"), pa.timestamp("us", "UTC")]
    codes = pa.array([2, 0, 1, None], pa.int32())
    for kind in coded:
        values = next(array for array in arrays if array.type == kind).drop_null()
        arrays.append(pa.DictionaryArray.from_arrays(codes if len(values) == 3 else pa.array([1, 0, 1, None]), values))
    arrays.append(pa.DictionaryArray.from_arrays(pa.array([2, 0, 1, None], pa.int8()), ["S", "M", "L"], ordered=True))
    arrays.append(pa.array([[1, 2], [None, 3], [4, 5], [6, 7]], pa.list_(pa.int8(), 2)))
    return numbered(**{f"c{at}": array for at, array in enumerate(arrays)})


def write_pyarrow(path, **options):
    pq.write_table(pyarrow_table(), path, **options)


def write_int96(path):
    nanos = pa.array([-(2**63) + 2, -1, 2**63 - 2, None], pa.timestamp("ns"))
    micros = pa.array([-62_135_596_800_000_000, 1, LAST_DAY * 10**6, None], pa.timestamp("us"))
    table = numbered(nanos=nanos, micros=micros, zoned=micros.cast(pa.timestamp("us", "Asia/Tokyo")))
    pq.write_table(table, path, use_deprecated_int96_timestamps=True)


DUCKDB_TYPES = {
    "BOOLEAN": ["true", "false", None],
    "TINYINT": ["-128", "0", "127"],
    "USMALLINT": ["0", "1", "65535"],
    "UINTEGER": ["0", "1", "4294967295"],
    "BIGINT": [str(value) for value in INT64],
    "UBIGINT": ["0", "1", str(2**64 - 1)],
    "HUGEINT": [str(1 - 2**127), "1", str(2**127 - 1)],
    "FLOAT": ["0.1", "nan", "inf"],
    "DOUBLE": ["0.1", "-1e308", "nan"],
    **{f"DECIMAL({digits},2)": [f"{value:f}" for value in extremes(digits, 2)] for digits in (4, 9, 18, 38)},
    "VARCHAR": TEXTS,
    "BLOB": ["", r"\x00\xFF", "cafe"],
    "BIT": ["0", "101", "111111111"],
    "UUID": UUIDS,
    "JSON": ['{"a":1}', "[]", "1.0"],
    "ENUM('b', 'a', 'c')": ["a", "b", "c"],
    "DATE": ["-infinity", "0001-01-01 (BC)", "infinity"],
    "TIME": ["00:00:00", "23:59:59.999999", "24:00:00"],
    "TIME_NS": ["00:00:00", "23:59:59.999999999", "12:00:00"],
    "TIMETZ": ["00:00:00+00", "12:00:00+02", "23:59:59+00"],
    "TIMESTAMP": ["-infinity", "9999-12-31 23:59:59.999999", "infinity"],
    "TIMESTAMPTZ": ["-infinity", "1800-01-01 00:00:00+00", "infinity"],
    "TIMESTAMP_S": ["0001-01-01", "1970-01-01", "9999-12-31"],
    "TIMESTAMP_MS": ["0001-01-01", "1969-12-31 23:59:59.999", "9999-12-31"],
    "TIMESTAMP_NS": ["1678-01-01", "1969-12-31 23:59:59.999999999", "infinity"],
    "INTERVAL": ["14 months", "0 days", "2147483647 months 2147483647 days 4294967295 milliseconds"],
    "INTERVAL[]": ["[]", "[NULL, 14 months]", "[1 day]"],
    "STRUCT(u UUID, i INTERVAL)": [f"{{u: {UUIDS[1]}, i: 1 year}}", "{u: NULL, i: NULL}", "{u: NULL, i: 1 second}"],
    "MAP(UUID, DATE)": ["{}", f"{{{UUIDS[1]}=2024-01-31}}", f"{{{UUIDS[0]}=NULL}}"],
}


def write_duckdb(path, options="", without=()):
    texts = numbered(**{f"c{at}": pa.array([*values, None], pa.string()) for at, values in enumerate(DUCKDB_TYPES.values())})
    casts = ", ".join(
        f"c{at}::{kind} AS c{at}" for at, kind in enumerate(DUCKDB_TYPES) if not any(word in kind for word in without)
    )
    duckdb.register("texts", texts)
    duckdb.execute(f"COPY (SELECT id, {casts} FROM texts) TO '{path}' (FORMAT parquet {options})")


def table_for_polars():
    def is_known(kind):
        is_coded = pa.types.is_dictionary(kind) and kind.value_type != pa.string()
        return not (is_coded or pa.types.is_decimal256(kind) or kind == pa.json_())

    table = pyarrow_table()
    return table.select([field.name for field in table.schema if is_known(field.type)])


def write_polars(path):
    frame = pl.from_arrow(table_for_polars())
    sizes = ["L", "S", "M", None]
    frame.with_columns(
        enum=pl.Series(sizes, dtype=pl.Enum(["S", "M", "L", "XL"])),
        category=pl.Series(sizes, dtype=pl.Categorical),
        enums=pl.Series([["L"], [], ["S", None], None], dtype=pl.List(pl.Enum(["S", "L"]))),
    ).write_parquet(path)


WRITERS = {
    "pyarrow": write_pyarrow,
    "pyarrow without its schema": lambda path: write_pyarrow(path, store_schema=False, store_decimal_as_integer=True),
    "pyarrow with plain pages": lambda path: write_pyarrow(path, use_dictionary=False, data_page_version="2.0"),
    "pyarrow with INT96": write_int96,
    "duckdb": write_duckdb,
    "duckdb with newer encodings": lambda path: write_duckdb(path, ", PARQUET_VERSION v2"),
    "polars": write_polars,
}


def is_flat(kind):
    return not pa.types.is_nested(kind) and not pa.types.is_null(kind)


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize("writer", WRITERS)
def test_output_joins_back_to_its_source(writer, extension):
    WRITERS[writer]("source.parquet")
    copy("source.parquet", "-o", f"out.{extension}")
    keeps_types = extension in ("parquet", "arrow", "arrows")
    keys = [
        field.name
        for field in pq.read_schema("source.parquet")
        if (not pa.types.is_map(field.type) if keeps_types else is_flat(field.type))
    ]
    for pair in (["source.parquet", f"out.{extension}"], [f"out.{extension}", "source.parquet"]):
        assert join(*pair, "--on", ",".join(keys), "--nulls-equal", "--select", "id") == "id\n0\n1\n2\n3\n"


def values_of(array):
    """Without Python's dates, whose range is small, and without NaN, which differs from itself."""
    array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_temporal(array.type) and not pa.types.is_interval(array.type):
        return array.type, array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).to_pylist()
    return repr(array.to_pylist())


def read_pyarrow(path):
    table = pq.read_table(path)
    # A dictionary inside a list is written as unordered.
    kinds = [str(kind).replace("ordered=1>>", "ordered=0>>") for kind in table.schema.types]
    return {name: (kind, values_of(table[name])) for name, kind in zip(table.column_names, kinds)}


def read_duckdb(path):
    relation = duckdb.read_parquet(path)
    texts = zip(*relation.select("COLUMNS(*)::VARCHAR").fetchall())
    return {name: (str(kind), text) for name, kind, text in zip(relation.columns, relation.types, texts)}


def read_polars(path):
    frame = pl.read_parquet(path)
    return {series.name: (series.dtype, repr(series.to_physical().to_list())) for series in frame}


@pytest.mark.parametrize("read", [read_pyarrow, read_duckdb, read_polars])
@pytest.mark.parametrize("writer", ["pyarrow", "duckdb", "polars"])
def test_readers_see_in_parquet_output_what_they_see_in_its_source(writer, read):
    if read is read_polars and writer == "pyarrow":
        pq.write_table(table_for_polars(), "source.parquet")
    elif read is read_polars and writer == "duckdb":
        # Polars has no intervals, and takes DuckDB's JSON for binary.
        write_duckdb("source.parquet", without=["INTERVAL", "JSON"])
    else:
        WRITERS[writer]("source.parquet")
    copy("source.parquet", "-o", "out.parquet")
    expected, found = read("source.parquet"), read("out.parquet")
    assert {name: (value, found[name]) for name, value in expected.items() if found[name] != value} == {}


@pytest.mark.parametrize("extension", ["arrow", "arrows"])
def test_arrow_output_has_the_values_of_its_source(extension):
    write_polars("source.parquet")
    copy("source.parquet", "-o", f"out.{extension}")
    read, open_ipc = (pl.read_ipc, pa.ipc.open_file) if extension == "arrow" else (pl.read_ipc_stream, pa.ipc.open_stream)
    expected, found = pl.read_parquet("source.parquet"), read(f"out.{extension}")
    assert found.schema == expected.schema and found.equals(expected)
    table = open_ipc(f"out.{extension}").read_all()
    table.validate(full=False)
    assert duckdb.from_arrow(table.select(["enum", "category"])).fetchall() == expected["enum", "category"].rows()


@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize("compliant", [True, False])
def test_int96_keeps_far_dates_at_any_depth(store_schema, compliant):
    last, kind = LAST_DAY * 10**6 + 1, pa.timestamp("us")
    table = numbered(
        v=pa.array([last, None], kind),
        deep=pa.array([[{"m": [(1, last)]}], None], pa.list_(pa.struct({"m": pa.map_(pa.int8(), kind)}))),
        nanos=pa.array([-1, None], pa.timestamp("ns")),
    )
    options = {"store_schema": store_schema, "use_compliant_nested_type": compliant, "row_group_size": 1}
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, **options)
    text = "9999-12-31T00:00:00.000001"
    assert column("t.parquet") == [text, None]
    assert column("t.parquet", "deep") == [[{"m": [{"key": 1, "value": text}]}], None]
    assert column("t.parquet", "nanos") == ["1969-12-31T23:59:59.999999999", None]


def write_raw_int96(path, values):
    """Each value is the nanoseconds of a day, and its Julian number."""
    table = numbered(v=pa.array(range(1001, 1001 + len(values)), pa.timestamp("ns")))
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False, compression="none")
    data = Path(path).read_bytes()
    for stand_in, value in enumerate(values, 1001):
        data = data.replace(struct.pack("<qi", stand_in, 2_440_588), struct.pack("<qi", *value))
    Path(path).write_bytes(data)


def test_int96_that_no_unit_holds_is_refused_only_if_wanted():
    write_raw_int96("t.parquet", [(1, 2_440_588 + LAST_DAY // 86_400)])
    assert 'column "v": its INT96 timestamps have nanoseconds and reach the year 9999' in refusal("t.parquet")
    assert copy("t.parquet", "--select", "id") == "id\n0\n"


def test_int96_beyond_microseconds_and_as_spark_overflows_it():
    write_raw_int96("t.parquet", [(0, 2_440_588 + 1000 * 146_097)])
    assert column("t.parquet") == ["+401970-01-01T00:00:00"]
    micros, day = 725 * 146_097 * 86_400 * 10**6 + 1, 86_400 * 10**6
    days, rest = divmod(2**64 - micros - 2_440_588 * day, day)
    write_raw_int96("t.parquet", [(-rest * 1000, -days)])
    assert column("t.parquet") == ["+291970-01-01T00:00:00.000001"]


def test_intervals_keep_their_months():
    duckdb.execute("COPY (SELECT range id, to_months(range::INT * 14) v FROM range(3)) TO 't.parquet'")
    assert column("t.parquet") == ["0 secs", "14 mons", "28 mons"]
    assert join("t.parquet", "t.parquet", "--on", "v", "--select", "id,id_right") == "id,id_right\n0,0\n1,1\n2,2\n"
    assert copy("t.parquet", "--filter", "v = INTERVAL '1 year 2 months'", "--select", "id") == "id\n1\n"
    for value, cause in [((0, 0, 1), "finer than a millisecond"), ((0, -1, 0), "negative"), ((0, 0, 2**32 * 10**6), "hours")]:
        write_stream("t.arrows", numbered(v=pa.array([value], pa.month_day_nano_interval())).to_batches())
        assert cause in refusal("t.arrows", "-o", "out.parquet")


def test_uuids_match_their_text():
    pq.write_table(numbered(v=pa.array([uuid.UUID(text).bytes for text in UUIDS], pa.uuid())), "t.parquet")
    other = str(uuid.UUID(int=7))
    Path("u.csv").write_text(f"v\n{UUIDS[1].upper()}\n{other}\n")
    assert column("t.parquet") == UUIDS
    assert join("t.parquet", "u.csv", "--on", "v") == f"id,v\n1,{UUIDS[1]}\n"
    assert join("t.parquet", "u.csv", "--on", "v", "--how", "full", "--select", "v").split() == ["v", *UUIDS, other]
    assert join("t.parquet", "u.csv", "--how", "cross", "--condition", "left.v = right.v", "--select", "id") == "id\n1\n"
    many = ", ".join(f"'{uuid.UUID(int=number)}'" for number in range(20))
    for condition, ids in [(f"v = '{UUIDS[1]}'", "1"), (f"v > '{UUIDS[0]}'", "12"), ("v < '56'", "01"), (f"v IN ({many})", "0")]:
        assert copy("t.parquet", "--filter", condition, "--select", "id").split() == ["id", *ids]
    pq.write_table(pa.table({"v": UUIDS[1:]}), "text.parquet")
    assert join("t.parquet", "text.parquet", "--on", "v", "--types", "v=text", "--select", "id") == "id\n1\n2\n"
    Path("u.csv").write_text("v\n00\nnone\n")
    assert "u.csv, line 3" in run("t.parquet", "u.csv", "--on", "v").stderr


def test_binary_that_is_text_can_be_read_as_text():
    pq.write_table(numbered(v=[b"cafe", b"tea"]), "t.parquet")
    Path("u.csv").write_text("v\ntea\n")
    assert "hexadecimal" in run("t.parquet", "u.csv", "--on", "v").stderr
    assert join("t.parquet", "u.csv", "--on", "v", "--types", "v=text") == "id,v\n1,tea\n"


@pytest.mark.parametrize("extension", ["arrow", "arrows", "parquet"])
def test_a_dictionary_that_grows_is_read_by_all(extension):
    def batch(first):
        words = pa.array([f"word {first + row // 10}" for row in range(1000)]).dictionary_encode()
        lists = pa.ListArray.from_arrays(range(1001), words)
        return pa.record_batch({"id": range(1000), "v": words, "lists": lists})

    batches = [batch(first) for first in range(0, 2000, 70)]
    write_stream("t.arrows", batches)
    copy("t.arrows", "-o", f"out.{extension}", "--batch-rows", "1000")
    readers = {
        "arrow": (pl.read_ipc, lambda path: pa.ipc.open_file(path).read_all()),
        "arrows": (pl.read_ipc_stream, lambda path: pa.ipc.open_stream(path).read_all()),
        "parquet": (pl.read_parquet, lambda path: pa.Table.from_batches(pq.ParquetFile(path).iter_batches())),
    }
    frame, table = (read(f"out.{extension}") for read in readers[extension])
    expected = [(word, [word]) for batch in batches for word in batch["v"].to_pylist()]
    assert frame["v", "lists"].rows() == expected
    assert duckdb.from_arrow(table).select("v, lists").fetchall() == expected
    assert column(f"out.{extension}") == [word for word, _ in expected]


def test_narrow_dictionary_codes_do_not_limit_a_parquet_file():
    codes = pa.array(range(100), pa.int8())
    words = [[f"word {part} {row}" for row in range(100)] for part in range(3)]
    write_stream("t.arrows", [pa.record_batch({"id": codes, "v": pa.DictionaryArray.from_arrays(codes, part)}) for part in words])
    copy("t.arrows", "-o", "out.parquet")
    expected = [word for part in words for word in part]
    assert pl.read_parquet("out.parquet")["v"].to_list() == expected
    assert pq.read_table("out.parquet")["v"].to_pylist() == expected
    assert column("out.parquet") == expected


def test_json_decimals_have_one_type_in_every_file():
    for name, price in [("a", "9.5"), ("b", "1.25"), ("c", "129.990000000000000000000")]:
        Path(f"{name}.jsonl").write_text(f'{{"id":1,"p":{price}}}\n')
        copy(f"{name}.jsonl", "-o", f"{name}.parquet", "--filter", "p * p * p * p * p > 1")
        assert pq.read_schema(f"{name}.parquet").field("p").type == pa.decimal128(38, 18)
    assert duckdb.sql("SELECT sum(p) FROM '?.parquet'").fetchall() == [(Decimal("140.74"),)]


def test_each_of_many_columns_keeps_its_place_in_parquet():
    table = numbered(**{f"c{at}": [[at], None] if at % 3 else [at / 2, None] for at in range(700)})
    write_stream("t.arrows", table.to_batches())
    copy("t.arrows", "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == table.to_pydict()
