"""Text that looks like structure stays text, and structure stays out of the text."""

import pytest

import vidlang
from vidlang.sources.listing import read_source
from vidlang.sources.records import SourceOptions


def texts(tmp_path, content, name="a.srt"):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return [cue.text for cue in vidlang.read_subtitles(tmp_path / name)]


@pytest.mark.parametrize("line", ["if a<b and c>d then", "List<String> x"])
def test_angle_brackets_that_are_no_tags(tmp_path, line):
    assert texts(tmp_path, f"1\n00:00:01,000 --> 00:00:02,000\n<i>{line}</i>\n") == [line]


def test_double_spacing_with_numbers_that_skip(tmp_path):
    content = "1\n00:00:01,000 --> 00:00:02,000\nhi\n\n5\n00:00:03,000 --> 00:00:04,000\n42\n"
    assert texts(tmp_path, content.replace("\n", "\n\n")) == ["hi", "42"]


def test_a_mistyped_time_is_reported(tmp_path):
    with pytest.raises(vidlang.UserError, match="line 6"):
        texts(tmp_path, "1\n00:00:01,000 --> 00:00:02,000\na\n\n2\n00:00:05, 000 --> 00:00:06,000\nb\n")


def test_karaoke_times_do_not_make_a_track_rolling(tmp_path):
    content = "WEBVTT\n\n00:01.000 --> 00:02.000\nla <00:01.500>la\n\n00:02.000 --> 00:03.000\nla la\n"
    assert texts(tmp_path, content, "a.vtt") == ["la la", "la la"]


def test_quotes_in_a_tsv_and_a_backup_of_the_subtitles(tmp_path):
    captions = {"a": '"Hi there', "b": 'size 5"', "c": '"Hi" he said', "d": '"a ""b"""'}
    for name in captions:
        (tmp_path / f"{name}.mp4").touch()
    (tmp_path / "a.bak.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nold\n")
    (tmp_path / "m.tsv").write_text(
        "video\ttext\n" + "".join(f"{name}.mp4\t{text}\n" for name, text in captions.items())
    )
    found = {
        one.video: [t.text for t in one.texts]
        for one in read_source(tmp_path / "m.tsv", SourceOptions()).texts(captions)
    }
    assert found == {name: [text] for name, text in (captions | {"d": 'a "b"'}).items()}
