"""Seeded, block-shuffled batches that stream from the corpus.

Each epoch shuffles the videos, cuts them into blocks of bounded size, and shuffles the clips within each block. A
batch depends only on the seed and the step, so a run resumes exactly.
"""

import numpy as np
import torch

from vidlang.batching import batches
from vidlang.corpus.examples import Example, Examples
from vidlang.models.batch import Batch, pack_rows
from vidlang.training.recipe import DataSettings, Recipe

Place = tuple[list[Example], int]  # a video's clips, and one clip's position among them


class Sampler:
    def __init__(self, examples: Examples, recipe: Recipe) -> None:
        self._examples, self._recipe = examples, recipe
        self._ids = examples.videos.index.tolist()
        self._clips = examples.videos["clips"].to_numpy()
        self._sizes = (examples.videos["rows"] + examples.videos["texts"]).tolist()
        self._steps = examples.batches(recipe.train.batch_size)
        self._epoch = self._block = -1
        self._blocks: list[list[int]] = []
        self._starts = np.zeros(1, int)
        self._loaded: dict[int, list[Example]] = {}
        self._places: list[Place] = []

    def batch(self, step: int) -> Batch:
        places, rng = self.places(step), self._rng(2, step)
        bags = [bag(video, position, self._recipe.data, rng) for video, position in places]
        vectors = {text: vector for texts in bags for text, vector in texts.items()}
        columns = {text: column for column, text in enumerate(vectors)}
        positives = np.zeros((len(bags), len(columns)), bool)
        for row, ((video, position), texts) in enumerate(zip(places, bags, strict=True)):
            # A sentence that is also one of the clip's own is no negative, even if it was drawn for another clip.
            positives[row, [columns[text] for text in (*texts, *video[position].clip.texts) if text in columns]] = True
        rows, weights = pack_rows([video[position].rows for video, position in places], self._recipe.model.max_rows)
        return Batch(rows, weights, torch.from_numpy(np.stack(list(vectors.values()))), torch.from_numpy(positives))

    def places(self, step: int) -> list[Place]:
        """The clips of a step. An epoch holds each clip once, in batches of equal size give or take one."""
        epoch, turn = divmod(step, self._steps)
        if epoch != self._epoch:
            order = self._rng(0, epoch).permutation(len(self._ids)).tolist()
            self._blocks = list(batches(order, self._sizes.__getitem__, self._recipe.data.block_rows))
            self._starts = np.cumsum([0, *(self._clips[block].sum() for block in self._blocks)])
            self._epoch, self._block = epoch, -1
        position, end = (int(self._starts[-1]) * i // self._steps for i in (turn, turn + 1))
        places: list[Place] = []
        while position < end:
            block = int(np.searchsorted(self._starts, position, side="right")) - 1
            self._load(block)
            taken = self._places[position - self._starts[block] : end - self._starts[block]]
            places += taken
            position += len(taken)
        return places

    def _load(self, block: int) -> None:
        if block == self._block:
            return
        videos = sorted(self._blocks[block])
        self._places, self._loaded = [], {video: self._loaded[video] for video in videos if video in self._loaded}
        if new := [video for video in videos if video not in self._loaded]:
            self._loaded.update(zip(new, self._examples.read([self._ids[video] for video in new]), strict=True))
        places = [(self._loaded[video], position) for video in videos for position in range(self._clips[video])]
        self._places = [places[i] for i in self._rng(1, self._epoch, block).permutation(len(places))]
        self._block = block

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self._recipe.train.seed, *key])


def bag(video: list[Example], position: int, settings: DataSettings, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Sentences, with their vectors, of which at least one should describe the clip.

    Captions describe their clip, so they are drawn from its own. Narration often runs ahead of the picture or behind
    it, so its bag grows from the clip's sentence towards whichever neighbour keeps the span shorter.
    """
    own = video[position]
    if own.clip.kind != "narration":
        return {
            own.clip.texts[i]: own.text_vectors[i] for i in rng.permutation(len(own.clip.texts))[: settings.captions]
        }
    earlier = (video[i] for i in range(position - 1, -1, -1) if video[i].clip.kind == "narration")
    later = (video[i] for i in range(position + 1, len(video)) if video[i].clip.kind == "narration")
    chosen, before, after = [own], next(earlier, None), next(later, None)
    while len(chosen) < settings.positives:
        start, end = chosen[0].clip.start, chosen[-1].clip.end
        if before and (not after or end - before.clip.start <= after.clip.end - start):
            chosen.insert(0, before)
            before = next(earlier, None)
        elif after:
            chosen.append(after)
            after = next(later, None)
        else:
            break
    return {example.clip.texts[0]: example.text_vectors[0] for example in chosen}
