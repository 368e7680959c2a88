"""Two towers that start as an image-text model and learn a residual on each side."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vidlang.models.batch import pack_rows
from vidlang.models.settings import ModelSettings
from vidlang.models.transformer import Encoder, RowEmbedding


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class ResidualTowers(nn.Module):
    """Every residual starts at zero, so the untrained network is mean-pooled zero-shot retrieval."""

    def __init__(self, settings: ModelSettings, row_width: int) -> None:
        super().__init__()
        self.max_rows = settings.max_rows
        self.embedding = RowEmbedding(row_width, settings.width, settings.max_rows)
        self.encoder = Encoder(settings.width, settings.layers, settings.heads, settings.dropout)
        self.temporal_residual = _zero_linear(settings.width, row_width)
        self.video_residual = _zero_linear(row_width, row_width)
        self.text_residual = _zero_linear(row_width, row_width)
        self.input_dropout = nn.Dropout(settings.input_dropout)
        self.log_scale = nn.Parameter(torch.tensor(-math.log(settings.temperature)))

    def video(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Unit vectors [clips, width] from the output of `pack_rows`."""
        states = self.encoder(self.embedding(rows), weights > 0)
        mean = self.input_dropout(functional.normalize((rows * weights[..., None]).sum(1), dim=-1))
        # Rows have unit length and states unit variance; the division lets one learning rate suit both residuals.
        temporal = (states * weights[..., None]).sum(1) / math.sqrt(states.shape[-1])
        return functional.normalize(mean + self.video_residual(mean) + self.temporal_residual(temporal), dim=-1)

    def text(self, vectors: Tensor) -> Tensor:
        """Unit vectors [texts, width] from the text tower's vectors."""
        unit = self.input_dropout(functional.normalize(vectors.float(), dim=-1))
        return functional.normalize(unit + self.text_residual(unit), dim=-1)

    @torch.no_grad()
    def embed_clips(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        rows, weights = pack_rows(clips, self.max_rows)
        return self.video(rows.to(self.log_scale.device), weights.to(self.log_scale.device)).cpu().numpy()

    @torch.no_grad()
    def embed_texts(self, vectors: np.ndarray) -> np.ndarray:
        return self.text(torch.tensor(vectors, device=self.log_scale.device)).cpu().numpy()
