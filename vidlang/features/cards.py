"""Extractor cards: everything that decides what a backbone's rows are."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from vidlang.errors import UserError
from vidlang.settings import Settings, digest, is_yaml, read_settings, shipped
from vidlang.video.records import Sampling

DEFAULT_EXTRACTORS = ("siglip", "xclip")


class TextTower(Settings):
    """Text is stripped of the characters in `drop`, then cut or padded to `length` tokens."""

    length: PositiveInt
    pad: str
    drop: str = ""


class Card(Settings):
    name: str
    about: str = ""
    library: Literal["transformers", "imported"]
    weights: str = ""
    revision: str = ""
    fps: Annotated[float, Field(gt=0, le=120)]
    window: Annotated[int, Field(gt=0, le=256)] = 1
    size: Annotated[int, Field(gt=0, le=2048)] = 224
    resize: PositiveInt | None = None
    fit: Literal["squash", "crop", "short_side"] = "crop"
    resample: Literal["bilinear", "bicubic"] = "bilinear"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    width: PositiveInt
    half_precision: bool = False
    text: TextTower | None = None

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.fps, self.size, self.fit, self.resample, self.resize)

    @property
    def row_seconds(self) -> float:
        return self.window / self.fps

    @property
    def fingerprint(self) -> str:
        """Equal for cards whose rows may be mixed.

        Defaults are left out, so that a new setting does not change the fingerprints in stored corpora. For the same
        reason, a default must never change.
        """
        ignored = {"name", "about", "half_precision"} | ({"weights"} if self.revision else set())
        return digest(self.model_dump(mode="json", exclude_defaults=True, exclude=ignored))


def check_name(name: str, kind: str) -> str:
    """`name`, if it can be a folder's name on every system."""
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name) or name.endswith("."):
        raise UserError(f"{name!r} cannot name {kind}. Use up to 100 letters, digits, dots, dashes and underscores.")
    return name


def load_card(name: str) -> Card:
    """A shipped card by name, or the user's own by path."""
    values = read_settings(name, "extractors", "extractor")
    return Card.parse({**values, "name": check_name(Path(name).stem, "an extractor")}, name)


def load_cards(names: Sequence[str]) -> dict[str, Card]:
    """The cards that `--extractors` asks for, each under a name that finds it again from any working directory."""
    return {str(Path(name).expanduser().absolute()) if is_yaml(name) else name: load_card(name) for name in names}


def names_card(name: str) -> bool:
    """Whether `load_card` would take `name` for a card."""
    return name in shipped("extractors") or is_yaml(name)
