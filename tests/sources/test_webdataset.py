import io
import json
import math
import tarfile
from pathlib import Path

import pytest

from tests.sources.views import column, listed, texts, words
from vidlang.locations import split_member, to_member

ENTRY = {"start": "00:00:11.000", "end": "00:00:13.000", "lines": ["chop", "it &amp; stir"]}
SAID = "chop it & stir"


@pytest.fixture
def shard(write):
    def shard(name, members):
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w") as archive:
            for member, content in members.items():
                data = (content if isinstance(content, str) else json.dumps(content)).encode()
                info = tarfile.TarInfo(member)
                info.size, info.mtime = len(data), 1.5  # a fractional time adds a PAX header, as in real shards
                archive.addfile(info, io.BytesIO(data))
        return write(name, stream.getvalue())

    return shard


def test_member_locations():
    assert to_member("/a/b.tar", 512, 600) == "subfile,,start,512,end,600,,:/a/b.tar"
    assert split_member(to_member("/a,,:b/caf\udce9.tar", 1, 2)) == ("/a,,:b/caf\udce9.tar", 1, 2)
    assert split_member("/a/b.mp4") is None


def test_shards(shard, tmp_path):
    first = shard("00000.tar", {"0.json": {}, "0.mp4": "zero", "0.txt": "a cat", "1.m4a": "", "1.txt": "sound"})
    shard("00001.tar", {"2.mp4": "two", "2.txt": "", "3.mp4": "three", "3.json": "{"})
    listing = listed(tmp_path, dataset="webdataset")
    assert words(listing) == {"0": ["a cat"], "2": [], "3": []}
    assert "00001.tar" in next(listing.texts(["3"])).problem
    assert sum(listing.skipped.values()) == 2
    members = map(split_member, listing.videos["path"])
    assert [Path(path).read_bytes()[start:end] for path, start, end in members] == [b"zero", b"two", b"three"]
    assert words(listed(first)) == {"0": ["a cat"]}


def test_features_take_their_text_from_shards(shard, write):
    path = shard("shards/0.tar", {"7.mp4": "x", "7.txt": "a cat"})
    listing = listed(write("rows/7.npy").parent, (".npy",), dataset="webdataset", annotations=[path.parent])
    assert words(listing) == {"7": ["a cat"]} and column(listing, "path")["7"].endswith("7.npy")


@pytest.mark.parametrize(
    ("sample", "span"),
    [
        ({"yt_meta_dict": {"subtitles": [ENTRY]}}, (11, 13)),
        ({"yt_meta_dict": {"subtitles": {"de": [ENTRY | {"lines": ["nein"]}], "en": [ENTRY]}}}, (11, 13)),
        ({"clips": [["00:00:10.000", "00:00:12.500"]], "clip_subtitles": [ENTRY]}, (1, 2.5)),
        ({"clips": [[12.0, 20.0]], "clip_subtitles": [ENTRY | {"lines": {"en": ENTRY["lines"]}}]}, (0, 1)),
        ({"yt_meta_dict": {"subtitles": ENTRY["lines"]}}, (0, math.inf)),
    ],
)
def test_subtitles_in_the_metadata(shard, sample, span):
    assert texts(listed(shard("0.tar", {"0.mp4": "x", "0.json": sample}))) == {"0": [(*span, SAID, "narration")]}


def test_clips_of_one_video_share_a_split(shard):
    splits = column(listed(shard("0.tar", {f"{v}_{c}.mp4": "x" for v in range(5) for c in range(3)})), "split")
    assert len({(key[0], split) for key, split in splits.items()}) == 5
    assert set(splits.values()) == {"train", "val", "test"}


@pytest.mark.parametrize("length", [4200, 5500, 7000])
def test_a_cut_shard_keeps_its_whole_videos_and_shared_keys_stay_apart(shard, tmp_path, length):
    shard("a.tar", {"0.mp4": "x"})
    cut = shard("b.tar", {"0.mp4": "x" * 2000, "1.mp4": "x" * 5000})
    cut.write_bytes(cut.read_bytes()[:length])
    listing = listed(tmp_path, dataset="webdataset")
    assert list(listing.videos["id"]) == ["a/0", "b/0"]
    assert listing.skipped == {"shards that are damaged or cut short (b.tar)": 1}
