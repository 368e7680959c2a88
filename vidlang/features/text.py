"""Sentences through an extractor's text tower."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vidlang.errors import UserError
from vidlang.features.cards import Card
from vidlang.features.devices import pick_device
from vidlang.features.runtime import load_encoder
from vidlang.features.tokenizer import TOKENIZER_FILE, Tokenizer
from vidlang.features.weights import fetch_weights


def tokenizer_file(card: Card) -> Path:
    return fetch_weights(card) / TOKENIZER_FILE


def no_text_tower(card: Card) -> UserError:
    return UserError(f"The extractor {card.name!r} has no text tower. Use one that has, such as siglip.")


class TextEncoder:
    def __init__(self, card: Card, tokenizer: Path | None = None) -> None:
        if card.text is None:
            raise no_text_tower(card)
        self.width = card.width
        self._tokenizer = Tokenizer(card.text, tokenizer or tokenizer_file(card))
        device = pick_device()
        self._encode = load_encoder(card, "textual", device)
        self._batch_size = 32 if device == "cpu" else 512

    def token_ids(self, texts: Sequence[str]) -> np.ndarray:
        return self._tokenizer(texts)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """float32 [texts, width], not normalised."""
        if not texts:
            return np.empty((0, self.width), np.float32)
        ids, inverse = np.unique(self.token_ids(texts), axis=0, return_inverse=True)
        batches = [self._encode(ids[i : i + self._batch_size]) for i in range(0, len(ids), self._batch_size)]
        return np.concatenate(batches)[inverse.ravel()]
