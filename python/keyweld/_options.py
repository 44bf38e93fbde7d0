"""The options' types, and their JSON form for the engine, which checks them."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from keyweld._native import Error

Names: TypeAlias = str | Sequence[str]
Kind: TypeAlias = Literal[
    "inner",
    "left",
    "right",
    "full",
    "semi",
    "anti",
    "right-semi",
    "right-anti",
    "mark",
    "not-in",
    "single",
    "cross",
]


class Resources(TypedDict, total=False):
    """The options that never change which rows come out."""

    threads: int | None
    batch_rows: int | None
    memory_limit: int | str | None
    spill: bool
    spill_dir: str | os.PathLike[str] | None
    disk_limit: int | str | None
    max_spill_rounds: int | None
    kernel: Literal["portable", "avx2", "avx512", "neon"] | None
    partitions: int | None
    prefetch: int | None
    queue_depth: int | None
    seed: int | None
    settings: str | os.PathLike[str] | None
    validate: bool


class Options(Resources, total=False):
    """The keyword arguments that `keyweld.join` describes."""

    left_on: Names | None
    right_on: Names | None
    how: Kind
    exists: bool
    condition: str | None
    filter: str | None
    select: Names | None
    nulls_equal: bool | Sequence[bool]
    suffix: str
    ordered: bool
    reorder: bool
    row_numbers: bool
    count_matches: bool
    build: Literal["auto", "left", "right"]


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    # A set has no order in which to pair keys.
    if isinstance(value, Iterable) and not isinstance(value, (bytes, set, frozenset)):
        return list(value)
    if hasattr(value, "__index__"):
        return operator.index(value)
    raise TypeError(f"{value!r} is not text, a number or a list")


_to_json = json.JSONEncoder(default=_plain, allow_nan=False).encode


def encode(options: Mapping[str, object], **more: object) -> str:
    """All options as one JSON object."""
    try:
        return _to_json({**options, **more})
    except (TypeError, ValueError) as cause:
        raise Error(f"bad option: {cause}") from cause
