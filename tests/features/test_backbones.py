import sys

import pytest
import torch
import transformers

from tests.features.references import save_clip
from tests.features.tiny import TINY_CLIP, tiny_card
from vidlang.errors import UserError
from vidlang.features.backbones import sample_windows, visual
from vidlang.features.cards import Card, load_card

SMALL = {"hidden_size": 96, "num_hidden_layers": 1, "intermediate_size": 8, "image_size": 32}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"width": 100}, "width: 100, but its model gives 96"),
        ({"window": 4}, "single frames"),
        ({"architecture": "test_resnot"}, "Did you mean test_resnet"),
        ({"architecture": "test_vit", "width": 64, "size": 40}, "does not take windows of 1 × 40 × 40"),
        ({"architecture": "test_vit", "width": 64, "size": 160, "fit": "short_side"}, "Set fit to crop"),
        ({"arguments": {"colour": 1}}, "Cannot load the tiny model.*colour"),
        ({"architecture": "test_vit", "width": 64, "size": 160, "std": [1e-40] * 3}, "NaN"),
        ({"library": "torchvision", "architecture": "resnet19"}, "Unknown torchvision architecture.*resnet18"),
        ({"library": "torchvision", "architecture": "resnet18", "window": 2}, "single frames"),
        ({"library": "pytorchvideo", "architecture": "x3d"}, "Unknown pytorchvideo architecture.*x3d_m"),
        ({"library": "vidlang", "architecture": "s3d"}, "Unknown vidlang architecture"),
        ({"library": "vidlang", "architecture": "s3dg", "window": 3}, "does not take windows of 3"),
    ],
)
def test_a_card_that_lies(changes, message):
    with pytest.raises(UserError, match=message):
        visual(tiny_card(**changes))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return load_card(f"clip={save_clip(tmp_path_factory.mktemp('clip'), **TINY_CLIP)}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": {"length": 78, "pad": "<|endoftext|>"}}, "no text tower that fits"),
        ({"text": {"length": 77, "pad": "<pad>"}}, "no token '<pad>'"),
        ({"window": 2}, "single frames"),
        ({"weights": __file__}, "not a transformers model"),
    ],
)
def test_a_transformers_card_that_lies(clip, changes, message):
    with pytest.raises(UserError, match=message):
        visual(Card.parse(clip.model_dump() | changes, "the card"))


def test_a_transformers_checkpoint_must_be_whole(tmp_path):
    config = transformers.ViTConfig(**SMALL)
    transformers.ViTModel(config).save_pretrained(tmp_path)
    config.intermediate_size = 9
    config.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="another shape"):
        visual(tiny_card(library="transformers", architecture="", weights=str(tmp_path)))


@pytest.mark.parametrize("window", [1, 4])
def test_a_transformers_model_without_a_pooler(tmp_path, window):
    card = tiny_card(library="transformers", architecture="", weights=str(tmp_path), window=window)
    windows = sample_windows(card, 2)
    pixels = ((windows / 255 - torch.tensor(card.mean)) / torch.tensor(card.std)).permute(0, 1, 4, 2, 3)
    if window == 1:
        network = transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL)).eval()
        expected = network.vit(pixels[:, 0]).last_hidden_state[:, 0]
    else:
        network = transformers.VideoMAEModel(transformers.VideoMAEConfig(num_frames=window, **SMALL)).eval()
        expected = network(pixels).last_hidden_state.mean(1)
    network.save_pretrained(tmp_path)
    torch.testing.assert_close(visual(card)(windows), expected, atol=1e-4, rtol=0)


def test_random_weights_are_seeded_and_tell_frames_apart(clip):
    random_clip = clip.model_copy(update={"architecture": clip.weights, "weights": "random"})
    for card in random_clip, tiny_card(library="torchvision", architecture="shufflenet_v2_x0_5", width=1024):
        windows, before = sample_windows(card, 2), torch.get_rng_state()
        rows = visual(card)(windows)
        assert torch.equal(torch.get_rng_state(), before)
        torch.rand(1)
        assert torch.equal(visual(card)(windows), rows) and (rows[0] - rows[1]).abs().max() > 0.01


def test_pytorchvideo_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorchvideo.models", None)
    with pytest.raises(UserError, match=r"pip install pytorchvideo"):
        visual(load_card("x3d=random"))
