"""A card's backbone as a PyTorch module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from vidlang.errors import UserError
from vidlang.features.cards import Card
from vidlang.features.weights import fetch_weights

Forward = Callable[[Any, Tensor], Tensor]


class Visual(nn.Module):
    """uint8 windows [batch, frames, height, width, 3] to rows [batch, width]. Normalisation runs on the device."""

    mean: Tensor
    std: Tensor

    def __init__(self, card: Card, network: nn.Module, forward: Forward) -> None:
        super().__init__()
        self.network, self.run = network, forward
        self.register_buffer("mean", 255 * torch.tensor(card.mean))
        self.register_buffer("std", 255 * torch.tensor(card.std))

    def forward(self, windows: Tensor) -> Tensor:
        pixels = (windows.float() - self.mean) / self.std
        return self.run(self.network, pixels.permute(0, 1, 4, 2, 3))  # [batch, frames, 3, height, width]


class Textual(nn.Module):
    """Token ids [batch, length] to vectors [batch, width]."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network: Any = network

    def forward(self, ids: Tensor) -> Tensor:
        return self.network.get_text_features(input_ids=ids).pooler_output


def _pretrained(card: Card) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network, report = transformers.AutoModel.from_pretrained(
            fetch_weights(card), use_safetensors=True, trust_remote_code=False, dtype=torch.float32,
            output_loading_info=True,
        )  # fmt: skip
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot load {card.weights} for the extractor {card.name!r}: {error}") from None
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{card.weights} lacks {len(missing)} weights, such as {missing[0]}. Give a whole checkpoint.")
    return network


def _transformers(card: Card) -> tuple[nn.Module, Forward]:
    network = _pretrained(card)
    if card.window > 1:
        return network, lambda network, pixels: network.get_video_features(pixel_values=pixels).pooler_output
    return network, lambda network, pixels: network.get_image_features(pixel_values=pixels[:, 0]).pooler_output


def visual(card: Card) -> nn.Module:
    return Visual(card, *_transformers(card)).eval()


def textual(card: Card) -> nn.Module:
    return Textual(_pretrained(card)).eval()
