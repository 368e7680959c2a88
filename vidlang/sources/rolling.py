"""Rolling captions, in which each cue shows the end of the one before it again."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from vidlang.sources.records import Cue

_INSTANT_SECONDS = 0.05  # YouTube holds a finished line for 10 ms before it scrolls
_MAX_ROWS = 4  # the tallest roll-up window of broadcast captions


class Screen(NamedTuple):
    """What one cue shows. `rows` includes empty ones; `word_times` says that its words had times of their own."""

    start: float
    end: float
    rows: list[str]
    word_times: bool

    @property
    def lines(self) -> list[str]:
        return [row for row in self.rows if row]


def phrases(screens: Sequence[Screen]) -> list[Cue]:
    """Each phrase once, at the time it appears. A track that does not roll keeps every line, repeated or not."""
    rolls = _rolls(screens)
    cues: list[Cue] = []
    for index, screen in enumerate(screens):
        carried = _carried(screens[index - 1], screen) if rolls and index else 0
        if new := screen.lines[carried:]:
            cues.append(Cue(screen.start, screen.end, " ".join(new)))
        elif carried and _is_instant(screen):
            cues[-1] = cues[-1]._replace(end=max(cues[-1].end, screen.end))
    return cues


def _rolls(screens: Sequence[Screen]) -> bool:
    """One repeated line may be a chorus; it takes YouTube's marks, or repeats in most tall cues, to call it rolling."""
    repeats = [(screen, carried) for before, screen in pairwise(screens) if (carried := _carried(before, screen))]
    scrolls = sum(carried < len(screen.lines) for screen, carried in repeats)
    two_rows = any(screen.word_times and any(screen.rows[1:]) for screen in screens)  # karaoke has word times too
    if two_rows or any(_is_instant(screen) for screen, _ in repeats):
        return True
    return scrolls >= 2 and 2 * scrolls > sum(len(screen.lines) > 1 for screen in screens)


def _carried(before: Screen, screen: Screen) -> int:
    """How many of the screen's first lines are left over from the one before."""
    old, lines = before.lines, screen.lines
    if not lines or (not screen.rows[0] and not _is_instant(screen)):  # an empty upper row: the window was cleared
        return 0
    for count in range(min(len(old), len(lines) - 1, _MAX_ROWS), 0, -1):
        if old[-count:] == lines[:count]:
            return count
    held = old[-len(lines) :] == lines and screen.start - before.end < _INSTANT_SECONDS and not screen.word_times
    return len(lines) if held else 0


def _is_instant(screen: Screen) -> bool:
    return screen.end - screen.start < _INSTANT_SECONDS
