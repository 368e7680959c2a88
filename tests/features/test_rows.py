import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidlang.features.rows import Rows


def counting(count, row_seconds, duration=np.inf):
    return Rows.regular(np.arange(count)[:, None], row_seconds, duration)


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [(0, np.inf, [0, 1, 2, 3, 4]), (1, 3, [1, 2]), (0.6, 2.6, [1, 2]), (2.6, 2.9, [2]), (3, 3, [3]), (5.2, 9, [4])],
)
def test_a_span_takes_the_rows_sampled_in_it(start, end, expected):
    rows = counting(5, 1)
    assert rows.vectors[rows.within(start, end), 0].tolist() == expected


def test_the_last_row_ends_with_the_video():
    assert counting(3, 2, 4.5).end.tolist() == [2, 4, 4.5]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e5])
def test_values_that_float16_cannot_hold_are_refused(value):
    with pytest.raises(ValueError, match="float16"):
        Rows.regular(np.array([[value]]), 1)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 60))
def test_alignment_equals_an_average_over_fine_ticks(ticks_a, ticks_b, length):
    a, b = (counting(-(-length // ticks), ticks / 6, length / 6) for ticks in (ticks_a, ticks_b))
    by_tick = np.arange(length) // ticks_a
    expected = [by_tick[start : start + ticks_b].mean() for start in range(0, length, ticks_b)]
    assert a.over(b)[:, 0] == pytest.approx(expected, abs=1e-4)


def test_a_stream_that_ends_early_repeats_its_last_row():
    assert counting(2, 1).over(counting(5, 0.5))[:, 0].tolist() == [0, 0, 1, 1, 1]
