"""Fast hash joins of Arrow data.

>>> joined = keyweld.join(orders, customers, on="customer_id", how="left")
>>> joined.to_pandas()

An input is anything with `__arrow_c_stream__` (pyarrow, Polars, pandas and DuckDB objects, or
another join's result), or an iterable of such things, like a generator of batches.
"""

from keyweld._hierarchy import hierarchy
from keyweld._inputs import Input
from keyweld._joins import Table, TableCache, build, join
from keyweld._native import Batch, Error, __version__
from keyweld._result import Joined

__all__ = [
    "Batch",
    "Error",
    "Input",
    "Joined",
    "Table",
    "TableCache",
    "__version__",
    "build",
    "hierarchy",
    "join",
]
