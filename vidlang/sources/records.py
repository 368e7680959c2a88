"""What every source yields: videos and the texts that belong to them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

SPLITS = ("train", "val", "test")
KINDS = ("narration", "caption", "step", "label", "question")


class Cue(NamedTuple):
    """Timed text, in seconds."""

    start: float
    end: float
    text: str


class Text(NamedTuple):
    """A text about a span of a video, in seconds. The whole video is 0 to infinity."""

    start: float
    end: float
    text: str
    kind: str


class VideoTexts(NamedTuple):
    """All texts of one video. `problem` says what could not be read (file, cause, remedy), or is empty."""

    video: str
    texts: list[Text]
    problem: str = ""


@dataclass(frozen=True)
class Listing:
    """A source as it stands now.

    `videos` has one row per video, with these columns and no nulls:

    - `id`: unique.
    - `path`: absolute, through `to_location`; empty if only the annotations name the video.
    - `size`, `mtime_ns`: of the file; both are -1 if the disk lacks it.
    - `split`: one of `SPLITS`, or empty if the source gives none.
    - `text_stamp`: changes whenever the video's texts may have; empty if it has none. Found without opening
      per-video files.

    `texts(ids)` reads the texts of those videos, each once, in any order and in bounded memory.
    `skipped` counts, by plain-English reason, everything that was left out; `texts` may add to it.
    """

    videos: pd.DataFrame
    texts: Callable[[Collection[str]], Iterator[VideoTexts]]
    skipped: Counter[str] = field(default_factory=Counter)
