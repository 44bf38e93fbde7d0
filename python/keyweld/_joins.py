"""Joins, and tables that many joins share."""

from __future__ import annotations

import datetime
import numbers
import uuid
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from keyweld import _native
from keyweld._inputs import Input, streams
from keyweld._native import Error, Joined
from keyweld._options import Names, Options, encode

if TYPE_CHECKING:
    from typing_extensions import Unpack


def join(left: Input, right: Input, on: Names | None = None, **options: Unpack[Options]) -> Joined:
    """Joins two inputs. The result is a lazy stream: pass it to `pyarrow.table`, Polars or DuckDB.

    Bad options and key types raise `keyweld.Error` here. Errors in the data come while the
    result is read. `None` gives any option its default.

    Args:
        on: The key column, or a list of them, with the same names on both sides.
        left_on, right_on: Each side's keys, in place of `on`. Both sides' columns are kept.
        how: "inner" (default), "left", "right", "full", "semi", "anti", "right-semi",
            "right-anti", "mark", "not-in", "single" or "cross".
        exists: Makes the mark of a "mark" join the two-valued EXISTS.
        condition: An extra ON condition in SQL, such as "left.day < right.day".
        filter: A WHERE in SQL on the joined rows.
        select: The output columns. Default: all.
        nulls_equal: Whether NULL matches NULL; one value, or one for each key. Default: False.
        suffix: Added to a right column's name until it is unique. Default: "_right".
        ordered: Keeps the left order. With `reorder`, such a join may also build the left side.
        row_numbers: Adds the columns `left_row` and `right_row`.
        count_matches: Fills `stats["left_rows_matched"]` for every kind.
        build: The side that goes into the hash table: "auto" (default), "left" or "right".
        threads: The most threads at work. Default: the CPUs that the process may use.
        batch_rows: The most rows in an output batch.
        memory_limit: Bytes, or text such as "256MiB". Default: a process-wide budget.
        spill: Whether a join that does not fit goes to disk. Default: True.
        spill_dir, disk_limit, max_spill_rounds: Where, how much and how deep it spills.
        kernel, partitions, prefetch, queue_depth, seed: For tuning.
        settings: A file of options, as `keyweld tune` writes it.
        validate: Checks every offset, code and text of the inputs. Default: False.
    """
    return _native.join(encode(options, on=on), streams(left, "left"), streams(right, "right"))


def build(right: Input, on: Names | None = None, **options: Unpack[Options]) -> Table:
    """Reads `right` now, and builds a table that many joins can probe.

    It takes the keys, `nulls_equal` and the resource options of `keyweld.join`.
    """
    return Table(_native.build(encode(options, on=on), streams(right, "right")))


class Table:
    """The right side of any number of joins, from `keyweld.build`. Threads may share it."""

    def __init__(self, native: _native.Table) -> None:
        self._native = native

    def probe(self, left: Input, on: Names | None = None, **options: Unpack[Options]) -> Joined:
        """A whole join of `left` with this table, with the options of `keyweld.join`.

        Keys, `nulls_equal` and resources that are left out are the table's.
        """
        return self._native.probe(encode(options, on=on), streams(left, "left"))

    @property
    def stats(self) -> dict[str, Any]:
        """The figures of the build, and how often the table was built and reused."""
        return self._native.stats


class TableCache:
    """Keeps the last table for as long as the values that it depends on stay the same.

    It takes the options of `keyweld.build`. Threads may share it.
    """

    def __init__(self, on: Names | None = None, **options: Unpack[Options]) -> None:
        self._native = _native.TableCache(encode(options, on=on))

    def get(self, values: Mapping[str, object], right: Input | Callable[[], Input]) -> Table:
        """The last table if `values` are the last call's. Else a new one, built from `right`.

        Args:
            values: The comparison values by name, such as `{"day": date(2024, 5, 1)}`.
            right: An input, or a function that returns one. It is used only for a new table.
        """
        texts = sorted((name, _text(name, value)) for name, value in values.items())
        return Table(self._native.get(texts, lambda: streams(right() if callable(right) else right, "right")))


# The `repr` of another type may be the same for different values.
_COMPARABLE = (
    type(None),
    numbers.Number,
    str,
    bytes,
    uuid.UUID,
    datetime.date,
    datetime.time,
    datetime.timedelta,
)


def _text(name: str, value: object) -> str:
    if isinstance(value, (tuple, list)):
        return "[" + ", ".join(_text(name, item) for item in value) + "]"
    if not isinstance(value, _COMPARABLE):
        kind = type(value).__name__
        raise Error(
            f"comparison value {name!r} is a {kind}; give a number, text, date, time or a list of them"
        )
    return repr(value)
