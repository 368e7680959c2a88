"""Clips with their rows and texts: what training and evaluation read."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from vidlang.batching import batches
from vidlang.corpus.corpus import Corpus
from vidlang.corpus.shards import Entry, to_matrix
from vidlang.features.cards import Card
from vidlang.features.rows import Rows
from vidlang.features.text import TextEncoder
from vidlang.progress import bar
from vidlang.settings import digest
from vidlang.sources.clips import Clip, make_clips
from vidlang.sources.records import Text

DESCRIPTIVE_KINDS = ("caption", "step", "narration")  # the kinds of text that say what a span shows
MIN_CLIP_SECONDS = 5.0
_ENCODE_TEXTS = 256
_FLUSH_TEXTS = 4096
_READ_ROWS = 32_768


@dataclass(frozen=True)
class Example:
    """A clip, its float16 rows [rows, width], and the text tower's vector for each of its texts."""

    video: str
    clip: Clip
    rows: np.ndarray
    text_vectors: np.ndarray


class Examples:
    """The clips of one split. Memory holds a line per video; clips are read on demand.

    `videos` has, for each video with a clip: its `clips`, `texts` and `rows` counted, its `kinds` of text, and
    stamps of its texts. `outside` counts the texts left out because they begin after their video's end.
    """

    def __init__(self, corpus: Corpus, extractor: str, split: str, min_seconds: float = MIN_CLIP_SECONDS) -> None:
        self.corpus, self.card, self._min_seconds = corpus, corpus.card(extractor), min_seconds
        self._entries = corpus.extracted(extractor, split)
        self._vectors = text_vectors_folder(self.card)
        self.outside = 0
        lines = []
        for video, texts in corpus.read_texts(self._entries.index):
            clips, outside = self._clips(video, texts)
            self.outside += outside
            if clips:
                kinds, sentences = {clip.kind for clip in clips}, _sentences(clips)
                lines.append((video, len(clips), len(sentences), kinds, digest(sentences), digest(clips)))
        columns = ["video", "clips", "texts", "kinds", "stamp", "timed_stamp"]
        self.videos = pd.DataFrame(lines, columns=columns).astype({"video": "str"}).set_index("video").sort_index()
        self.videos["rows"] = self._entries["rows"].reindex(self.videos.index)

    def _clips(self, video: str, texts: list[Text]) -> tuple[list[Clip], int]:
        # The last moments of a video may have no row of their own, so a row's length is forgiven.
        end = self._entries.at[video, "duration"] + self.card.row_seconds
        described = [text for text in texts if text.kind in DESCRIPTIVE_KINDS]
        inside = [text for text in described if text.start < end]
        return make_clips(inside, self._min_seconds), len(described) - len(inside)

    def batches(self, batch_size: int) -> int:
        """The number of batches in an epoch."""
        return math.ceil(self.videos["clips"].sum() / batch_size)

    @property
    def fingerprint(self) -> str:
        """Changes with any clip, and with any video's rows."""
        versions = self.corpus.versions(self.card.name).loc[self.videos.index]
        parts = [self.videos.index, self.videos["timed_stamp"], versions]
        return digest([self.card.fingerprint, *(part.tolist() for part in parts)])

    def encode_texts(self, encoder: Callable[[], TextEncoder]) -> None:
        """Store the text tower's vectors for the videos that lack them."""
        shards = self.corpus.shards(self._vectors)
        todo = self.videos[shards.current(self.videos["stamp"]).index.get_indexer(self.videos.index) < 0]
        if todo.empty:
            return
        encode, writer, unsaved = encoder(), shards.writer(), 0
        with bar("encode text", int(todo["texts"].sum()), "texts") as progress:
            found = ((v, _sentences(self._clips(v, texts)[0])) for v, texts in self.corpus.read_texts(todo.index))
            for group in batches(found, lambda video: len(video[1]), _ENCODE_TEXTS):
                vectors = encode([sentence for _, sentences in group for sentence in sentences])
                progress.update(len(vectors))
                unsaved += len(vectors)
                for video, sentences in group:
                    own, vectors = np.split(vectors, [len(sentences)])
                    writer.add(Entry(video, todo.at[video, "stamp"]), {"text": sentences, "vector": own.astype("f2")})
                if unsaved >= _FLUSH_TEXTS:
                    writer.flush()
                    unsaved = 0
        writer.flush()
        del shards.index

    def read(self, ids: Sequence[str]) -> Iterator[list[Example]]:
        """Each video's clips in time order, for the videos in the order given. `encode_texts` must have run."""
        shards = self.corpus.shards(self._vectors)
        stored = shards.current(self.videos["stamp"].loc[list(ids)])
        for some in batches(ids, lambda video: self.videos.at[video, "rows"], _READ_ROWS):
            rows, texts = dict(self.corpus.read_rows(self.card.name, some)), dict(self.corpus.read_texts(some))
            vectors = {video: to_matrix(table["vector"]).copy() for video, table in shards.read(stored.loc[some])}
            for video in some:
                yield _examples(video, self._clips(video, texts[video])[0], rows[video], vectors[video])


def text_vectors_folder(card: Card) -> str:
    return f"text-vectors/{card.fingerprint}"


def text_encoder(card: Card) -> Callable[[], TextEncoder]:
    """A function that loads the card's text tower on its first call."""
    return cache(lambda: TextEncoder(card))


def _sentences(clips: list[Clip]) -> list[str]:
    return [text for clip in clips for text in clip.texts]


def _examples(video: str, clips: list[Clip], rows: Rows, text_vectors: np.ndarray) -> list[Example]:
    vectors = rows.vectors.copy()  # a view would keep the whole row group in memory
    own_texts = np.split(text_vectors, np.cumsum([len(clip.texts) for clip in clips[:-1]], dtype=int))
    return [
        Example(video, clip, vectors[rows.within(clip.start, clip.end)], texts)
        for clip, texts in zip(clips, own_texts, strict=True)
    ]
