"""The benchmark's trial on a few frames, and on smaller windows where the weights are stand-ins."""

import pytest

from benchmarks.fidelity import Trial, cosine
from tests.features.tiny import TINY_CLIP
from vidlang.features.cards import load_card

POOLS = [[2, 8, 8], [8, 8, 8]]
STAND_INS = {
    "clip": {},
    "resnet152-howto100m": {"size": 96},
    "resnext101": {"window": 4, "size": 64},
    "s3d": {"window": 14},
    "s3dg-univl": {"window": 8, "size": 96},
    "x3d": {"architecture": "x3d_xs", "window": 4, "size": 160},
    "slowfast": {"window": 8, "arguments": {"head_pool_kernel_sizes": POOLS}},
    "i3d": {"window": 4, "arguments": {"head_pool_kernel_size": POOLS[0]}},
}


def check(trial, centred):
    rows = trial.rows(trial.card.half_precision)
    assert cosine(rows, trial.expected) >= 0.99
    assert trial.centred(rows) >= centred and trial.centred(rows[::-1]) < 0
    assert trial.card.text is None or trial.text() >= 0.999


@pytest.fixture
def videos(data, monkeypatch):
    monkeypatch.setenv("VIDLANG_DEVICE", "cpu")
    return sorted((data / "msvd" / "videos").iterdir())[:2]


@pytest.mark.parametrize("name", ["siglip", "xclip", "siglip2", "dinov2", "resnet50", "timm/resnet18.a1_in1k"])
def test_real_weights(name, videos, tmp_path):
    check(Trial(load_card(name), True, videos, 1, tmp_path), centred=0.98)


@pytest.mark.parametrize("name", STAND_INS)
def test_stand_in_weights(name, videos, tmp_path, cache):
    trial = Trial(load_card(name).model_copy(update=STAND_INS[name]), False, videos, 1, tmp_path, **TINY_CLIP)
    check(trial, centred=0.8)  # a random network magnifies how two resizers differ; other frames score below 0
    for checkpoint in tmp_path.glob("*.pth"):
        checkpoint.unlink()
