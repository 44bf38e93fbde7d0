"""Turns what users pass as an input into Arrow streams."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, Protocol, TypeAlias

from keyweld import _native
from keyweld._columns import WITH_NULLS, WITHOUT_NULLS, Column, Columns, Dtype
from keyweld._native import Error
from keyweld._result import Joined


class ArrowStream(Protocol):
    """An object of the Arrow PyCapsule interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Input: TypeAlias = ArrowStream | Iterable[ArrowStream]

# The libraries whose `len` is stored. In others it may run a query.
_CHEAP_LENGTH = {"pyarrow", "polars", "pandas", "arro3"}

# The modules that convert each library's frames. Each imports its library.
_ENCODERS = {"pandas": "keyweld._from_pandas", "polars": "keyweld._polars"}


class Streams(NamedTuple):
    """One input, as stream capsules that follow each other."""

    first: object
    #: Returns the next capsule, or None at the end.
    more: Callable[[], object] | None = None
    rows: int | None = None
    #: No two such inputs can be open at once. `first` is then a function whose stream only gives the schema.
    exclusive: bool = False
    #: The places of text columns that hold numbers.
    untyped: Sequence[int] = ()


class OpenInput(NamedTuple):
    """An input of which no row has been read."""

    source: Streams | _native.Joined
    columns: Columns = None

    def without_source(self) -> OpenInput:
        """Only its columns, so that no generator stays alive for them."""
        return self._replace(source=Streams(None)) if isinstance(self.source, Streams) else self

    def dtypes(self, names: Sequence[str]) -> list[Dtype | None]:
        """Those of the columns with these names."""
        columns = self.columns or ()
        if isinstance(self.source, Streams):
            by_name = {dtype.name: dtype for _, dtype in columns if dtype}
        else:
            by_name = {
                name: dtype for name, (_, dtype) in zip(self.source.names(), columns, strict=True) if dtype
            }
        return [by_name.get(name) for name in names]


def open_input(given: Input, side: str) -> OpenInput:
    """Opens an input as far as its schema."""
    if isinstance(given, Joined):
        return OpenInput(given._native, given._columns())
    try:
        return _open(given)
    except Exception as cause:
        raise Error(f"the {side} input cannot be read: {cause}") from cause


def _open(given: Any) -> OpenInput:
    kind, export = type(given), _Exporter()
    if kind.__name__ == "DuckDBPyRelation":
        # A connection has one open result at a time, so the query starts only when it is read.
        return OpenInput(Streams(lambda: export(given.limit(0)), export.each(iter([given])), exclusive=True))
    if hasattr(given, "__arrow_c_stream__") or not _is_collection(given):
        first = export(given)
        counted = export.encoder or (
            kind.__module__.partition(".")[0] in _CHEAP_LENGTH and isinstance(given, Sized)
        )
        streams = Streams(first, None, len(given) if counted else None, untyped=export.untyped)
        return OpenInput(streams, export.encoder.columns if export.encoder else _arrow_columns(given))
    more = export.each(iter(given))
    first = more()
    if first is None:
        raise ValueError("it has no batch, and so no columns; give it one batch, which may be empty")
    # Later items may have NULLs where the first has none.
    columns = [Column(True, dtype) for _, dtype in export.encoder.columns] if export.encoder else None
    return OpenInput(Streams(first, more, untyped=export.untyped), columns)


def _is_collection(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, (str, bytes, Mapping))


def _is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the program does not use."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _arrow_columns(given: Any) -> Columns:
    if _is_instance(given, "pyarrow", "Table") or _is_instance(given, "pyarrow", "RecordBatch"):
        return [WITH_NULLS if column.null_count else WITHOUT_NULLS for column in given.columns]
    return None


class _Encoder(Protocol):
    """Turns the frames of one input into Arrow data. The first frame sets the attributes."""

    columns: list[Column]
    #: The places of text columns that hold numbers.
    untyped: list[int]

    def __call__(self, frame: Any, /) -> Any: ...


class _Exporter:
    """Turns the items of one input into stream capsules."""

    def __init__(self) -> None:
        self.encoder: _Encoder | None = None
        self._library: str | None = None

    @property
    def untyped(self) -> Sequence[int]:
        return self.encoder.untyped if self.encoder else ()

    def __call__(self, item: Any) -> object:
        for library, module in _ENCODERS.items():
            if _is_instance(item, library, "DataFrame"):
                if not self.encoder or library != self._library:
                    self.encoder = importlib.import_module(module).FrameEncoder()
                    self._library = library
                assert self.encoder
                item = self.encoder(item)
                break
        if not hasattr(item, "__arrow_c_stream__"):
            raise TypeError(f"{type(item).__name__} is not Arrow data (it has no __arrow_c_stream__)")
        return item.__arrow_c_stream__()

    def each(self, items: Iterator[object]) -> Callable[[], object]:
        """A function that returns the next item's capsule, or None at the end."""
        return lambda: next(map(self, items), None)
