"""The one training loop. It knows no model's name, and runs with or without Ray."""

import json
import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vidlang import metrics
from vidlang.corpus.examples import Example
from vidlang.errors import UserError
from vidlang.features.devices import half_type
from vidlang.models import folder as files
from vidlang.models.batch import Batch
from vidlang.models.model import build_network
from vidlang.models.objectives import OBJECTIVES
from vidlang.models.pool import Pool
from vidlang.training import checkpoint
from vidlang.training.job import Job
from vidlang.training.recipe import TrainSettings
from vidlang.training.sampler import Sampler

_LOGS_PER_VALIDATION = 5
_MAX_LOG_STEPS = 100


def train(job: Job, device: str) -> None:
    """Train, or resume, until the model folder holds the weights that did best on the validation split."""
    trainer = Trainer(job, device)
    sampler = Sampler(job.train, job.recipe)
    validation = _validation_examples(job)
    validate_every = math.ceil(job.steps / job.recipe.train.validations) or 1
    log_every = min(_MAX_LOG_STEPS, math.ceil(validate_every / _LOGS_PER_VALIDATION))
    done, best = trainer.restore()
    kept = [line for line in files.read_log(job.folder) if line["step"] <= done]
    files.write_whole(job.folder / files.LOG, "".join(json.dumps(line) + "\n" for line in kept).encode())
    losses: defaultdict[str, list[float]] = defaultdict(list)
    for step in range(done + 1, job.steps + 1):
        if step:  # step 0 is validated untrained, so a model is never chosen over a better starting point
            for name, loss in trainer.step(step, sampler.batch(step - 1)).items():
                losses[name].append(loss)
        validating = step % validate_every == 0 or step == job.steps
        if validating or step % log_every == 0:
            line: dict[str, Any] = {"step": step, "losses": {name: float(np.mean(v)) for name, v in losses.items()}}
            losses.clear()
            if validating:
                line["validation"] = trainer.validate(validation)
            with (job.folder / files.LOG).open("a") as log:
                log.write(json.dumps(line) + "\n")
        if validating:
            if not best or line["validation"]["mrr"] > best["validation"]["mrr"]:
                best = {"step": step, "validation": line["validation"]}
                checkpoint.save_weights(job.folder / files.WEIGHTS, trainer.network)
            trainer.save(step, best)
    files.write_json(job.folder / files.RESULT, {"steps": job.steps, "best": best})
    (job.folder / files.CHECKPOINT).unlink()


class Trainer:
    """A network with its optimiser and precision."""

    def __init__(self, job: Job, device: str) -> None:
        self.job, self.device, settings = job, device, job.recipe.train
        torch.manual_seed(settings.seed)
        self.network = build_network(job.recipe.model, job.train.card, job.init).to(device)
        parameters = list(self.network.parameters())
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, settings.learning_rate, fused=True)
        self.dtype = _compute_type(settings.precision, device)
        self.scaler = torch.amp.GradScaler(device, enabled=self.dtype == torch.float16)

    def step(self, step: int, batch: Batch) -> dict[str, float]:
        """Take step number `step`, counted from 1."""
        recipe = self.job.recipe
        torch.manual_seed(recipe.train.seed << 32 | step)  # dropout, like the batch, depends only on these two
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(recipe.train, step, self.job.steps)
        batch = batch.to(self.device)
        losses: dict[str, Tensor] = {}
        with torch.autocast(self.device, self.dtype, enabled=self.dtype is not None):
            for objective, weight in recipe.objectives.items():
                losses |= {name: weight * loss for name, loss in OBJECTIVES[objective](self.network, batch).items()}
        values = {name: loss.item() for name, loss in losses.items()}
        if faulty := [name for name, value in values.items() if not math.isfinite(value)]:
            raise self._diverged(f"The {faulty[0]} loss is {values[faulty[0]]} at step {step}.")
        self.optimizer.zero_grad()
        self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), recipe.train.max_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return values

    def validate(self, examples: list[Example]) -> dict[str, float]:
        """Text-to-video retrieval. The mean reciprocal rank picks the checkpoint, as it is steadier than R@1."""
        pool = Pool.embed(self.network.eval(), examples)
        self.network.train()
        try:
            ranks = pool.text_ranks(np.arange(len(pool.owners)))
        except ValueError:
            raise self._diverged("The network's outputs are no longer finite.") from None
        return metrics.summarize(ranks) | {"mrr": float(np.mean(1 / ranks)), "candidates": len(pool.clips)}

    def save(self, step: int, best: dict[str, Any]) -> None:
        about = {"step": step, "best": best, "scaler": self.scaler.state_dict()}
        checkpoint.save(self.job.folder / files.CHECKPOINT, self.network, self.optimizer, about)

    def restore(self) -> tuple[int, dict[str, Any]]:
        """The last step done (-1 for a new run), and the best validation up to it."""
        if not (self.job.folder / files.CHECKPOINT).exists():
            return -1, {}
        about = checkpoint.restore(self.job.folder / files.CHECKPOINT, self.network, self.optimizer)
        if about["scaler"]:
            self.scaler.load_state_dict(about["scaler"])
        return about["step"], about["best"]

    def _diverged(self, cause: str) -> UserError:
        return UserError(f"{cause} The best weights so far are kept in {self.job.folder}. Lower train.learning_rate.")


def learning_rate(settings: TrainSettings, step: int, steps: int) -> float:
    """A linear warm-up, then a cosine decay that would reach zero one step after the last."""
    warmup = round(settings.warmup * steps)
    if step <= warmup:
        return settings.learning_rate * step / warmup
    return settings.learning_rate * (1 + math.cos(math.pi * (step - 1 - warmup) / (steps - warmup))) / 2


def _compute_type(precision: str, device: str) -> torch.dtype | None:
    """The type for autocast, or None for plain float32."""
    if precision == "auto" and device != "cpu":
        return torch.bfloat16 if device == "mps" else getattr(torch, half_type(device))
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)


def _validation_examples(job: Job) -> list[Example]:
    """The validation split, or a seeded sample of its videos if it is large."""
    clips = job.validation.videos["clips"].sample(frac=1, random_state=0)
    chosen = clips.index[clips.cumsum() - clips < job.recipe.data.validation_clips]
    return [example for video in job.validation.read(sorted(chosen)) for example in video]
