"""Turns what users pass as an input into Arrow streams."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple, Protocol, TypeAlias

from keyweld._native import Error, Joined


class ArrowStream(Protocol):
    """An object of the Arrow PyCapsule interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Input: TypeAlias = ArrowStream | Iterable[ArrowStream]

# Elsewhere `len` may run a query.
_CHEAP_LENGTH = {"pyarrow", "polars", "pandas", "arro3"}


class Streams(NamedTuple):
    """One input, as stream capsules that follow each other."""

    first: object
    #: Returns the next capsule, or None at the end.
    more: Callable[[], object] | None = None
    rows: int | None = None
    #: No two such inputs can be open at once. `first` is then a function whose stream only gives the schema.
    exclusive: bool = False


def streams(given: Input, side: str) -> Streams | Joined:
    """Opens an input as far as its schema."""
    if isinstance(given, Joined):
        return given
    try:
        return _open(given)
    except Exception as cause:
        raise Error(f"the {side} input cannot be read: {cause}") from cause


def _open(given: Any) -> Streams:
    kind = type(given)
    if kind.__name__ == "DuckDBPyRelation":
        # A connection has one open result at a time, so the query starts only when it is read.
        return Streams(lambda: _export(given.limit(0)), _exporter(iter([given])), exclusive=True)
    if hasattr(given, "__arrow_c_stream__") or not _is_collection(given):
        counted = kind.__module__.partition(".")[0] in _CHEAP_LENGTH and isinstance(given, Sized)
        return Streams(_export(given), None, len(given) if counted else None)
    more = _exporter(iter(given))
    first = more()
    if first is None:
        raise ValueError("it has no batch, and so no columns; give it one batch, which may be empty")
    return Streams(first, more)


def _is_collection(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, (str, bytes, Mapping))


def _exporter(parts: Iterator[object]) -> Callable[[], object]:
    return lambda: next(map(_export, parts), None)


def _export(part: Any) -> object:
    if not hasattr(part, "__arrow_c_stream__"):
        raise TypeError(f"{type(part).__name__} is not Arrow data (it has no __arrow_c_stream__)")
    return part.__arrow_c_stream__()
