"""The sizes of a network. Importable without PyTorch."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from vidlang.settings import Settings

Probability = Annotated[float, Field(ge=0, lt=1)]


class ModelSettings(Settings):
    architecture: Literal["residual_towers"] = "residual_towers"
    width: Annotated[int, Field(gt=0, le=16_384)] = 128
    layers: Annotated[int, Field(gt=0, le=256)] = 1
    heads: PositiveInt = 4
    dropout: Probability = 0.1
    residual_dropout: Probability = 0.3
    row_dropout: Probability = 0.6
    max_rows: Annotated[int, Field(gt=0, le=4096)] = 16
    temperature: Annotated[float, Field(ge=1e-3)] = 0.02

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self
