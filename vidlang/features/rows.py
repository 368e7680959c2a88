"""Feature rows and their times."""

from typing import NamedTuple

import numpy as np


class Rows(NamedTuple):
    """A video's rows in time order: `start` and `end` in seconds, and `vectors` [rows, width]."""

    start: np.ndarray
    end: np.ndarray
    vectors: np.ndarray

    @classmethod
    def regular(cls, vectors: np.ndarray, row_seconds: float, duration: float = np.inf) -> "Rows":
        """Consecutive rows from time zero, as float16. The last one stops at `duration`."""
        with np.errstate(over="ignore"):
            stored = vectors.astype(np.float16)
        if not np.isfinite(stored).all():
            raise ValueError("its features hold NaN, infinity or values beyond float16's range (65,504)")
        edges = np.arange(len(vectors) + 1) * row_seconds
        return cls(edges[:-1], np.maximum(np.minimum(edges[1:], duration), edges[:-1]), stored)

    def columns(self) -> dict[str, np.ndarray]:
        return {"start": self.start, "end": self.end, "vector": self.vectors}

    def within(self, start: float, end: float) -> slice:
        """The rows whose middle lies in the span; if there are none, the one nearest to the span's middle."""
        first, last = np.searchsorted((self.start + self.end) / 2, [start, end])
        if first < last:
            return slice(int(first), int(last))
        nearest = min(int(np.searchsorted(self.end, (start + end) / 2, side="right")), len(self.end) - 1)
        return slice(nearest, nearest + 1)

    def over(self, other: "Rows") -> np.ndarray:
        """These rows on another extractor's clock: for each of its rows, the mean of these, weighted by shared time."""
        aligned = np.empty((len(other.start), self.vectors.shape[1]), np.float32)
        firsts, lasts = np.searchsorted(self.end, other.start, side="right"), np.searchsorted(self.start, other.end)
        for i, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
            shared = np.minimum(self.end[first:last], other.end[i]) - np.maximum(self.start[first:last], other.start[i])
            if shared.sum() > 0:
                aligned[i] = shared / shared.sum() @ self.vectors[first:last]
            else:  # one stream may end a moment before the other
                aligned[i] = self.vectors[min(first, len(self.vectors) - 1)]
        return aligned


def miscount(rows: int, row_seconds: float, duration: float) -> str:
    """Why so many rows cannot belong to a video of that length, or nothing if they can."""
    expected = duration / row_seconds
    if abs(rows - expected) <= max(2, 0.02 * expected):
        return ""
    rate = f"{1 / row_seconds:g} per second"
    return f"there are {rows} rows, but a video of {duration:.1f} s has about {expected:.0f} at {rate}"


def normalize(vectors: np.ndarray) -> np.ndarray:
    """float32 vectors of unit length; a zero vector stays zero."""
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
