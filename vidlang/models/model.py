"""A model ready for use: a trained one, or an extractor with a text tower."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from vidlang.errors import UserError, unknown
from vidlang.features.cards import Card, load_card, names_card
from vidlang.features.devices import pick_device
from vidlang.features.extraction import Extracted, Extractors
from vidlang.features.rows import normalize
from vidlang.features.text import TextEncoder, no_text_tower
from vidlang.features.weights import pinned
from vidlang.models import folder as files
from vidlang.models.settings import ModelSettings
from vidlang.settings import shipped
from vidlang.video.isolated import Decoder


class Towers(Protocol):
    """Maps stored features into the joint space, as float32 unit vectors."""

    def embed_clips(self, clips: Sequence[np.ndarray]) -> np.ndarray: ...

    def embed_texts(self, vectors: np.ndarray) -> np.ndarray: ...


class MeanPooling:
    def embed_clips(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        return normalize(np.stack([normalize(rows).mean(axis=0) for rows in clips]))

    def embed_texts(self, vectors: np.ndarray) -> np.ndarray:
        return normalize(vectors)


@dataclass
class Model:
    """Texts and videos as unit vectors whose dot product is their score. A zero-shot model has no `folder`."""

    name: str
    card: Card
    towers: Towers
    folder: Path | None = None

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.card, self.folder and self.folder / files.TOKENIZER)

    @cached_property
    def _extractors(self) -> Extractors:
        return Extractors(pick_device())

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width]."""
        if isinstance(texts, str):
            raise UserError("encode_text takes a list of sentences. Write encode_text([sentence]).")
        return self.towers.embed_texts(self.text_encoder(list(texts)))

    def encode_video(self, path: str | PathLike[str]) -> np.ndarray:
        """[width], for the whole file."""
        with Decoder() as decoder:
            steps = self._extractors.extract(decoder, fspath(path), [self.card])
            result = next(step for step in steps if isinstance(step, Extracted))
        if result.summary.partial:
            warnings.warn(f"{fspath(path)}: {result.summary.partial}", stacklevel=2)
        return self.towers.embed_clips([result.rows[self.card.name].vectors])[0]


def zero_shot(card: Card) -> Model:
    if card.text is None:
        raise no_text_tower(card)
    return Model(card.name, card, MeanPooling())


def build_network(settings: ModelSettings, card: Card, weights: Path | None = None) -> Any:
    """A network on the CPU. `weights` must fit it exactly."""
    import safetensors.torch

    from vidlang.models.towers import ResidualTowers

    network = ResidualTowers(settings, card.width)
    if weights:
        try:
            network.load_state_dict(safetensors.torch.load_file(weights))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise UserError(f"{weights} is damaged or does not fit the model's settings: {error}") from None
    return network


def load_model(path: str | PathLike[str]) -> Model:
    """The model in a folder, or an extractor with a text tower (`"siglip"`) for zero-shot use."""
    folder = Path(path).expanduser().absolute()
    if (folder / files.CONFIG).is_file():
        config = files.read_config(folder)
        if not (folder / files.WEIGHTS).is_file():
            raise UserError(f"{folder} has no weights yet. Run `vidlang train` again to finish it.")
        card = files.extractor_of(folder)
        settings = ModelSettings.parse(config["recipe"]["model"], folder)
        return Model(folder.name, card, build_network(settings, card, folder / files.WEIGHTS).eval(), folder)
    if names_card(fspath(path)):
        return zero_shot(pinned(load_card(fspath(path))))
    raise unknown("model", fspath(path), [name for name in shipped("extractors") if load_card(name).text])
