"""Random weights that give usable numbers, for trying a pipeline without a checkpoint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def seeded() -> Iterator[None]:
    """The same random numbers every time, leaving the caller's own sequence as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def settle_batch_norms(network: nn.Module, run: Callable[[], object]) -> None:
    """Give each BatchNorm the statistics of what it sees during `run`.

    With the initial ones, a deep network's output overflows or no longer depends on its input. The positive biases
    keep most ReLUs open; otherwise each layer magnifies small differences until similar frames share nothing.
    """
    network.eval()
    norms = [module for module in network.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
        if norm.affine:
            nn.init.uniform_(norm.weight, 0.3, 0.7)
            nn.init.uniform_(norm.bias, 0.3, 1.0)
    if norms:
        with torch.no_grad():
            run()
    network.eval()
