"""Arrow and numpy let go of Python's lock, so the pieces of a large table are read side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")
LEAST_ROWS = 50_000  # with fewer, the threads spend their time waiting for the lock


def each(function: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """`map` over the pieces of a table with so many rows. Of several errors, the first item's is raised."""
    if rows < LEAST_ROWS:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        return list(pool.map(function, items))
