"""A recipe: a model, its objectives and its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from vidlang.corpus.examples import MIN_CLIP_SECONDS
from vidlang.errors import unknown
from vidlang.models.settings import ModelSettings, Probability
from vidlang.settings import Settings, merge, read_settings

DEFAULT_RECIPE = "milnce"


class DataSettings(Settings):
    extractor: str = "siglip"
    min_seconds: NonNegativeFloat = MIN_CLIP_SECONDS
    positives: Annotated[int, Field(gt=0, le=256)] = 4
    captions: Annotated[int, Field(gt=0, le=256)] = 1
    block_rows: PositiveInt = 200_000
    validation_clips: PositiveInt = 5_000


class TrainSettings(Settings):
    batch_size: Annotated[int, Field(ge=2)] = 256
    epochs: PositiveFloat = 10
    min_steps: NonNegativeInt = 0
    steps: NonNegativeInt | None = None
    learning_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0.01
    warmup: Probability = 0.1
    max_grad_norm: PositiveFloat = 1.0
    validations: PositiveInt = 20
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0


class Recipe(Settings):
    about: str = ""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    objectives: Annotated[dict[Literal["milnce"], PositiveFloat], Field(min_length=1)]
    train: TrainSettings = TrainSettings()


def load_recipe(name: str | Path, changes: Mapping[str, Any] | None = None) -> Recipe:
    """A shipped recipe or a YAML file, with `changes` such as `{"train.epochs": 3}`."""
    values = read_settings(str(name), "configs", "recipe")
    sections: dict[str, type[Settings]] = {"data": DataSettings, "model": ModelSettings, "train": TrainSettings}
    keys = [f"{section}.{key}" for section, kind in sections.items() for key in kind.model_fields]
    for key, value in (changes or {}).items():
        if key not in keys and not key.startswith("objectives."):
            raise unknown("setting", key, [*keys, "objectives.NAME"])
        section, setting = key.split(".", 1)
        values = merge(values, {section: {setting: value}})
    return Recipe.parse(values, f"recipe {name}")
