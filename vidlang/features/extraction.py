"""One video to rows: a single decode feeds every extractor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vidlang.features.cards import Card
from vidlang.features.rows import Rows
from vidlang.features.runtime import Encoder, load_encoder
from vidlang.video.isolated import Decoder
from vidlang.video.records import Summary, UnreadableVideo


@dataclass(frozen=True)
class Step:
    """Progress within a video: the share of the file read, and the seconds of video behind it."""

    share: float
    seconds: float


@dataclass(frozen=True)
class Extracted:
    rows: dict[str, Rows]
    summary: Summary


class _Stream:
    """Groups one extractor's frames into windows and encodes them in batches, whatever the chunks' sizes."""

    def __init__(self, card: Card, encode: Encoder, batch_frames: int) -> None:
        self.card, self._encode = card, encode
        self._batch = card.window * max(1, batch_frames // card.window)
        self._waiting: list[np.ndarray] = []
        self._vectors: list[np.ndarray] = []
        self.seconds = 0.0

    def add(self, frames: np.ndarray) -> None:
        self.seconds += len(frames) / self.card.fps
        for frame in frames:
            self._waiting.append(frame)
            if len(self._waiting) == self._batch:
                self._flush()

    def finish(self, duration: float) -> Rows:
        if self._waiting:
            self._waiting += [self._waiting[-1]] * (-len(self._waiting) % self.card.window)
            self._flush()
        return Rows.regular(np.concatenate(self._vectors), self.card.row_seconds, duration)

    def _flush(self) -> None:
        frames = np.stack(self._waiting)
        self._waiting = []
        self._vectors.append(self._encode(frames.reshape(-1, self.card.window, *frames.shape[1:])))


class Extractors:
    """Backbones, each loaded once and on first use."""

    def __init__(self, device: str, threads: int = 0) -> None:
        self._device, self._threads = device, threads
        self._batch_frames = 8 if device == "cpu" else 128
        self._encoders: dict[str, Encoder] = {}

    def extract(
        self, decoder: Decoder, path: str, cards: Sequence[Card], language: str | None = None
    ) -> Iterator[Step | Extracted]:
        """Progress, then the result. Raises `UnreadableVideo`."""
        streams = [_Stream(card, self._encoder(card), self._batch_frames) for card in cards]
        for item in decoder.decode(path, [card.sampling for card in cards], language):
            if isinstance(item, Summary):
                try:
                    rows = {stream.card.name: stream.finish(item.duration) for stream in streams}
                except ValueError as error:
                    raise UnreadableVideo(path, str(error)) from error
                yield Extracted(rows, item)
            else:
                streams[item.sampling].add(item.frames)
                yield Step(item.progress, streams[0].seconds)

    def _encoder(self, card: Card) -> Encoder:
        if card.fingerprint not in self._encoders:
            self._encoders[card.fingerprint] = load_encoder(card, "visual", self._device, self._threads)
        return self._encoders[card.fingerprint]
