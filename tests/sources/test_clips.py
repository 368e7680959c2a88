import math

from hypothesis import given
from hypothesis import strategies as st

from vidlang.sources.clips import MAX_SILENCE_SECONDS, make_clips
from vidlang.sources.records import Text


def merged(*cues):
    return [(clip.start, clip.end, *clip.texts) for clip in make_clips([Text(*cue, "narration") for cue in cues])]


def test_a_short_cue_joins_the_neighbour_that_gives_the_shorter_span():
    assert merged((0, 5, "a"), (5, 6, "b"), (6, 16, "c")) == [(0, 6, "a b"), (6, 16, "c")]
    assert merged((0, 10, "a"), (10, 11, "b"), (11, 16, "c")) == [(0, 10, "a"), (10, 16, "b c")]


def test_silence_is_not_bridged():
    assert merged((0, 1, "a"), (30, 31, "b"), (31, 32, "c")) == [(0, 1, "a"), (30, 32, "b c")]


def test_other_kinds_share_a_clip_by_span():
    whole = [Text(0, math.inf, text, "caption") for text in "bab"]
    clips = make_clips([Text(2, 3, "y", "step"), *whole, Text(1, 2, "x", "step"), Text(0, math.inf, "z", "label")])
    assert [clip.texts for clip in clips] == [("b", "a", "b"), ("z",), ("x",), ("y",)]


def test_untimed_narration_does_not_swallow_timed_cues():
    assert merged((0, math.inf, "a"), (0, math.inf, "b"), (1, 2, "c")) == [(0, math.inf, "a b"), (1, 2, "c")]


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(0, 8)), max_size=30))
def test_clips_partition_the_cues(spans):
    spans.sort()
    clips = merged(*((start, start + length, str(n)) for n, (start, length) in enumerate(spans)))
    assert sorted(int(n) for *_, text in clips for n in text.split()) == list(range(len(spans)))
    for index, (start, end, text) in enumerate(clips):
        reached = start
        for begin, length in (spans[int(n)] for n in text.split()):
            assert start <= begin <= reached + MAX_SILENCE_SECONDS
            reached = max(reached, begin + length)
        assert reached == end
        if end - start < 5 and index + 1 < len(clips):
            assert clips[index + 1][0] - end > MAX_SILENCE_SECONDS
