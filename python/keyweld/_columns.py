"""What Arrow does not say about a column, and how that follows the column through a join."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from keyweld._native import Error

if TYPE_CHECKING:
    from keyweld import _native


class Dtype:
    """The dtype that a frame's column came with."""

    #: The column's name in its input.
    name = ""
    #: Set if Arrow cannot hold the values, and the join carries their positions: the method that reads them.
    read_by: str | None = None
    #: What its stored values count, if they only compare with others that count the same.
    unit: str | None = None
    is_integer_interval = False
    #: Whether it is an integer of 128 bits, which travels as a decimal or as text.
    is_wide_integer = False

    def pandas_name(self) -> str | None:
        """The text from which pandas makes this dtype, unless pyarrow finds it from the Arrow type."""
        return None

    def is_numpy(self) -> bool:
        """Whether pandas held it in a NumPy or object array, which has no mask for NULLs."""
        return False


class StructDtype(Dtype):
    """A table of a hierarchy, as one column."""

    def __init__(self, fields: Sequence[Dtype | None]) -> None:
        self.fields = fields


class Column(NamedTuple):
    """A column of an input or of a result."""

    may_be_null: bool
    dtype: Dtype | None = None


WITH_NULLS, WITHOUT_NULLS = Column(True), Column(False)

#: None where nothing is known.
Columns = Sequence[Column] | None


class Capsule:
    """Offers the capsule of a stream to a library that wants an object."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._capsule


def trace(joined: _native.Joined, inputs: Sequence[Columns]) -> list[Column]:
    """The columns of a result, from those of its inputs."""
    given: list[Column] = []
    for columns, width in zip(inputs, joined.input_widths(), strict=True):
        given += columns or [WITH_NULLS] * width

    def dtype(origin: int | None, fields: Sequence[int | None] = ()) -> Dtype | None:
        if origin is not None:
            return given[origin].dtype
        dtypes = [dtype(field) for field in fields]
        return StructDtype(dtypes) if any(dtypes) else None

    origins = joined.origins([column.may_be_null for column in given])
    return [Column(may_be_null, dtype(origin, fields)) for origin, may_be_null, fields in origins]


def check_readable(dtype: Dtype | None, method: str) -> None:
    """Refuses to hand out positions in place of values."""
    if isinstance(dtype, StructDtype):
        for field in dtype.fields:
            check_readable(field, method)
    elif dtype and dtype.read_by not in (None, method):
        raise Error(
            f"column {dtype.name!r} holds values that Arrow cannot; "
            f"read the result with {dtype.read_by}(), or leave the column out with select"
        )


def check_keys(left: Sequence[Dtype | None], right: Sequence[Dtype | None]) -> None:
    """Refuses keys whose stored values would match where their real values do not."""
    for dtype in (*left, *right):
        if dtype and dtype.read_by:
            raise Error(f"column {dtype.name!r} holds values that Arrow cannot, so it cannot be a key")
    for one, other in zip(left, right, strict=False):
        if one and other and one.unit and other.unit and one.unit != other.unit:
            raise Error(
                f"the left key {one.name!r} ({one.unit}) cannot be compared with "
                f"the right key {other.name!r} ({other.unit}); convert one of them first"
            )


def pandas_metadata(joined: _native.Joined, columns: Sequence[Column]) -> str | None:
    """The schema metadata that makes pyarrow give pandas the right dtypes, if it needs any.

    Without it, pyarrow turns integers with a NULL into floats, which rounds those of 64 bits.
    """
    wanted: list[str | None] = []
    for (may_be_null, dtype), nullable in zip(columns, joined.nullable_dtypes(), strict=True):
        name = dtype.pandas_name() if dtype else None
        if not name and may_be_null and (nullable in ("Int64", "UInt64") or (dtype and dtype.is_numpy())):
            name = nullable
        wanted.append(name)
    if not any(wanted):
        return None
    by_name: dict[str, str | None] = {}
    for name, numpy_type in zip(joined.names(), wanted, strict=True):
        # An entry holds for every column of its name.
        by_name[name] = numpy_type if by_name.get(name, numpy_type) == numpy_type else None
    entries = [
        {"name": name, "field_name": name, "pandas_type": "object", "numpy_type": dtype, "metadata": None}
        for name, dtype in by_name.items()
        if dtype
    ]
    return json.dumps({"index_columns": [], "column_indexes": [], "columns": entries})
