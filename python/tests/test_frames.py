"""pandas and Polars frames in and out. The oracle is each library's own `take` or `gather`."""

import datetime
import uuid
from decimal import Decimal
from fractions import Fraction

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from polars.testing import assert_frame_equal as assert_polars_equal

import keyweld

BIG = 2**53 + 1
DAYS = pd.date_range("2024-03-30", periods=3)
SPILLS = {"stress": {"table_rows": 2, "morsel_rows": 1}}


def objects(*values):
    return pd.Series(np.fromiter(values, object), dtype=object)


def arrow(values, kind):
    return pd.array(values, pd.ArrowDtype(kind))


# Columns that every way of reading gives back with their dtype.
EXACT = {
    **{kind: np.array([1, 0, 1], kind) for kind in ("int8", "uint32", "bool", "float16", "float32")},
    "int64": [BIG, -BIG, 0],
    "uint64": np.array([2**64 - 1, 1, 0], "uint64"),
    "float64": [np.nan, np.inf, 0.5],
    **{kind: pd.array([None, 0, 1], kind) for kind in ("Int8", "UInt16", "boolean", "Float32")},
    "Int64": pd.array([None, BIG, 0], "Int64"),
    "Int64 without NULL": pd.array([1, BIG, 0], "Int64"),
    **{kind: pd.array(["é", None, ""], kind) for kind in ("str", "string[python]", "string[pyarrow]")},
    "seconds": DAYS.as_unit("s"),
    "nanoseconds": pd.to_datetime([1, None, 3]),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "duration": pd.to_timedelta([1, None, 3]),
    "period": pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M"),
    "interval": pd.interval_range(0, 3, closed="left"),
    "float interval": pd.IntervalIndex.from_tuples([(0.5, 1), None, (1, 2)]),
    "arrow int": arrow([None, BIG, 0], pa.int64()),
    "arrow string": arrow(["a", None, ""], pa.string()),
    "arrow zoned": arrow([1, None, 3], pa.timestamp("ms", "UTC")),
    "dates": objects(datetime.date(9999, 12, 31), None, datetime.date(1, 1, 1)),
    "decimals": objects(Decimal("1.50"), None, Decimal("-2.25")),
}
# Columns whose dtype pyarrow cannot make, though it keeps their values.
EQUAL = {
    "category": pd.Categorical(["b", None, "a"], ["z", "b", "a"]),
    "ordered": pd.Categorical([BIG, 1, 1], [BIG, 7, 1], ordered=True),
    "nullable categories": pd.Series([1, None, 2], dtype="Int64").astype("category"),
    "cut": pd.cut([1, 50, 5], [0, 2, 4, 9]),
    "qcut": pd.qcut([1, 2, 3], 2),
    "overlapping": pd.Categorical(pd.IntervalIndex.from_tuples([(0, 2), (1, 3), (0, 2)])),
    "period categories": pd.Categorical(DAYS.to_period("D")),
    "zoned categories": pd.Categorical(DAYS.tz_localize("Asia/Tokyo")),
    "dateutil": DAYS.tz_localize(dateutil.tz.gettz("Europe/Paris")),
    "object text": objects("a", None, "c"),
    "object text with NaN": objects("a", np.nan, "c"),
    "object integers": objects(BIG, None, 1),
    "object bytes": objects(b"\xff", None, b""),
    "object times": objects(*DAYS.to_pydatetime()),
    "uuids": objects(uuid.UUID(int=1), None, uuid.UUID(int=2)),
    "nothing": objects(None, None, None),
    "arrow decimal": arrow([Decimal("1.5"), None, Decimal(2)], pa.decimal128(5, 1)),
}
NESTED = {
    "lists": objects([BIG, None], None, []),
    "tuples": objects((1, 2), None, (3,)),
    "vectors": objects(*np.eye(3, dtype="float32")),
    "dicts": objects({"x": BIG}, None, {"x": None}),
    "tuple categories": pd.Categorical(objects((1, 2), (3, 4), (1, 2))),
    "arrow list": arrow([[BIG, None], None, []], pa.list_(pa.int64())),
}
NOT_ARROW = {
    "mixed": objects(1, "a", None),
    "text and bytes": objects("a", b"a", None),
    "date and time": objects(datetime.date(2024, 1, 1), DAYS[0].to_pydatetime().replace(hour=5), None),
    "huge": objects(2**70, 1, None),
    "ragged": objects({"x": 1}, {"y": 2}, None),
    "fractions": objects(Fraction(1, 3), None, Fraction(2)),
    "surrogate": objects("\ud800", "a", None),
    "complex": np.array([1j, 2, 3]),
    "sparse": pd.arrays.SparseArray([1.0, np.nan, 2.0]),
    "mixed categories": pd.Categorical([1, "a", 1]),
}
FRAME = pd.DataFrame({"k": range(3), **EXACT, **EQUAL, **NESTED, **NOT_ARROW})


