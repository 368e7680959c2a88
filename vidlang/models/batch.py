"""What a network is fed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vidlang.features.rows import normalize


class Batch(NamedTuple):
    rows: Tensor  # [clips, length, width]
    weights: Tensor  # [clips, length]: each row's share of its clip, and 0 on padding
    texts: Tensor  # [texts, width]: the text tower's vectors of distinct sentences
    positives: Tensor  # [clips, texts]: True where the text may describe the clip

    def to(self, device: str) -> "Batch":
        return Batch(*(tensor.to(device) for tensor in self))


def pack_rows(clips: Sequence[np.ndarray], max_rows: int) -> tuple[Tensor, Tensor]:
    """Clips as normalised, padded rows and their weights.

    A longer clip is not cut: runs of neighbouring rows are averaged, so the weighted sum is the mean of all its rows.
    """
    length = min(max_rows, max(map(len, clips)))
    rows = np.zeros((len(clips), length, clips[0].shape[1]), np.float32)
    weights = np.zeros((len(clips), length), np.float32)
    for i, clip in enumerate(clips):
        unit = normalize(clip)
        if len(clip) <= length:
            rows[i, : len(clip)], weights[i, : len(clip)] = unit, 1 / len(clip)
        else:
            edges = np.arange(length + 1) * len(clip) // length
            sizes = np.diff(edges)
            rows[i], weights[i] = np.add.reduceat(unit, edges[:-1]) / sizes[:, None], sizes / len(clip)
    return torch.from_numpy(rows), torch.from_numpy(weights)
