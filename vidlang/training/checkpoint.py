"""A run's whole state in one safetensors file, so that nothing is pickled."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from vidlang.models.folder import write_whole


def save_weights(path: Path, network: nn.Module) -> None:
    write_whole(path, safetensors.torch.save(network.state_dict()))


def save(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, about: dict[str, Any]) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": tensor for name, tensor in state.items()}
    write_whole(path, safetensors.torch.save(tensors, {"about": json.dumps(about)}))


def restore(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """Load what `save` stored, and return its `about`."""
    groups: dict[str, dict[str, torch.Tensor]] = {}
    with safetensors.safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118 (the file is not a mapping)
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        about = json.loads(file.metadata()["about"])
    network.load_state_dict(groups.pop("network"))
    optimizer.load_state_dict(
        optimizer.state_dict() | {"state": {int(number): state for number, state in groups.items()}}
    )
    return about
