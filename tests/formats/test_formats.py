"""A corpus, codebook and model stored by each release must open, whole, in every later one.

Each folder here was written by the release that introduced its format, with the tiny extractor, and is never
rewritten. Its `expected.json` holds what that release read back from it.
"""

import json
import shutil
from pathlib import Path

import pytest

import vidlang
from vidlang.features.cards import load_card


def read_back(path):
    corpus = vidlang.open_corpus(path)
    videos = {
        video: {
            "split": corpus.splits[video],
            "texts": [[text.start, min(text.end, 1e9), text.text, text.kind] for text in corpus.texts(video)],
            "times": corpus.rows(video, "tiny").end.tolist(),
            "first_values": corpus.features(video, "tiny")[:, 0].tolist(),
            "tokens": vidlang.read_tokens(corpus, video, "tiny").tolist(),
        }
        for video in corpus.readable
    }
    ranks = vidlang.evaluate("retrieval", path, "milnce", split="train")["text_to_video"]["mean_rank"]
    return {"videos": videos, "failed": vidlang.status(path)["failed"], "mean_rank": ranks}


@pytest.mark.parametrize("version", ["1"])
def test_a_stored_corpus_opens_whole(tmp_path, version):
    stored = Path(__file__).parent / version
    copy, expected = shutil.copytree(stored, tmp_path / "c"), json.loads((stored / "expected.json").read_text())
    assert read_back(copy) == expected
    shutil.rmtree(copy / "tokens")
    vidlang.tokenize(copy)  # with the stored codebook
    assert read_back(copy) == expected


def test_the_default_extractors_keep_their_fingerprints():
    assert [load_card(name).fingerprint for name in ("siglip", "xclip")] == ["deb932c6ba3bd03b", "2de814cb1527ce75"]
