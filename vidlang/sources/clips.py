"""From a video's texts to the clips that models train on."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vidlang.sources.records import Text

MAX_SILENCE_SECONDS = 3.0


class Clip(NamedTuple):
    """A span of a video, in seconds, and the texts of one kind that describe it."""

    start: float
    end: float
    texts: tuple[str, ...]
    kind: str


def make_clips(texts: Sequence[Text], min_seconds: float = 5.0) -> list[Clip]:
    """Clips in order of time, in which each text appears exactly once.

    Narration shorter than `min_seconds` absorbs whichever neighbour gives the shorter span, but never across more
    than `MAX_SILENCE_SECONDS` of silence; its clip has one joined text. Other texts share a clip if their span and
    kind are equal, and keep their order.
    """
    cues = []
    spans: defaultdict[tuple[float, float, str], list[str]] = defaultdict(list)
    for text in texts:
        if text.kind == "narration" and math.isfinite(text.end):
            cues.append(text)
        else:
            spans[text.start, text.end, text.kind].append(text.text)
    clips = [
        Clip(start, end, (" ".join(group),) if kind == "narration" else tuple(group), kind)
        for (start, end, kind), group in spans.items()
    ]
    clips += _merge(sorted(cues, key=lambda cue: cue.start), min_seconds)
    return sorted(clips, key=lambda clip: (clip.start, clip.end))


def _merge(cues: Sequence[Text], min_seconds: float) -> Iterator[Clip]:
    runs: list[tuple[int, float]] = []  # each clip's first cue and its end
    following = 0
    while following < len(cues):
        first, end = following, cues[following].end
        following += 1
        while end - cues[first].start < min_seconds:
            backward = forward = math.inf
            if runs and cues[first].start - runs[-1][1] <= MAX_SILENCE_SECONDS:
                backward = max(end, runs[-1][1]) - cues[runs[-1][0]].start
            if following < len(cues) and cues[following].start - end <= MAX_SILENCE_SECONDS:
                forward = max(end, cues[following].end) - cues[first].start
            if backward == forward == math.inf:
                break
            if backward < forward:
                first, earlier_end = runs.pop()
                end = max(end, earlier_end)
            else:
                end = max(end, cues[following].end)
                following += 1
        runs.append((first, end))
    for number, (first, end) in enumerate(runs, 1):
        stop = runs[number][0] if number < len(runs) else None
        yield Clip(cues[first].start, end, (" ".join(cue.text for cue in cues[first:stop]),), "narration")