def taken(frame, rows):
    """The rows of `frame`, where -1 is a padded one."""
    columns = {}
    for name, series in frame.items():
        if -1 in rows and isinstance(series.dtype, np.dtype) and series.dtype.kind in "iub":
            series = pd.Series(pd.array(series.to_numpy()))
        if series.dtype == object:
            missing = np.nan if name == "object text with NaN" else None
            columns[name] = objects(*(missing if row < 0 else series[row] for row in rows))
        else:
            columns[name] = series.array.take(np.array(rows, int), allow_fill=True)
    return pd.DataFrame(columns)


def picks(rows):
    return pd.DataFrame({"pick": np.array(rows, "int64")})


def lookup(rows, frame, **options):
    return keyweld.join(picks(rows), frame, left_on="pick", right_on="k", ordered=True, **options)


each_pick = pytest.mark.parametrize(
    "rows", [[2, 0, 1, 2], [1, -1, 0, 2], []], ids=["matched", "padded", "empty"]
)


@each_pick
@pytest.mark.parametrize("way", [{}, SPILLS], ids=["fits", "spills"])
def test_pandas_dtypes_come_back(rows, way):
    result = lookup(rows, FRAME, how="left", select=list(FRAME), **way).to_pandas()
    assert_frame_equal(result, taken(FRAME, rows), check_exact=True)


def test_pandas_dtypes_follow_suffixes_probes_chains_and_generators():
    expected = taken(FRAME, [0, 1, 2])
    suffixed = expected.join(expected.drop(columns="k").add_suffix("_right"))
    assert_frame_equal(keyweld.join(FRAME, FRAME, on="k", ordered=True).to_pandas(), suffixed)
    keys, cache = FRAME[["k"]], keyweld.TableCache(on="k")
    cache.get({}, FRAME)
    for joined in (
        keyweld.build(FRAME, on="k").probe(keys, ordered=True),
        cache.get({}, keys).probe(keys, ordered=True),
        keyweld.join(keys, keyweld.join(FRAME, keys, on="k"), on="k", ordered=True),
        keyweld.join(FRAME[["k"]], [FRAME, FRAME.assign(k=[7, 8, 9])], on="k", ordered=True),
    ):
        assert_frame_equal(joined.to_pandas(), expected)


def test_pandas_dtypes_in_a_hierarchy():
    schema = [{"name": "p", "key": "k"}, {"name": "p.c", "key": "int64"}]
    tables = {"p": pd.DataFrame({"k": [1, 9]}), "p.c": FRAME}
    flat = keyweld.hierarchy(schema, tables, flat=True).to_pandas()
    assert_frame_equal(flat.drop(columns="p.k"), taken(FRAME, [1, -1]).add_prefix("c."))
    child, padded = keyweld.hierarchy(schema, tables).to_pandas()["c"]
    assert padded is None
    for name in ("Int64", "int64", "mixed", "interval", "zoned", "period categories", "ragged"):
        assert child[name] == FRAME[name][1]
    assert child["period"] is None


@each_pick
@pytest.mark.parametrize(
    "read", [pd.DataFrame.from_arrow, lambda j: pa.table(j).to_pandas(), lambda j: j.to_arrow().to_pandas()]
)
def test_reading_through_pyarrow_changes_no_value(rows, read):
    names = [*EXACT, *EQUAL]
    joined = lookup(rows, FRAME, how="left" if -1 in rows else "inner", select=names)
    schema = pa.schema(joined)
    assert pa.RecordBatchReader.from_stream(joined).schema.equals(schema, check_metadata=True)
    result, expected = read(joined), taken(FRAME[names], rows)
    assert_frame_equal(result[list(EXACT)], expected[list(EXACT)], check_exact=True)
    for name in EQUAL:
        assert result[name].isna().tolist() == expected[name].isna().tolist(), name
        assert result[name].dropna().tolist() == expected[name].dropna().tolist(), name


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame, lambda columns: pa.table(columns).to_reader()])
@pytest.mark.parametrize("read", [pd.DataFrame.from_arrow, keyweld.Joined.to_pandas])
def test_large_integers_of_other_inputs_reach_pandas(make, read):
    own = read(lookup([0, 1], make({"k": [0, 1], "n": [None, BIG]})))
    padded = read(lookup([0, 1], make({"k": [1], "n": [BIG]}), how="left"))
    assert own["n"].tolist() == padded["n"].tolist() == [pd.NA, BIG]
    assert own["pick"].dtype == padded["pick"].dtype == "int64"


