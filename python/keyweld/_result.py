"""The result of a join, and the ways to read it."""

from __future__ import annotations

import json as json_module
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from keyweld import _native
from keyweld._columns import (
    WITH_NULLS,
    Capsule,
    Column,
    Columns,
    Dtype,
    check_readable,
    pandas_metadata,
    trace,
)

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa


class Joined:
    """The result of a join: a lazy Arrow stream that can be read once.

    Read it with `to_arrow`, `to_pandas` or `to_polars`, or pass it to DuckDB, to another join, or to
    anything else that takes an Arrow stream.
    """

    def __init__(self, native: _native.Joined, inputs: Sequence[Columns], *, may_pad: bool = True) -> None:
        self._native = native
        self._inputs = inputs
        self._may_pad = may_pad
        self._traced: list[Column] | None = None

    def to_arrow(self) -> pa.Table:
        """Reads the whole result into a pyarrow table."""
        import pyarrow as pa

        stream = self._native.read_all(self._metadata("to_arrow"))
        return pa.table(Capsule(self._with_float_intervals(stream)))

    def to_pandas(self) -> pd.DataFrame:
        """Reads the whole result into a pandas frame, with the inputs' dtypes. It needs pyarrow.

        A NumPy integer or Boolean column that gains NULLs becomes its nullable dtype.
        """
        import pyarrow as pa

        from keyweld._to_pandas import to_frame

        dtypes = self._readable_dtypes("to_pandas")
        return to_frame(pa.table(Capsule(self._native.read_all(None))), dtypes)

    def to_polars(self) -> pl.DataFrame:
        """Reads the whole result into a Polars frame, with the inputs' dtypes."""
        from keyweld._polars import to_frame

        dtypes = self._readable_dtypes("to_polars")
        return to_frame(Capsule(self._native.read_all(None)), dtypes)

    def batches(self) -> Iterator[_native.Batch]:
        """Reads the result batch by batch. A failure is raised as `keyweld.Error`."""
        batches = self._native.batches(self._metadata("batches"))
        if places := self._padded_integer_intervals():
            from keyweld._intervals import float_batches

            return float_batches(batches, places)
        return batches

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The Arrow PyCapsule interface. It may be called any number of times until a batch is read."""
        return self._with_float_intervals(self._native.stream(self._metadata("stream")))

    def __arrow_c_schema__(self) -> object:
        """The Arrow PyCapsule interface, for `pyarrow.schema(result)`."""
        schema = self._native.schema(self._metadata("stream"))
        if places := self._padded_integer_intervals():
            from keyweld._intervals import float_schema

            return float_schema(schema, places)
        return schema

    def cancel(self) -> None:
        """Ends the join with an error for its reader. Any thread may call it."""
        self._native.cancel()

    @property
    def columns(self) -> list[str]:
        """The names of the output columns."""
        return self._native.names()

    @property
    def stats(self) -> dict[str, Any]:
        """The metrics so far, and the settings really used. Complete once the stream has ended."""
        stats: dict[str, Any] = json_module.loads(self._native.stats())
        return stats

    def explain(self, *, analyze: bool = False, json: bool = False) -> str:
        """The plan as a text tree, or as JSON text. It runs nothing.

        With `analyze` it has the metrics so far and advice, so read the result first.
        """
        return self._native.explain(analyze, json)

    def __repr__(self) -> str:
        return f"<keyweld.Joined {self.columns!r}>"

    def _columns(self) -> list[Column]:
        """Worked out when first needed, since it takes a second planning of the join."""
        if self._traced is None:
            self._traced = trace(self._native, self._inputs)
        return self._traced

    def _has_dtypes(self) -> bool:
        return any(column.dtype for columns in self._inputs for column in columns or ())

    def _readable_dtypes(self, method: str) -> list[Dtype | None] | None:
        """None if no input had any."""
        if not self._has_dtypes():
            return None
        dtypes = [column.dtype for column in self._columns()]
        for dtype in dtypes:
            check_readable(dtype, method)
        return dtypes

    def _metadata(self, method: str) -> str | None:
        has_nulls = (columns is None or WITH_NULLS in columns for columns in self._inputs)
        if self._readable_dtypes(method) or self._may_pad or any(has_nulls):
            return pandas_metadata(self._native, self._columns())
        return None

    def _padded_integer_intervals(self) -> list[int]:
        columns = enumerate(self._traced or ())
        return [at for at, (nulls, dtype) in columns if nulls and dtype and dtype.is_integer_interval]

    def _with_float_intervals(self, stream: object) -> object:
        if places := self._padded_integer_intervals():
            from keyweld._intervals import float_stream

            return float_stream(stream, places)
        return stream
