"""Joins, and tables that many joins share."""

from __future__ import annotations

import datetime
import json
import numbers
import threading
import uuid
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from keyweld import _native
from keyweld._columns import check_keys
from keyweld._inputs import Input, OpenInput, open_input
from keyweld._native import Error
from keyweld._options import Names, Options, encode
from keyweld._result import Joined

if TYPE_CHECKING:
    from typing_extensions import Unpack


def join(left: Input, right: Input, on: Names | None = None, **options: Unpack[Options]) -> Joined:
    """Joins two inputs. The result is a lazy stream: see `Joined` for the ways to read it.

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
    encoded = encode(options, on=on)
    inputs = open_input(left, "left"), open_input(right, "right")
    _check_keys(*inputs, encoded)
    native = _native.join(encoded, inputs[0].source, inputs[1].source)
    may_pad = options.get("how") not in (None, "inner", "semi", "anti")
    return Joined(native, [columns for _, columns in inputs], may_pad=may_pad)


def _check_keys(left: OpenInput, right: OpenInput, options: str, table_options: str = "{}") -> None:
    """Checks the keys' dtypes, which the engine does not see. It checks all the rest."""
    columns = (*(left.columns or ()), *(right.columns or ()))
    if any(dtype and (dtype.unit or dtype.read_by) for _, dtype in columns):
        right_keys = _keys(table_options, "right_on") or _keys(options, "right_on")
        check_keys(left.dtypes(_keys(options, "left_on") or right_keys), right.dtypes(right_keys))


def _keys(options: str, side: str) -> list[str]:
    given = json.loads(options)
    names = given.get("on") or given.get(side) or []
    return list(map(str, names)) if isinstance(names, list) else [str(names)]


def build(right: Input, on: Names | None = None, **options: Unpack[Options]) -> Table:
    """Reads `right` now, and builds a table that many joins can probe.

    It takes the keys, `nulls_equal` and the resource options of `keyweld.join`.
    """
    encoded, opened = encode(options, on=on), open_input(right, "right")
    return Table(_native.build(encoded, opened.source), opened, encoded)


class Table:
    """The right side of any number of joins, from `keyweld.build`. Threads may share it."""

    def __init__(self, native: _native.Table, right: OpenInput, options: str) -> None:
        self._native = native
        self._right = right.without_source()
        self._options = options

    def probe(self, left: Input, on: Names | None = None, **options: Unpack[Options]) -> Joined:
        """A whole join of `left` with this table, with the options of `keyweld.join`.

        Keys, `nulls_equal` and resources that are left out are the table's.
        """
        encoded, opened = encode(options, on=on), open_input(left, "left")
        _check_keys(opened, self._right, encoded, self._options)
        return Joined(self._native.probe(encoded, opened.source), [opened.columns, self._right.columns])

    @property
    def stats(self) -> dict[str, Any]:
        """The metrics of the build, and how often the table was built and reused."""
        stats: dict[str, Any] = json.loads(self._native.stats())
        return stats


class TableCache:
    """Keeps the last table for as long as the values that it depends on stay the same.

    It takes the options of `keyweld.build`. Threads may share it.
    """

    def __init__(self, on: Names | None = None, **options: Unpack[Options]) -> None:
        self._options = encode(options, on=on)
        self._native = _native.TableCache(self._options)
        # Keeps `_right` in step with the cached table.
        self._lock = threading.Lock()
        self._right: OpenInput

    def get(self, values: Mapping[str, object], right: Input | Callable[[], Input]) -> Table:
        """The last table if `values` are the last call's. Else a new one, built from `right`.

        Args:
            values: The comparison values by name, such as `{"day": date(2024, 5, 1)}`.
            right: An input, or a function that returns one. It is used only for a new table.
        """
        texts = sorted((name, _text(name, value)) for name, value in values.items())

        def source() -> object:
            opened = open_input(right() if callable(right) else right, "right")
            self._right = opened.without_source()
            return opened.source

        with self._lock:
            return Table(self._native.get(texts, source), self._right, self._options)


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