def test_arrow_types_that_pyarrow_would_round_or_refuse():
    runs = pa.array([BIG, None], pa.run_end_encoded(pa.int32(), pa.int64()))
    table = pa.table(
        {"k": [0, 1], "list": [[BIG, None], None], "runs": runs, "time": pa.array([1, 2], "time64[ns]")}
    )
    zoned = pa.array(DAYS[:2].tz_localize("Asia/Tokyo"))
    result = lookup([0, 1], table.append_column("zoned", zoned.dictionary_encode())).to_pandas()
    assert result["zoned"].tolist() == zoned.to_pylist()
    assert result["list"].tolist() == [[BIG, None], None]
    assert result["runs"].tolist() == [BIG, pd.NA]
    assert pa.array(result["time"]).equals(table["time"].chunk(0))


def test_padded_intervals_that_no_float_holds():
    frame = pd.DataFrame({"k": [0], "i": pd.IntervalIndex.from_breaks([0, BIG])})
    assert lookup([0, 1], frame, how="left").to_pandas()["i"].tolist() == [pd.Interval(0, BIG), None]


@pytest.mark.parametrize("orders", [[1, 2, 3], [1, 2, 4]])
def test_a_named_index_is_a_column(orders):
    frame = pd.DataFrame({"order": orders, "shop": ["a", "b", "c"], "n": [7, 8, 9]})
    for indexed in (
        frame.set_index("order"),
        frame.set_index(["order", "shop"]),
        frame.set_index("order", drop=False),
        frame.set_index("order", append=True),
    ):
        assert_frame_equal(
            keyweld.join(indexed, frame[["order"]], on="order", ordered=True).to_pandas(), frame
        )
    assert keyweld.join(frame.rename_axis("n"), frame, on="n", how="semi").columns == ["n_index", *frame]


def test_an_unnamed_index_is_left_out():
    frame = pd.DataFrame({"k": [3, 1, 2, 5], 7: [1.5, 2.5, 3.5, 4.5]}).sort_values("k")
    assert_frame_equal(
        keyweld.join(frame, frame[["k"]], on="k", ordered=True).to_pandas(), frame.merge(frame[["k"]])
    )
    assert keyweld.join(frame[[]], frame, how="cross", select=[]).to_pandas().shape == (16, 0)


def test_a_full_join_keeps_the_categories_of_both_keys():
    left, right = (pd.DataFrame({"k": pd.Categorical(list(keys), ordered=True)}) for keys in ("ab", "bc"))
    result = keyweld.join(left, right, on="k", how="full", ordered=True).to_pandas()
    assert_frame_equal(result, pd.DataFrame({"k": pd.Categorical(list("abc"))}))


def test_frames_share_no_writes_with_a_join():
    frame = pd.DataFrame({"k": [0, 1], "n": [5, 6], "m": pd.array([5, 6]), "t": DAYS[:2].tz_localize("UTC")})
    before = frame.copy()
    joined = keyweld.join(frame, before[["k"]], on="k", how="semi", ordered=True)
    for place in range(4):
        frame.iloc[0, place] = frame.iloc[1, place]
    result = joined.to_pandas()
    assert_frame_equal(result, before)
    for place in range(4):
        result.iloc[0, place] = result.iloc[1, place]
    assert_frame_equal(result, frame)


@pytest.mark.parametrize("name", NOT_ARROW)
def test_values_that_arrow_cannot_hold_are_never_mistaken(name):
    frame = FRAME[["k", name]]
    with pytest.raises(keyweld.Error, match="cannot be a key"):
        keyweld.join(frame, frame, on=name)
    with pytest.raises(keyweld.Error, match="Map"):
        keyweld.join(frame, frame, how="cross", condition=f'left."{name}" = right."{name}"')
    joined = lookup([0], frame)
    for read in (pa.table, keyweld.Joined.to_polars, keyweld.Joined.batches):
        with pytest.raises(keyweld.Error, match=f"{name}.*to_pandas"):
            read(joined)
    assert len(joined.to_pandas()) == 1


def test_periods_of_different_lengths_never_match():
    days, months = (pd.DataFrame({"k": pd.PeriodIndex.from_ordinals([1], freq=freq)}) for freq in "DM")
    for call in (lambda: keyweld.join(days, months, on="k"), lambda: keyweld.build(months, "k").probe(days)):
        with pytest.raises(keyweld.Error, match=r"period\[D\].*period\[M\]"):
            call()
    with pytest.raises(keyweld.Error, match="columns changed"):
        keyweld.join([days, months], days, on="k").to_pandas()


@pytest.mark.parametrize("read", ["to_arrow", "to_pandas", "to_polars"])
def test_errors_in_the_data_keep_their_kind(read):
    with pytest.raises(keyweld.Error) as caught:
        getattr(lookup([1], pa.table({"k": [1, 1]}), how="single"), read)()
    assert caught.value.kind == "data"


