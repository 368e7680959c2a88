"""Objectives: functions from a network and a batch to named losses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vidlang.models.batch import Batch

Objective = Callable[[Any, Batch], dict[str, Tensor]]


def mil_nce(scores: Tensor, positives: Tensor) -> Tensor:
    """The mean over clips of −log(P / (P + N)); both arguments are [clips, texts].

    P sums exp(score) over the clip's positive texts. N sums it over the clip with every other text, and over the
    clip's texts with every clip that they are not positives of. P enters the denominator once.
    """
    nothing = torch.finfo(scores.dtype).min
    positive = scores.masked_fill(~positives, nothing).logsumexp(1)
    wrong_clips = scores.masked_fill(positives, nothing).logsumexp(0)  # [texts]
    from_texts = torch.where(positives, wrong_clips, nothing).logsumexp(1)
    return (torch.logaddexp(scores.logsumexp(1), from_texts) - positive).mean()


def _milnce(network: Any, batch: Batch) -> dict[str, Tensor]:
    clips, texts = network.video(batch.rows, batch.weights), network.text(batch.texts)
    with torch.autocast(clips.device.type, enabled=False):  # cosines differ in their third digit
        return {"milnce": mil_nce(network.log_scale.exp() * clips.float() @ texts.float().T, batch.positives)}


OBJECTIVES: dict[str, Objective] = {"milnce": _milnce}
