"""Checkpoint files as their authors saved them, read without running code and loaded strictly."""

import argparse
import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from vidlang.errors import UserError
from vidlang.features.weights import weight_files

State = dict[str, Tensor]

_NESTS = ("state_dict", "model_state", "model_state_dict", "model")


def read_checkpoint(path: Path) -> State:
    """The flat state dict in a file, or in a folder's only weights file, without DataParallel's `module.` prefix."""
    if path.is_dir():
        files = [path / "model.safetensors"] if (path / "model.safetensors").exists() else weight_files(path)
        if len(files) != 1:
            raise UserError(f"{path} is a folder without a single checkpoint. Give the checkpoint file itself.")
        path = files[0]
    content = _read(path)
    if isinstance(content, Mapping):
        content = next((content[key] for key in _NESTS if isinstance(content.get(key), Mapping)), content)
    if not isinstance(content, Mapping) or not all(isinstance(value, Tensor) for value in content.values()):
        raise UserError(f"{path} holds no state dict. Save one with torch.save(model.state_dict(), path).")
    return {str(key).removeprefix("module."): value for key, value in content.items()}


def _read(path: Path) -> object:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} is not a checkpoint of plain tensors, and vidlang runs no code from files. "
            "Check the file, or save its state dict alone."
        ) from None
    except Exception as error:  # a damaged pickle can raise almost anything
        reason = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise UserError(f"Cannot read the checkpoint {path} ({reason}). Delete it and download it again.") from None


def load_strictly(network: nn.Module, state: State, origin: Path, architecture: str) -> None:
    """Every key must be there, with its shape, and no other. Only BatchNorm's step counters are optional."""
    own = network.state_dict()
    faults = {
        "missing": [key for key in own if key not in state and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in state if key not in own],
        "of another shape": [
            f"{key} is {list(state[key].shape)}, not {list(own[key].shape)}"
            for key in own
            if key in state and state[key].shape != own[key].shape
        ],
    }
    found = [
        f"{len(keys):,} {fault} ({', '.join(keys[:3])}{', …' * (len(keys) > 3)})"
        for fault, keys in faults.items()
        if keys
    ]
    if found:
        raise UserError(
            f"{origin} does not fit {architecture}. Keys: {'; '.join(found)}. Give that model's checkpoint."
        )
    network.load_state_dict(own | state)
