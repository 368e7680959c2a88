"""Which videos a corpus trains and scores on, as its sources change."""

import pytest

import vidlang
from tests.tiny import COLOURS, write_card, write_manifest, write_show, write_topics
from vidlang import UserError
from vidlang.models.overlap import Seen, overlap
from vidlang.sources.splits import hashed_split

pytestmark = pytest.mark.usefixtures("without_ray")


@pytest.fixture
def videos(tmp_path):
    for i, colour in enumerate(COLOURS):
        write_show(tmp_path / f"videos/v{i}.mp4", [colour, "red"])
    return tmp_path / "videos"


@pytest.fixture
def out(tmp_path, videos, tiny):
    vidlang.extract(videos, tmp_path / "corpus", tiny)
    return tmp_path / "corpus"


def in_splits(path):
    corpus = vidlang.open_corpus(path)
    return {video: split for split in ("train", "val", "test") for video in corpus.extracted("tiny", split).index}


def test_excluding_stored_videos_takes_them_out_of_every_split_until_they_are_wanted_again(tmp_path, videos, out):
    before = in_splits(out)
    first, second = [video for video, split in before.items() if split == "train"][:2]
    (tmp_path / "held.txt").write_text(f"{first}\n{second}\n")
    (videos / f"{second}.mp4").unlink()  # videos are often deleted once they are extracted
    assert vidlang.extract(videos, out, exclude=tmp_path / "held.txt")["retired"] == 2
    assert in_splits(out).keys() == before.keys() - {first, second}
    assert vidlang.extract(videos, out, exclude=[])["retired"] == 0
    assert in_splits(out) == before


def test_excluding_imported_videos(tmp_path, topics):
    (tmp_path / "held.txt").write_text("s0-t0-c2\n")
    vidlang.import_features(tmp_path / "topics/rows", "tiny", topics, exclude=tmp_path / "held.txt")
    assert len(in_splits(topics)) == 59 and "s0-t0-c2" not in in_splits(topics)


def test_rows_dropped_from_a_manifest_retire_their_videos(tmp_path, videos, tiny):
    for size in (6, 4):
        manifest = write_manifest(videos / "list.csv", [{"video": f"v{i}.mp4"} for i in range(size)])
        status = vidlang.extract(manifest, tmp_path / "c", tiny)
    assert (status["retired"], status["missing"], len(in_splits(tmp_path / "c"))) == (2, 0, 4)


def test_a_renamed_video_takes_the_old_ones_place(videos, out):
    before = in_splits(out)
    for path in list(videos.iterdir()):
        path.rename(path.with_name(f"new-{path.name}"))
    for _ in range(2):
        vidlang.extract(videos, out)
        assert in_splits(out) == {f"new-{video}": split for video, split in before.items()}


def test_a_moved_source_keeps_its_options(tmp_path, videos, out, without_ray):
    (videos / "held.txt").write_text("v0\n")
    before = vidlang.extract(videos, out, exclude=videos / "held.txt")
    without_ray.clear()
    assert vidlang.extract(videos.rename(tmp_path / "moved"), out) == before
    assert not without_ray and len(vidlang.open_corpus(out).sources) == 1


@pytest.mark.parametrize("name", ["v0.mp4", "v0"])
def test_naming_a_video_that_it_lacks_gives_a_source_no_say_over_anothers(tmp_path, out, tiny, name):
    before, texts = in_splits(out), vidlang.open_corpus(out).texts("v0")
    other = "test" if before["v0"] == "train" else "train"
    write_show(tmp_path / "other/x.mp4", ["red"])
    lines = [{"video": video, "text": "theirs", "split": other} for video in (name, "x.mp4")]
    status = vidlang.extract(write_manifest(tmp_path / "other/m.csv", lines), out, tiny)
    assert (in_splits(out), vidlang.open_corpus(out).texts("v0")) == (before | {"x": other}, texts)
    assert (status["missing"], len(status["failed"])) == (0, name.endswith(".mp4"))


def test_a_score_counts_the_absent_videos_of_a_hashed_split(tmp_path, videos, out):
    absent = [f"gone{i}" for i in range(100)]
    vidlang.extract(
        videos, out, annotations=write_manifest(tmp_path / "m.csv", [{"video": v, "text": "x"} for v in absent])
    )
    left_out = vidlang.evaluate("retrieval", out, "tiny")["left_out"]["videos_without_rows"]
    assert left_out == [hashed_split(video) for video in absent].count("test") > 0


def test_validation_grows_with_the_training_videos(tmp_path, tiny):
    rows, _ = write_topics(tmp_path, copies=20)
    files = sorted(rows.iterdir())
    manifest = write_manifest(
        tmp_path / "m.csv", [{"video": path.stem, "text": "w1", "split": "train"} for path in files]
    )
    (tmp_path / "some").mkdir()
    for size, least, most in ((4, 1, 3), (200, 10, 30)):
        for path in files[:size]:
            (tmp_path / "some" / path.name).write_bytes(path.read_bytes())
        assert (
            least
            <= vidlang.import_features(tmp_path / "some", tiny, tmp_path / "c", annotations=manifest)["splits"]["val"]
            <= most
        )


