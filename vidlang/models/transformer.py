"""The transformer that every model is built from."""

from torch import Tensor, nn
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, states: Tensor, valid: Tensor) -> Tensor:
        """`states` is [batch, length, width]; `valid` is [batch, length], and False on padding."""
        # [3, batch, heads, length, width / heads]
        query, key, value = self.query_key_value(states).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, valid[:, None, None])
        return self.output(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    """BERT's layer: attention, then a feed-forward network, each normalised after its residual sum."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.attention_norm = nn.LayerNorm(width, eps=1e-12)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.feed_forward_norm = nn.LayerNorm(width, eps=1e-12)
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, valid: Tensor) -> Tensor:
        states = self.attention_norm(states + self.dropout(self.attention(states, valid)))
        return self.feed_forward_norm(states + self.dropout(self.feed_forward(states)))


class Encoder(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(width, heads, dropout) for _ in range(layers))

    def forward(self, states: Tensor, valid: Tensor) -> Tensor:
        for layer in self.layers:
            states = layer(states, valid)
        return states


class RowEmbedding(nn.Module):
    """Feature rows [batch, length, row width] as transformer inputs, with learned positions."""

    def __init__(self, row_width: int, width: int, max_rows: int) -> None:
        super().__init__()
        self.projection = nn.Linear(row_width, width)
        self.positions = nn.Embedding(max_rows, width)
        self.norm = nn.LayerNorm(width, eps=1e-12)
        nn.init.normal_(self.positions.weight, std=0.02)

    def forward(self, rows: Tensor) -> Tensor:
        return self.norm(self.projection(rows) + self.positions.weight[: rows.shape[1]])
