"""A backbone that converts in a moment."""

from vidlang.features.cards import Card

TINY = {"library": "timm", "architecture": "test_resnet", "weights": "random", "fps": 2, "size": 32, "width": 96}
TINY_CLIP = {
    "text_config": {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32},
    "vision_config": {"num_hidden_layers": 1, "hidden_size": 48, "intermediate_size": 32},
}


def tiny_card(**changes):
    return Card.parse({"name": "tiny"} | TINY | changes, "the test's card")
