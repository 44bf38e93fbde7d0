"""Turns a result into a pandas frame whose columns have the dtypes that they came with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keyweld._columns import Dtype, StructDtype
from keyweld._from_pandas import PandasDtype, converts_as_categories
from keyweld._intervals import float_type


def to_frame(table: pa.Table, dtypes: Sequence[Dtype | None] | None) -> pd.DataFrame:
    """`dtypes` has an entry for each column, or is None if none came from a frame."""
    index = pd.RangeIndex(table.num_rows)
    labels: list[Any] = table.column_names
    plain, decoded = [], {}
    for place, column in enumerate(table.columns):
        dtype = dtypes[place] if dtypes else None
        if isinstance(dtype, PandasDtype) and dtype.name == labels[place]:
            labels[place] = dtype.label
        if _is_plain(column, dtype):
            plain.append(place)
        else:
            values = _decode(column, dtype)
            # pandas would infer another dtype for a bare array of objects.
            is_objects = values.dtype == object
            decoded[place] = pd.Series(values, index, object, copy=False) if is_objects else values
    frame = pd.DataFrame(decoded, index, copy=False) if decoded or not plain else None
    if plain:
        # pyarrow fills one block for each dtype, on all its threads.
        blocks = table.select(plain).rename_columns(list(map(str, plain))).to_pandas()
        if frame is None:
            frame = blocks
        else:
            places = [*plain, *decoded]
            frame = pd.concat([blocks, frame], axis=1, ignore_index=True)
            if places != sorted(places):
                frame = frame.take(np.argsort(places), axis=1)
    assert frame is not None
    frame.columns = labels
    return frame


def _is_plain(column: pa.ChunkedArray, dtype: Dtype | None) -> bool:
    """Whether it becomes a NumPy array of its own type."""
    if isinstance(dtype, PandasDtype) and (not dtype.is_numpy() or dtype.dtype.kind == "O"):
        return False
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return not column.null_count
    return bool(
        pa.types.is_floating(kind)
        or pa.types.is_duration(kind)
        or (pa.types.is_timestamp(kind) and not kind.tz)
    )


def _decode(column: pa.ChunkedArray, origin: Dtype | None) -> Any:
    """A NumPy or pandas array."""
    if isinstance(origin, StructDtype):
        return _records(column, origin.fields)
    if origin and origin.is_wide_integer:
        return _objects(None if value is None else int(value) for value in column.to_pylist())
    if not isinstance(origin, PandasDtype):
        return _by_arrow_type(column)
    dtype = origin.dtype
    if origin.read_by:
        positions = pc.map_lookup(column, pa.scalar(0, pa.int8()), "first").fill_null(-1).to_numpy()
        values = pd.concat(origin.parts)
        if values.dtype == object:
            return np.append(values.to_numpy(), _objects([origin.missing]))[positions]
        return pd.api.extensions.take(
            values.to_numpy() if origin.is_numpy() else values.array, positions, allow_fill=True
        )
    if isinstance(dtype, pd.CategoricalDtype):
        return _categorical(column, origin)
    if isinstance(dtype, pd.DatetimeTZDtype):
        values = dtype.__from_arrow__(column)
        # A single chunk is read without a copy, and cannot be written to.
        return values.copy() if column.num_chunks == 1 else values
    if isinstance(dtype, pd.IntervalDtype):
        return _by_arrow_type(column)
    if not origin.is_numpy():
        return dtype.__from_arrow__(column)
    return _object_cells(column, origin) if dtype.kind == "O" else _by_arrow_type(column)


def _by_arrow_type(column: pa.ChunkedArray) -> Any:
    """pyarrow's own choice of dtype, except where that would change a value."""
    kind = column.type
    if pa.types.is_run_end_encoded(kind):
        return _by_arrow_type(pc.run_end_decode(column))
    if pa.types.is_dictionary(kind) and not converts_as_categories(kind.value_type):
        return _by_arrow_type(
            pa.chunked_array([c.dictionary_decode() for c in column.chunks], kind.value_type)
        )
    if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return pd.array(np.empty(0, kind.to_pandas_dtype())).dtype.__from_arrow__(column)
    if getattr(kind, "extension_name", None) == "pandas.interval":
        return _intervals(column)
    if pa.types.is_nested(kind):
        return _objects(column.to_pylist())
    try:
        series = column.to_pandas()
    except (pa.ArrowException, ValueError, TypeError):
        # No other dtype holds a time of day in nanoseconds, or a date past the year 9999.
        return pd.arrays.ArrowExtensionArray(column)
    return series.to_numpy(copy=True) if isinstance(series.dtype, np.dtype) else series.array.copy()


