"""Building and joining tables of millions of rows in little memory."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

CHUNK_ROWS = 50_000


def gather(rows: Iterable[Sequence[object]], types: Mapping[str, type]) -> pd.DataFrame:
    """Rows of `str` and `int` as a table. It converts chunks, as Python's strings are several times Arrow's size."""
    schema = pa.schema({name: pa.large_string() if kind is str else pa.int64() for name, kind in types.items()})
    remaining = iter(rows)
    batches = []
    # One flat list: keeping the rows themselves would set off the garbage collector again and again.
    while cells := list(chain.from_iterable(islice(remaining, CHUNK_ROWS))):
        batches.append(pa.record_batch([cells[n :: len(schema)] for n in range(len(schema))], schema=schema))
    release_memory()
    return pa.Table.from_batches(batches, schema).to_pandas()


def positions(keys: pd.Series | pd.Index, among: pd.Series | pd.Index) -> np.ndarray:
    """Where each key first occurs in `among`, or -1. pandas would turn every string into a Python object for this."""
    release_memory()  # the hash table is the largest allocation of all
    found = pc.index_in(pa.array(keys.array, pa.large_string()), value_set=pa.array(among.array, pa.large_string()))
    return found.fill_null(-1).to_numpy().astype(np.int64)


def present(keys: pd.Series | pd.Index, among: pd.Series | pd.Index) -> np.ndarray:
    """Which keys occur in `among`."""
    return np.ones(len(keys), bool) if keys.array.equals(among.array) else positions(keys, among) >= 0


def rows_of(table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    """`table.loc[ids]` for ids that are all there, and without a copy if they are the whole table."""
    return table[:] if table.index.equals(ids) else table.iloc[positions(ids, table.index)]


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    """`table.sort_index()`, without a copy if it is sorted already."""
    ids = table.index.array
    return table if (ids[:-1] <= ids[1:]).all() else table.iloc[ids.argsort()]


def release_memory() -> None:
    """Returns what Arrow has freed to the system, so that Python's own objects can use it."""
    pa.default_memory_pool().release_unused()
