"""Polars frames in and out. Arrow carries all their dtypes but 128-bit integers and objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from keyweld._columns import WITH_NULLS, WITHOUT_NULLS, Capsule, Column, Dtype, StructDtype
from keyweld._native import Error

_WIDE_INTEGERS = {"Int128", "UInt128"}
# The dtypes that need a closer look.
_SPECIAL = {*_WIDE_INTEGERS, "Object", "List", "Array", "Struct", "Map"}


class PolarsDtype(Dtype):
    """The dtype of a Polars column that travels as another. The frames of one input share it."""

    def __init__(self, series: pl.Series) -> None:
        self.name, self.dtype = series.name, series.dtype
        self.is_wide_integer = type(self.dtype).__name__ in _WIDE_INTEGERS
        #: The objects that positions refer to.
        self.objects: list[object] = []
        #: The dtype that it travels as.
        self.carrier = _without_wide_integers(self.dtype, pl.Decimal(38, 0))
        if self.dtype == pl.Object:
            # The engine lets no map be a key or be compared.
            self.read_by, self.carrier = "to_polars", pl.Map(pl.Int64, pl.Int64)

    def encode(self, series: pl.Series, *, is_first: bool) -> pl.Series:
        """`series` as the carrier, which the first frame decides."""
        if series.dtype != self.dtype:
            raise TypeError(f"column {self.name!r} changed from {self.dtype} to {series.dtype}")
        if self.read_by:
            return self._positions(series)
        try:
            return series.cast(self.carrier)
        except pl.exceptions.InvalidOperationError:
            if not is_first:
                raise
            # Polars has no decimal of 39 digits.
            self.carrier = _without_wide_integers(self.dtype, pl.String())
            return series.cast(self.carrier)

    def _positions(self, series: pl.Series) -> pl.Series:
        positions = pl.int_range(len(self.objects), len(self.objects) + len(series))
        self.objects += series.to_list()
        entries = pl.concat_list(pl.struct(key=positions, value=positions)).cast(self.carrier)
        return pl.select(pl.when(series.is_not_null()).then(entries).alias(series.name)).to_series()


def _without_wide_integers(dtype: Any, other: pl.DataType) -> Any:
    """`dtype` with `other` for each 128-bit integer in it."""
    kind = type(dtype).__name__
    if kind == "List":
        return pl.List(_without_wide_integers(dtype.inner, other))
    if kind == "Array":
        return pl.Array(_without_wide_integers(dtype.inner, other), dtype.size)
    if kind == "Struct":
        return pl.Struct({field.name: _without_wide_integers(field.dtype, other) for field in dtype.fields})
    if kind == "Map":
        return pl.Map(_without_wide_integers(dtype.key, other), _without_wide_integers(dtype.value, other))
    return other if kind in _WIDE_INTEGERS else dtype


def _needs_carrier(dtype: pl.DataType) -> bool:
    return type(dtype).__name__ in _SPECIAL and (
        dtype == pl.Object or _without_wide_integers(dtype, pl.String()) != dtype
    )


class FrameEncoder:
    """Converts the frames of one input."""

    def __init__(self) -> None:
        self.columns: list[Column] = []
        self.untyped: list[int] = []
        self._carried: dict[str, PolarsDtype] | None = None

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        is_first = self._carried is None
        if self._carried is None:
            self._carried = {}
            for series, dtype in zip(frame.get_columns(), frame.dtypes, strict=True):
                column = WITH_NULLS if series.has_nulls() else WITHOUT_NULLS
                if _needs_carrier(dtype):
                    carried = self._carried[series.name] = PolarsDtype(series)
                    column = column._replace(dtype=carried)
                self.columns.append(column)
        if not self._carried:
            return frame
        carriers = [dtype.encode(frame[name], is_first=is_first) for name, dtype in self._carried.items()]
        self.untyped = [
            frame.get_column_index(series.name) for series in carriers if series.dtype == pl.String
        ]
        return frame.with_columns(carriers)


def to_frame(stream: Capsule, dtypes: Sequence[Dtype | None] | None) -> pl.DataFrame:
    """`dtypes` has an entry for each column, or is None if none came from a frame."""
    frame = pl.DataFrame(stream)
    for place, dtype in enumerate(dtypes or ()):
        if isinstance(dtype, (PolarsDtype, StructDtype)):
            frame.replace_column(place, _decode(frame.to_series(place), dtype))
    return frame


def _decode(series: pl.Series, origin: Dtype) -> pl.Series:
    if isinstance(origin, PolarsDtype) and origin.read_by:
        entries = series.cast(pl.List(pl.Struct({"key": pl.Int64, "value": pl.Int64})))
        positions = entries.list.first().struct.field("value")
        objects = [None if position is None else origin.objects[position] for position in positions]
        return pl.Series(series.name, objects, pl.Object)
    return series.cast(_restored(series.dtype, origin))


def _restored(dtype: Any, origin: Dtype | None) -> Any:
    if isinstance(origin, StructDtype):
        fields = zip(dtype.fields, origin.fields, strict=True)
        return pl.Struct({field.name: _restored(field.dtype, inner) for field, inner in fields})
    if isinstance(origin, PolarsDtype) and origin.read_by:
        raise Error(f"Polars has no struct of objects; pass flat=True, or leave out {origin.name!r}")
    return origin.dtype if isinstance(origin, PolarsDtype) else dtype
