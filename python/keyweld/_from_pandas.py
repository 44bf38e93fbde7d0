"""Turns pandas frames into Arrow tables, and records what it takes to turn each column back."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from keyweld._columns import Column, Dtype

#: How a column of positions travels. The engine lets no map be a key or be compared.
POSITIONS = pa.map_(pa.int8(), pa.int64())

_NOT_CONVERTIBLE = (pa.ArrowException, TypeError, ValueError, OverflowError)
# pyarrow keeps every value of an object column that pandas infers to be one of these.
_UNIFORM_OBJECTS = {"string", "bytes", "integer", "floating", "boolean", "empty"}
_CONTAINERS = (tuple, set, frozenset, np.ndarray)


class PandasDtype(Dtype):
    """The dtype of a pandas column. The frames of one input share it."""

    def __init__(self, label: Hashable, dtype: Any) -> None:
        self.label = label
        self.name = label.decode() if isinstance(label, bytes) else str(label)
        self.dtype = dtype
        values = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
        if isinstance(values, pd.PeriodDtype):
            self.unit = str(values)
        elif isinstance(values, pd.IntervalDtype):
            self.unit = f"intervals with closed={values.closed!r}"
            self.is_integer_interval = values.subtype.kind in "iu"
        #: Of an object column: what it has for NULL, and the type of its cells if Arrow has them as lists.
        self.missing: object = None
        self.container: type | None = None
        #: Of a categorical column: its categories in Arrow form.
        self.dictionary: pa.Array | None = None
        #: The values that positions refer to, frame by frame.
        self.parts: list[pd.Series] = []
        self._rows = 0

    def pandas_name(self) -> str | None:
        dtype = self.dtype
        if isinstance(dtype, pd.StringDtype):
            return f"string[{dtype.storage}]" if dtype.na_value is pd.NA else None
        if isinstance(dtype, pd.ArrowDtype):
            return _arrow_dtype_name(dtype)
        return str(dtype) if not self.is_numpy() and dtype.kind in "iufb" else None

    def is_numpy(self) -> bool:
        return isinstance(self.dtype, np.dtype)

    def encode(self, series: pd.Series, *, is_first: bool) -> pa.Array | pa.ChunkedArray:
        """The values of `series`, or their positions if the first frame's have no exact Arrow form."""
        if not self.read_by:
            try:
                return self._values(series)
            except _NOT_CONVERTIBLE as cause:
                if not is_first:
                    raise TypeError(f"column {self.name!r}: {cause}") from cause
                self.read_by, self.is_integer_interval = "to_pandas", False
        rows, first = len(series), self._rows
        self.parts.append(series)
        self._rows += rows
        offsets, keys = pa.array(np.arange(rows + 1, dtype=np.int32)), pa.array(np.zeros(rows, np.int8))
        mask = pa.array(series.isna().to_numpy(bool))
        return pa.MapArray.from_arrays(offsets, keys, np.arange(first, first + rows), POSITIONS, mask=mask)

    def _values(self, series: pd.Series) -> pa.Array | pa.ChunkedArray:
        dtype = series.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return self._categorical(series.array)
        if not isinstance(dtype, np.dtype):
            if isinstance(dtype, pd.DatetimeTZDtype):
                instants = series.array.tz_convert(None).to_numpy()
                return _sharing(
                    pa.array(instants, pa.timestamp(dtype.unit, dtype.tz), from_pandas=True), series
                )
            if not hasattr(dtype, "__from_arrow__"):
                raise TypeError(f"{dtype} has no Arrow form")
            if isinstance(dtype, (pd.PeriodDtype, pd.IntervalDtype)):
                return pa.array(series.array.copy())
            array = pa.array(series.array)
            return _sharing(array, series) if isinstance(array, pa.NumericArray) else array
        values = series.to_numpy()
        if dtype.kind == "O":
            return self._objects(values)
        if dtype.kind not in "iufbmM":
            raise TypeError(f"{dtype} has no Arrow form")
        # NaN is pandas' NULL. NumPy rules it out much faster than pyarrow makes a mask.
        has_nan = dtype.kind == "f" and len(values) > 0 and np.isnan(values.min())
        return _sharing(pa.array(values, from_pandas=bool(has_nan) or dtype.kind in "mM"), series)

    def _categorical(self, values: pd.Categorical) -> pa.Array | pa.ChunkedArray:
        categories = pd.Series(values.categories, dtype=values.categories.dtype)
        dictionary = PandasDtype(self.label, categories.dtype)._values(categories)
        if isinstance(dictionary, pa.ChunkedArray):
            dictionary = dictionary.combine_chunks()
        is_missing = values.codes < 0
        codes = pa.array(values.codes.copy(), mask=is_missing if is_missing.any() else None)
        if not converts_as_categories(dictionary.type):
            return dictionary.take(codes)
        if self.dictionary is None:
            self.dictionary = dictionary
        return pa.DictionaryArray.from_arrays(codes, dictionary, ordered=values.ordered, safe=False)

    def _objects(self, values: Any) -> pa.Array | pa.ChunkedArray:
        array = pa.array(values, from_pandas=True)
        if array.null_count:
            self.missing = values[array.is_null().index(True).as_py()]
        if pd.api.types.infer_dtype(values) in _UNIFORM_OBJECTS:
            return array
        present = values[array.is_valid().to_numpy(zero_copy_only=False)]
        kinds = set(map(type, present))
        self.container = next((kind for kind in _CONTAINERS if kinds == {kind}), None)
        is_vectors = self.container is np.ndarray and all(cell.dtype.kind in "iufb" for cell in present)
        if not is_vectors and not all(map(_is_same, present, array.drop_null().to_pylist())):
            raise ValueError("Arrow would change some of its values")
        return array


