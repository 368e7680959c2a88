"""Building tables of millions of rows in little memory."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice

import pandas as pd
import pyarrow as pa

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


def release_memory() -> None:
    """Returns what Arrow has freed to the system, so that Python's own objects can use it."""
    pa.default_memory_pool().release_unused()
