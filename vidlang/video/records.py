"""What is asked of the decoder and what it returns. Importable without PyAV."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from vidlang.errors import UserError
from vidlang.sources.records import Cue


class UnreadableVideo(UserError):
    """A file that gives no frames. `transient` marks causes outside the file, such as permissions."""

    def __init__(self, path: str, reason: str, transient: bool = False) -> None:
        super().__init__(path, reason, transient)
        self.path, self.reason, self.transient = path, reason, transient

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@dataclass(frozen=True)
class Frame:
    """The picture on screen at `time` seconds: uint8 RGB [H, W, 3], as displayed."""

    time: float
    image: np.ndarray


@dataclass(frozen=True)
class Sampling:
    """Frames at the times (k + ½) / fps, at a model's size.

    `squash` resizes to `size` × `size`. `crop` brings the short side to `resize` (default: `size`) and cuts out the
    central `size` × `size`. `short_side` brings the short side to `size` and keeps the shape.
    """

    fps: float
    size: int
    fit: Literal["squash", "crop", "short_side"] = "crop"
    resample: Literal["bilinear", "bicubic"] = "bilinear"
    resize: int | None = None


@dataclass(frozen=True)
class Chunk:
    """The next frames of one sampling, uint8 RGB [n, H, W, 3]. `progress` estimates the share of the file read."""

    sampling: int
    frames: np.ndarray
    progress: float


@dataclass(frozen=True)
class Summary:
    """The end of a decode: the true length, why frames were lost (if any were), and embedded subtitles."""

    duration: float
    partial: str = ""
    cues: tuple[Cue, ...] = ()