def test_a_damaged_catalog_deletes_nothing_and_is_rebuilt(videos, out, tiny, without_ray):
    before = in_splits(out)
    vidlang.prune(out)
    [catalog] = (out / "catalog").iterdir()
    catalog.write_bytes(catalog.read_bytes()[:-9])
    for call in (vidlang.prune, vidlang.status):
        with pytest.raises(UserError, match="missing or damaged"):
            call(out)
    without_ray.clear()
    vidlang.extract(videos, out, tiny)
    assert (in_splits(out), without_ray) == (before, [])


def test_prune_does_not_trust_an_older_catalog(videos, out):
    write_show(videos / "new.mp4", ["red"])
    old = set((out / "catalog").iterdir())
    vidlang.extract(videos, out)
    for path in set((out / "catalog").iterdir()) - old:
        path.write_bytes(b"PAR1")
    with pytest.raises(UserError, match="cut short"):
        vidlang.prune(out)
    vidlang.extract(videos, out)
    vidlang.prune(out)
    assert len(in_splits(out)) == 7


def test_a_model_of_a_replaced_card_is_marked_and_passed_over(tmp_path, videos, out):
    vidlang.train("milnce", out, settings={"data.extractor": "tiny", "train.steps": 1})
    assert not vidlang.extract(videos, out, write_card(tmp_path / "other", seed=1))["models"]["milnce"]["fits"]
    assert vidlang.report(out)["retrieval"]["model"] == "tiny"


@pytest.mark.parametrize(
    ("video", "expected"),
    [
        (Seen("ep0/video", 9, ""), 1),
        (Seen("video", 9, ""), 1),
        (Seen("all/ep0/video", 9, ""), 1),
        (Seen("renamed", 9, "5:5"), 1),
        (Seen("ep1/video", 9, "5:6"), 0),
        (Seen("ep0/video", 8, ""), 0),
    ],
)
def test_overlap(video, expected):
    assert overlap([Seen("ep0/video", 9, "5:5"), Seen("x", 1, "")], [video]) == expected


def test_another_manifest_in_the_same_folder_is_not_a_moved_one(tmp_path, videos, tiny):
    for name, numbers in (("train", range(5)), ("test", [5])):
        manifest = write_manifest(videos / f"{name}.csv", [{"video": f"v{i}.mp4", "split": name} for i in numbers])
        status = vidlang.extract(manifest, tmp_path / "c", tiny)
        manifest.unlink()
    assert (status["retired"], sum(status["splits"].values())) == (0, 6)


def test_a_split_follows_the_file_through_renumbering_and_between_sources(tmp_path, videos, out, tiny):
    before = in_splits(out)
    for i in reversed(range(6)):
        (videos / f"v{i}.mp4").rename(videos / f"v{i + 1}.mp4")
    vidlang.extract(videos, out)
    expected = {f"v{i + 1}": before[f"v{i}"] for i in range(6)}
    assert in_splits(out) == expected
    tested = next(video for video, split in expected.items() if split == "test")
    (tmp_path / "other").mkdir()
    (videos / f"{tested}.mp4").rename(tmp_path / "other/z.mp4")
    vidlang.extract(tmp_path / "other", out, tiny)
    vidlang.extract(videos, out)
    expected["z"] = expected.pop(tested)
    assert in_splits(out) == expected
    assert vidlang.export_features(out, "tiny", tmp_path / "npy")["exported"] == 6


def test_an_exclusion_holds_for_every_source_but_spares_given_test_videos(tmp_path, videos, out, tiny):
    vidlang.extract(videos, out, annotations=write_manifest(tmp_path / "m.csv", [{"video": "v1", "split": "test"}]))
    (tmp_path / "held.txt").write_text("v0\nv1\n")
    vidlang.extract(write_show(tmp_path / "other/x.mp4", ["red"]).parent, out, tiny, exclude=tmp_path / "held.txt")
    (tmp_path / "held.txt").unlink()
    vidlang.extract(videos, out)
    assert "v0" not in in_splits(out) and in_splits(out)["v1"] == "test"


def test_two_forms_of_one_video_share_a_split(tmp_path, videos, tiny):
    for i in range(6):
        write_show(videos / f"v{i}.mkv", ["red"], subtitles=False)
    vidlang.extract(videos, tmp_path / "c", tiny)
    splits = in_splits(tmp_path / "c")
    assert all(splits[f"v{i}.mp4"] == splits[f"v{i}.mkv"] for i in range(6)) and len(set(splits.values())) == 3
