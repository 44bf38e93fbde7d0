"""Hands out pandas' integer intervals as float intervals where they can be NULL, as `merge` does.

pandas has no missing value for integer intervals, and would read each NULL as an interval of two
meaningless numbers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import pandas as pd
import pyarrow as pa

from keyweld._columns import Capsule


def float_type(kind: pa.DataType) -> pa.DataType:
    """The type of float intervals that are closed on the same side."""
    return pa.array(pd.arrays.IntervalArray.from_breaks([0.0], closed=kind.closed)).type


def _replaced(schema: pa.Schema, places: Sequence[int], *, storage: bool = False) -> pa.Schema:
    for place in places:
        kind = float_type(schema.field(place).type)
        schema = schema.set(place, pa.field(schema.names[place], kind.storage_type if storage else kind))
    return schema


def float_schema(capsule: object, places: Sequence[int]) -> object:
    """The schema in `capsule`, with the columns at `places` changed."""
    return _replaced(
        pa.schema(SimpleNamespace(__arrow_c_schema__=lambda: capsule)), places
    ).__arrow_c_schema__()


def _cast(given: Any, places: Sequence[int]) -> Any:
    """A batch or a reader of batches, with the columns at `places` changed. It fails at a bound that no float holds."""
    return given.cast(_replaced(given.schema, places, storage=True)).cast(_replaced(given.schema, places))


def float_batches(batches: Iterator[object], places: Sequence[int]) -> Iterator[Any]:
    """The same for each batch."""
    return (_cast(pa.record_batch(batch), places) for batch in batches)


def float_stream(capsule: object, places: Sequence[int]) -> object:
    """The same for a stream."""
    reader = pa.RecordBatchReader.from_stream(Capsule(capsule))
    return _cast(reader, places).__arrow_c_stream__()
