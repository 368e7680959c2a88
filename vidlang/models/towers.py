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

# Adam moves every parameter at about the same pace. A matrix moves its output through many parameters at once, and
# these vectors through few, so they are scaled up to let one learning rate suit all.
_GAIN_SCALE = 30
_SALIENCE_SCALE = 150


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Residual(nn.Module):
    """The identity, plus a gain for each dimension and a linear map that both start at zero."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(width))
        self.linear = _zero_linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        unit = functional.normalize(vectors.float(), dim=-1)
        return unit * (1 + _GAIN_SCALE * self.gain) + self.linear(self.dropout(unit))


class ResidualTowers(nn.Module):
    """Everything that is learned starts at zero, so the untrained network is mean-pooled zero-shot retrieval."""

    def __init__(self, settings: ModelSettings, row_width: int) -> None:
        super().__init__()
        self.max_rows, self.row_dropout = settings.max_rows, settings.row_dropout
        self.embedding = RowEmbedding(row_width, settings.width, settings.max_rows)
        self.encoder = Encoder(settings.width, settings.layers, settings.heads, settings.dropout)
        self.temporal = _zero_linear(settings.width, row_width)
        self.salience = nn.Parameter(torch.zeros(row_width))
        self.video_residual = Residual(row_width, settings.residual_dropout)
        self.text_residual = Residual(row_width, settings.residual_dropout)
        self.log_scale = nn.Parameter(torch.tensor(-math.log(settings.temperature)))

    def video(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Unit vectors [clips, width] from the output of `pack_rows`."""
        if self.training:
            draws = torch.rand_like(weights) * (weights > 0)
            weights = weights * (draws >= draws.amax(1, keepdim=True).clamp(max=self.row_dropout))  # one row stays
        states = self.encoder(self.embedding(rows), weights > 0)
        shares = (weights.log() + _SALIENCE_SCALE * (rows @ self.salience)).softmax(1)[:, None]  # [clips, 1, length]
        pooled, context = (shares @ rows)[:, 0], (shares @ states)[:, 0] / math.sqrt(states.shape[-1])
        return functional.normalize(self.video_residual(pooled) + self.temporal(context), dim=-1)

    def text(self, vectors: Tensor) -> Tensor:
        """Unit vectors [texts, width] from the text tower's vectors."""
        return functional.normalize(self.text_residual(vectors), dim=-1)

    @torch.no_grad()
    def embed_clips(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        rows, weights = pack_rows(clips, self.max_rows)
        return self.video(rows.to(self.log_scale.device), weights.to(self.log_scale.device)).cpu().numpy()

    @torch.no_grad()
    def embed_texts(self, vectors: np.ndarray) -> np.ndarray:
        return self.text(torch.tensor(vectors, device=self.log_scale.device)).cpu().numpy()
