"""Running a backbone fast: OpenVINO on CPUs, PyTorch in mixed precision on GPUs."""

import os
import shutil
import sys
import warnings
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import platformdirs
from filelock import FileLock

from vidlang.errors import UserError
from vidlang.features.cards import Card
from vidlang.features.devices import half_type
from vidlang.features.weights import pinned
from vidlang.progress import say
from vidlang.settings import digest

Tower = Literal["visual", "textual"]
Encoder = Callable[[np.ndarray], np.ndarray]

_GRAPH_VERSION = 1  # raise it when backbones.py computes something else, to convert the cached graphs again


def load_encoder(card: Card, tower: Tower, device: str, threads: int = 0) -> Encoder:
    """A function from a batch of windows or token ids to float32 [batch, width]. No `threads` means every core."""
    return openvino_encoder(card, tower, threads) if device == "cpu" else torch_encoder(card, tower, device)


def torch_encoder(card: Card, tower: Tower, device: str) -> Encoder:
    import torch

    module = _module(card, tower).to(device)
    dtype = getattr(torch, half_type(device))

    def encode(batch: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast(device, dtype, enabled=card.half_precision):
            return module(torch.tensor(batch, device=device)).float().cpu().numpy()

    return encode


def openvino_encoder(card: Card, tower: Tower, threads: int) -> Encoder:
    core = _openvino().Core()
    bf16 = card.half_precision and "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # pinned workers would all choose the first core
    }
    compiled = core.compile_model(core.read_model(converted(card, tower)), "CPU", options)
    return lambda batch: compiled(batch)[0]


def converted(card: Card, tower: Tower) -> Path:
    """The backbone's OpenVINO graph, converted once per machine."""
    cache = Path(os.environ.get("VIDLANG_CACHE") or platformdirs.user_cache_dir("vidlang"))
    folder = cache / f"{tower}-{digest([card.fingerprint, version('openvino'), _GRAPH_VERSION])}"
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                say(f"Converting {card.name} ({tower}) for this CPU, once")
                draft = folder.with_suffix(".draft")
                shutil.rmtree(draft, ignore_errors=True)
                _openvino().save_model(_trace(card, tower), draft / "model.xml", compress_to_fp16=False)
                draft.rename(folder)
    return folder / "model.xml"


def _trace(card: Card, tower: Tower) -> Any:
    import torch

    if tower == "textual" and card.text:
        example = torch.zeros(2, card.text.length, dtype=torch.int64)
    else:
        example = torch.zeros(2, card.window, card.size, card.size, 3, dtype=torch.uint8)
    shape = [-1, *example.shape[1:]]
    if tower == "visual" and card.fit == "short_side":
        shape[2:4] = -1, -1
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        return _openvino().convert_model(_module(card, tower), example_input=example, input=shape)


def _module(card: Card, tower: Tower) -> Any:
    from vidlang.features import backbones

    if pinned(card).fingerprint != card.fingerprint:
        raise UserError(
            f"The weights {card.weights} have changed since they made these rows. Restore or extract again."
        )
    return backbones.visual(card) if tower == "visual" else backbones.textual(card)


def _openvino() -> Any:
    """OpenVINO, whose import sends a usage event unless its telemetry package cannot be imported."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino
