"""Progress and notes, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(name: str, total: float, unit: str, **options: Any) -> tqdm:
    """A bar with a rate and the time left. It stays hidden for quick work, and updates rarely in a log file."""
    terminal = sys.stderr.isatty()
    options |= {"mininterval": 0.2} if terminal else {"mininterval": 10, "file": _Lines()}
    return tqdm(desc=name, total=total, unit=f" {unit}", delay=1, miniters=0, smoothing=0, **options)


class _Lines:
    """Gives each state of a bar a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
