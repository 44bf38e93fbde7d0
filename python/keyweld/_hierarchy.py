"""Joins of parent and child tables."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from keyweld import _native
from keyweld._inputs import Input, open_input
from keyweld._options import Names, Resources, encode
from keyweld._result import Joined

if TYPE_CHECKING:
    from typing_extensions import Unpack


def hierarchy(
    schema: str | os.PathLike[str] | Sequence[Mapping[str, object]],
    tables: Mapping[str, Input],
    *,
    how: Literal["nested", "left", "inner"] = "nested",
    on: Names = (),
    filter: str | None = None,
    ordered: bool = True,
    flat: bool = False,
    **resources: Unpack[Resources],
) -> Joined:
    """Joins tables of one hierarchy. The result has a nullable struct column for each table.

    Args:
        schema: A schema file, or its tables as dicts: `{"name": "A.B", "key": ["idb"]}`. A table
            may also have `shard_key`, `alias`, `condition` and `select`. Its `file` is not used.
        tables: The inputs by table name. The first is the target.
        how: "nested" keeps every target row, with sibling branches as a union. "left" follows
            one line of ancestors and descendants. "inner" joins any tables under one root.
        on: For "inner", the columns that all tables agree on, in place of the implied keys.
        filter: A WHERE in SQL on the result, with names such as `alias.column`.
        ordered: Keeps the target's order, and siblings in the order given.
        flat: Returns columns named `alias.column`, and no structs.
        resources: Those of `keyweld.join`, from `threads` on. They hold for the whole chain of joins.
    """
    described = encode({}, schema=schema)
    query = encode({}, tables=list(tables), how=how, on=on, filter=filter, ordered=ordered, flat=flat)
    inputs = [open_input(given, name) for name, given in tables.items()]
    native = _native.hierarchy(described, query, encode(resources), [source for source, _ in inputs])
    return Joined(native, [columns for _, columns in inputs])