def converts_as_categories(kind: pa.DataType) -> bool:
    """From a dictionary, pyarrow gives pandas periods as numbers, and times without their zone."""
    return not (
        isinstance(kind, pa.BaseExtensionType) or pa.types.is_nested(kind) or getattr(kind, "tz", None)
    )


def _is_same(given: Any, converted: Any) -> bool:
    """Whether a Python value survived its conversion to Arrow and back."""
    if converted is None:
        return pd.isna(given) is True
    if isinstance(converted, dict):
        return given.keys() == converted.keys() and all(_is_same(given[k], v) for k, v in converted.items())
    if isinstance(converted, list):
        return len(given) == len(converted) and all(map(_is_same, given, converted))
    return bool(given == converted)


def _sharing(array: pa.Array, series: pd.Series) -> pa.Array:
    """`array`, keeping `series` alive. pandas then copies before it writes to the memory that they share."""
    validity, data = array.buffers()
    if data is None:
        return array
    buffers = [validity, pa.foreign_buffer(data.address, data.size, (data, series))]
    return pa.Array.from_buffers(array.type, len(array), buffers, array.null_count, array.offset)


def _arrow_dtype_name(dtype: pd.ArrowDtype) -> str | None:
    # "string[pyarrow]" names another dtype.
    name = "utf8[pyarrow]" if dtype.pyarrow_dtype == pa.string() else str(dtype)
    try:
        return name if pd.api.types.pandas_dtype(name) == dtype else None
    except (TypeError, ValueError, NotImplementedError):
        return None


def _labelled_columns(frame: pd.DataFrame) -> Iterator[tuple[Hashable, pd.Series]]:
    """The named levels of the index, and then the columns."""
    taken = None
    for level, label in enumerate(frame.index.names):
        if label is None:
            continue
        taken = taken or list(frame.columns)
        values = frame.index.get_level_values(level) if frame.index.nlevels > 1 else frame.index
        series = pd.Series(values, index=frame.index, dtype=values.dtype)
        # As after `set_index(drop=False)`.
        if label in frame.columns and series.equals(frame[label]):
            continue
        while label in taken:
            label = f"{label}_index"
        taken.append(label)
        yield label, series
    yield from frame.items()


class FrameEncoder:
    """Converts the frames of one input."""

    def __init__(self) -> None:
        self.columns: list[Column] = []
        self.untyped: list[int] = []
        self._dtypes: list[PandasDtype] | None = None

    def __call__(self, frame: pd.DataFrame) -> pa.Table:
        labelled = list(_labelled_columns(frame))
        is_first = self._dtypes is None
        dtypes = self._dtypes
        # The join refuses a frame with other columns than the first, and says how they differ.
        if dtypes is None or [dtype.label for dtype in dtypes] != [label for label, _ in labelled]:
            dtypes = [PandasDtype(label, series.dtype) for label, series in labelled]
        arrays = [
            dtype.encode(series, is_first=is_first)
            for dtype, (_, series) in zip(dtypes, labelled, strict=True)
        ]
        if is_first:
            self._dtypes = dtypes
            self.columns = [
                Column(array.null_count > 0, dtype) for array, dtype in zip(arrays, dtypes, strict=True)
            ]
        if not arrays:
            return pa.table([pa.nulls(len(frame))], [""]).select([])
        return pa.Table.from_arrays(arrays, [dtype.name for dtype in dtypes])