def _intervals(column: pa.ChunkedArray) -> Any:
    kind = column.type
    if column.null_count and pa.types.is_integer(kind.subtype):
        floats = float_type(kind)
        try:
            column = column.cast(floats.storage_type).cast(floats)
        except pa.ArrowInvalid:
            # pandas has a missing value only for float intervals, and no float holds these bounds.
            rows = column.to_pylist()
            return _objects(row and pd.Interval(row["left"], row["right"], kind.closed) for row in rows)
    return column.type.to_pandas_dtype().__from_arrow__(column)


def _objects(values: Iterable[object]) -> Any:
    return np.fromiter(values, object)


def _object_cells(column: pa.ChunkedArray, origin: PandasDtype) -> Any:
    container = origin.container
    if container is np.ndarray or pa.types.is_string(column.type):
        values = (
            column.to_pandas(integer_object_nulls=True).to_numpy(object, copy=True)
            if container
            else column.to_numpy()
        )
    elif container:
        values = _objects(None if cell is None else container(cell) for cell in column.to_pylist())
    else:
        values = _objects(column.to_pylist())
    if column.null_count:
        values[column.is_null().to_numpy()] = origin.missing
    return values


def _records(column: pa.ChunkedArray, dtypes: Sequence[Dtype | None]) -> Any:
    """A dict for each row of a struct."""
    fields = []
    for values, dtype in zip(column.flatten(), dtypes, strict=True):
        cells = (
            pd.Series(_decode(values, dtype), dtype=object).to_numpy(copy=True)
            if dtype
            else _objects(values.to_pylist())
        )
        cells[values.is_null().to_numpy()] = None
        fields.append(cells)
    names = [field.name for field in column.type]
    rows = zip(column.is_valid().to_pylist(), *fields, strict=True)
    return _objects(dict(zip(names, row, strict=True)) if is_valid else None for is_valid, *row in rows)


def _categorical(column: pa.ChunkedArray, origin: PandasDtype) -> pd.Categorical:
    """With the categories that came in, and after them any that a full join's key or a later frame adds."""
    dtype = origin.dtype
    categories = dtype.categories

    def codes_of(values: Any) -> Any:
        """The code of each distinct value, and last that of NULL."""
        nonlocal categories
        values = pd.Index(values, dtype=values.dtype, tupleize_cols=False)
        # As objects, intervals are looked up by equality even if they overlap.
        known = categories.astype(object) if isinstance(categories, pd.IntervalIndex) else categories
        codes = known.get_indexer(values)
        is_new = codes < 0
        if is_new.any():
            codes[is_new] = np.arange(is_new.sum()) + len(categories)
            categories = categories.append(values[is_new])
        return np.append(codes, -1)

    if pa.types.is_dictionary(column.type):
        parts: list[Any] = [np.empty(0, np.int8)]
        dictionary, recoding = origin.dictionary, None
        for chunk in column.chunks:
            if not chunk.dictionary.equals(dictionary):
                dictionary = chunk.dictionary
                recoding = codes_of(_by_arrow_type(pa.chunked_array([dictionary])))
            indices = (chunk.indices.fill_null(-1) if chunk.null_count else chunk.indices).to_numpy()
            parts.append(indices if recoding is None else recoding[indices])
        codes = np.concatenate(parts)
    else:
        items = PandasDtype(origin.label, categories.dtype)
        items.container = tuple if pa.types.is_list(column.type) else None
        indices, distinct = pd.factorize(_decode(column, items))
        codes = codes_of(distinct)[indices]
    if categories is not dtype.categories:
        # Nothing says where the added values belong in an order.
        dtype = pd.CategoricalDtype(categories)
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
