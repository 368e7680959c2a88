"""Times as people and spreadsheets write them."""

import math
import re

import numpy as np
import pandas as pd

from vidlang.sources.tables import Table

_ABSENT = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_PLAIN = r"[0-9]+\.?[0-9]*(?:e[-+]?[0-9]{1,2})?|\.[0-9]+|inf"
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_GROUPED = re.compile(r"[1-9]\d{0,2}([., '’\xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER = r"[1-9]\d{0,2}[.,]\d{3}"  # 1,234 is a little over one, or over a thousand


def parse_seconds(value: str) -> float:
    """`75.5`, `75,5`, `1:15.5`, `00:01:15,500` or `1,075.5` in seconds; NaN for anything else."""
    if clock := _CLOCK.fullmatch(value):
        return float(clock[1] or 0) * 3600 + float(clock[2]) * 60 + float(clock[3].replace(",", "."))
    if (grouped := _GROUPED.fullmatch(value)) and not re.fullmatch(_EITHER, value):
        value = value.replace(grouped[1], "")
    value = value.replace(",", ".")
    return float(value) if re.fullmatch(_PLAIN, value) else math.nan


def read_spans(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The `start` and `end` columns in seconds. An empty start is 0 and an empty end is infinity."""
    cells = pd.concat([table.rows["start"], table.rows["end"]], ignore_index=True).str.lower()
    cells = cells.str.replace(r"^\+|\s*(?:s|secs?|seconds)$", "", regex=True)
    count = len(table.rows)
    seconds = np.repeat([0.0, math.inf], count)
    plain = cells.str.fullmatch(_PLAIN).to_numpy()
    seconds[plain] = cells[plain].astype("float64[pyarrow]")
    other = ~plain & ~cells.isin(_ABSENT).to_numpy()
    seconds[other] = [parse_seconds(cell) for cell in cells[other]]

    def refuse(wrong: np.ndarray, message: str) -> None:
        if wrong.any():
            column, row = divmod(int(wrong.argmax()), count)
            name = ("start", "end")[column]
            raise table.error(row, f"the {name} {table.rows[name].iloc[row]!r} {message}")

    refuse(np.isnan(seconds), "is not a time. Write seconds from zero (75.5) or minutes and seconds (1:15.5).")
    if other.any():
        refuse(_ambiguous(cells), "may have a decimal mark or a thousands mark. Write times as 1234.0 or 1.2340.")
    unknown = ~plain & ~other & (cells != "").to_numpy()
    refuse(unknown & np.roll(plain | other, count), "is not a time. Give both times, or neither for the whole video.")
    start, end = seconds[:count], seconds[count:]
    refuse((end < start) | np.isinf(start), "is after the end. Correct or swap the two.")
    return start, end


def _ambiguous(cells: pd.Series) -> np.ndarray:
    """Values such as 1,234, unless the other values show that their mark is the decimal one."""
    either = cells.str.fullmatch(_EITHER)
    clear = cells[~either & ~cells.str.contains(":", regex=False)]
    comma, point = (clear.str.contains(rf"\{mark}\d+$").any() for mark in ",.")
    has_comma = cells.str.contains(",", regex=False)
    return (either & ((has_comma & (point or not comma)) | (~has_comma & comma))).to_numpy()
