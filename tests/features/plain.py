"""The forward passes of ResNeXt-101 and S3D-G as plain functions of a state dict, written from their descriptions."""

import itertools

import torch
from torch.nn import functional as F


def _conv_bn(state, conv, bn, x, **options):
    x = F.conv3d(x, state[f"{conv}.weight"], **options)
    mean, variance, scale, shift = (
        state[f"{bn}.{key}"].view(-1, 1, 1, 1) for key in ("running_mean", "running_var", "weight", "bias")
    )
    return (x - mean) / (variance + 1e-5).sqrt() * scale + shift


def resnext101(state, x):
    x = F.relu(_conv_bn(state, "conv1", "bn1", x, stride=(1, 2, 2), padding=3))
    x = F.max_pool3d(x, 3, stride=2, padding=1)
    for layer, blocks in enumerate([3, 4, 23, 3], 1):
        for i in range(blocks):
            at, stride = f"layer{layer}.{i}", 2 if i == 0 and layer > 1 else 1
            y = F.relu(_conv_bn(state, f"{at}.conv1", f"{at}.bn1", x))
            y = F.relu(_conv_bn(state, f"{at}.conv2", f"{at}.bn2", y, stride=stride, padding=1, groups=32))
            y = _conv_bn(state, f"{at}.conv3", f"{at}.bn3", y)
            if i == 0:
                x = _conv_bn(state, f"{at}.downsample.0", f"{at}.downsample.1", x, stride=stride)
            x = F.relu(x + y)
    return x.flatten(2).mean(2)


def s3dg(state, x, joint=False):
    def unit(at, x, n=1, **options):
        return F.relu(_conv_bn(state, f"{at}.conv{n}", f"{at}.bn{n}", x, **options))

    def separable(at, x):
        return unit(at, unit(at, x, padding="same"), 2, padding="same")

    def linear(at, x):
        return x @ state[f"{at}.weight"].T + state[f"{at}.bias"]

    def gate(at, x):
        return torch.einsum("bcthw,bc->bcthw", x, linear(f"{at}.fc", x.flatten(2).mean(2)).sigmoid())

    def pool(x, kernel, stride):
        padded = x.new_zeros(*x.shape[:2], *(n + k - s for n, k, s in zip(x.shape[2:], kernel, stride, strict=True)))
        padded[:, :, : x.shape[2], : x.shape[3], : x.shape[4]] = x
        return F.max_pool3d(padded, kernel, stride, ceil_mode=True)

    def blocks(names, x):
        for at in (f"mixed_{name}" for name in names.split()):
            branches = [
                unit(f"{at}.conv_b0", x),
                separable(f"{at}.conv_b1_b", unit(f"{at}.conv_b1_a", x)),
                separable(f"{at}.conv_b2_b", unit(f"{at}.conv_b2_a", x)),
                unit(f"{at}.conv_b3_b", F.max_pool3d(x, 3, 1, 1)),
            ]
            x = torch.cat([gate(f"{at}.gating_b{i}", branch) for i, branch in enumerate(branches)], 1)
        return x

    if state["conv1.conv1.weight"].shape[1] == 24:  # channel 3·(4·dt + 2·dh + dw) + c
        x = torch.cat([x[:, :, dt::2, dh::2, dw::2] for dt, dh, dw in itertools.product((0, 1), repeat=3)], 1)
        x = unit("conv1", x, padding=(1, 2, 2))[:, :, 1:, 1:, 1:]
    else:
        x = unit("conv1", x, stride=2, padding=(1, 3, 3))
    x = pool(x, (1, 3, 3), (1, 2, 2))
    x = pool(gate("gating", separable("conv_2c", unit("conv_2b", x))), (1, 3, 3), (1, 2, 2))
    x = pool(blocks("3b 3c", x), (3, 3, 3), (2, 2, 2))
    x = pool(blocks("4b 4c 4d 4e 4f", x), (2, 2, 2), (2, 2, 2))
    x = blocks("5b 5c", x).flatten(2).mean(2)
    return linear("fc", x) if joint else x