SIZES = pl.Enum(["S", "M", "L", "XL"])
POLARS = pl.DataFrame(
    pl.Series(name, values, dtype)
    for name, values, dtype in [
        ("k", [0, 1, 2], pl.Int64),
        ("enum", ["L", None, "S"], SIZES),
        ("category", ["b", None, "a"], pl.Categorical),
        ("named", ["b", None, "a"], pl.Categorical(pl.Categories("named", physical=pl.UInt8))),
        ("enums", [["M", None], None, []], pl.List(SIZES)),
        ("int128", [2**100, None, -1], pl.Int128),
        ("extremes", [2**127 - 1, None, -(2**127)], pl.Int128),
        ("uint128", [2**128 - 1, None, 0], pl.UInt128),
        ("wide items", [[2**100, None], None, []], pl.List(pl.Int128)),
        ("record", [{"n": 2**127 - 1, "e": "S"}, None, {}], pl.Struct({"n": pl.Int128, "e": SIZES})),
        ("array", [[[1, 2]], None, [[3, None]]], pl.Array(pl.Int8, (1, 2))),
        ("text", ["é" * 20, None, ""], pl.String),
        ("binary", [b"\xff", None, b""], pl.Binary),
        ("decimal", [Decimal("1.5"), None, Decimal(2)], pl.Decimal(9, 3)),
        ("zoned", [1, None, 3], pl.Datetime("ns", "Europe/Paris")),
        *((str(kind), [1, None, 3], kind) for kind in (pl.Date, pl.Time, pl.Duration("ms"), pl.Float16)),
        ("null", [None] * 3, pl.Null),
    ]
)


@each_pick
@pytest.mark.parametrize("way", [{}, SPILLS], ids=["fits", "spills"])
def test_polars_dtypes_come_back(rows, way):
    expected = POLARS.select(
        pl.all().gather(pl.Series([None if row < 0 else row for row in rows], dtype=pl.Int64))
    )
    assert_polars_equal(lookup(rows, POLARS, how="left", select=POLARS.columns, **way).to_polars(), expected)


def test_polars_dtypes_in_a_hierarchy():
    schema = [{"name": "p", "key": "k"}, {"name": "p.c", "key": "text"}]
    nested = keyweld.hierarchy(schema, {"p": POLARS, "p.c": POLARS}).to_polars()
    assert_polars_equal(nested["c"].struct.unnest(), POLARS)


def test_wide_integers_reach_pandas():
    names = ["int128", "extremes", "uint128"]
    assert lookup([0, 1, 2], POLARS, select=names).to_pandas().to_dict("list") == POLARS[names].to_dict(
        as_series=False
    )


def test_batches_of_padded_integer_intervals():
    (batch,) = lookup([0, -1], FRAME, how="left", select="interval").batches()
    assert_frame_equal(pa.record_batch(batch).to_pandas(), taken(FRAME[["interval"]], [0, -1]))


def test_polars_objects():
    things = [object(), None, object()]
    frame = pl.DataFrame([pl.Series("k", [0, 1, 2]), pl.Series("o", things, pl.Object)])
    assert lookup([2, 1, 9, 0], frame, how="left").to_polars()["o"].to_list() == [
        things[2],
        None,
        None,
        things[0],
    ]
    with pytest.raises(keyweld.Error, match="to_polars"):
        pa.table(lookup([0], frame))


@pytest.mark.parametrize("left", ["int128", "extremes", "uint128", "k"])
@pytest.mark.parametrize("right", ["int128", "extremes", "uint128", "k"])
def test_wide_integers_match_by_value(left, right):
    pairs = keyweld.join(POLARS, POLARS, left_on=left, right_on=right, select=["k", "k_right"], ordered=True)
    ours, theirs = (list(enumerate(POLARS[name])) for name in (left, right))
    assert pairs.to_polars().rows() == [
        (i, j) for i, a in ours for j, b in theirs if a == b and a is not None
    ]


def test_a_full_join_of_different_enums():
    left, right = (
        pl.DataFrame({"k": pl.Series(list(keys), dtype=pl.Enum(list(keys)))}) for keys in ("ab", "cb")
    )
    with pytest.raises(keyweld.Error, match="different Enum"):
        keyweld.join(left, right, on="k", how="full")
    with pytest.raises(keyweld.Error, match="different Enum"):
        keyweld.build(right, on="k").probe(left, how="full")
    with pytest.raises(keyweld.Error, match="columns changed"):
        keyweld.join([left, right], right, on="k").to_polars()
    both = keyweld.join(left, right, left_on="k", right_on="k", how="full", ordered=True).to_polars()
    assert both.rows() == [("a", None), ("b", "b"), (None, "c")]
