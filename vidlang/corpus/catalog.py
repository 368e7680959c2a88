"""The table of videos, and how a source's listing changes it."""

import filecmp
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from vidlang.locations import exists, printable, split_member, to_path
from vidlang.sources.frames import in_order, positions, present, rows_of
from vidlang.sources.splits import assign_splits, hold_out_validation

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "source": pa.string(),
        "path": pa.string(),
        "size": pa.int64(),
        "mtime_ns": pa.int64(),
        "stamp": pa.string(),  # the video's version; empty if it was named but never seen
        "missing": pa.bool_(),
        "given_split": pa.string(),
        "split": pa.string(),
        "text_source": pa.string(),
        "text_stamp": pa.string(),
    }
)
SPEECH = "speech:"  # begins the text stamp of a video whose cues come from the file itself
_IMPORTED = "imported"
_BLANK = dict.fromkeys(SCHEMA.names[1:], "") | {"size": -1, "mtime_ns": -1, "missing": True}


def empty() -> pd.DataFrame:
    return SCHEMA.empty_table().to_pandas().set_index("id")


def corpus_ids(videos: pd.DataFrame, listed: pd.DataFrame, source: str) -> pd.Series:
    """The id in the corpus of each listed video. A known file keeps its id, and two files never share one."""
    ids = listed["id"].copy()
    if videos.empty:
        return ids
    by_path = np.where(listed["path"] == "", -1, positions(listed["path"], videos["path"]))
    ids = ids.mask(by_path >= 0, pd.Series(videos.index.array.take(by_path), ids.index))
    newcomers = listed[by_path < 0]
    newcomers = newcomers[present(newcomers["id"], videos.index)]
    if newcomers.empty:
        return ids
    claimed, taken = set(ids[by_path >= 0].tolist()), set(videos.index.tolist()) | set(ids.tolist())
    holders = videos.loc[newcomers["id"]].itertuples()
    renamed = {}
    for new, old in zip(newcomers.itertuples(), holders, strict=True):
        if new.id in claimed or not _same_video(old, new, source):
            name = f"{printable(Path(to_path(source)).name) or 'root'}/{new.id}"
            while name in taken:
                name += "_"
            taken.add(name)
            renamed[new.Index] = name
    ids.update(pd.Series(renamed, dtype="str"))
    return ids


def _same_video(old: pd.Series, new: pd.Series, source: str) -> bool:
    """Whether a newly listed file is the video that already has its id: found, moved, copied or replaced."""
    if old.size < 0 or new.size < 0:
        return True
    if not exists(old.path):
        return bool(old.source == source or old.size == new.size)
    if split_member(old.path) or split_member(new.path):  # a rewritten tar file moves its members
        return bool(old.source == source)
    return bool(old.size == new.size and filecmp.cmp(to_path(old.path), to_path(new.path)))


def with_files(videos: pd.DataFrame, listed: pd.DataFrame, source: str, speech: str) -> pd.DataFrame:
    """`videos` after a source of video files was listed. `listed` is indexed by corpus id.

    `speech` stands for the settings that decide which cues a file without given text yields.
    """
    videos = _extended(videos, listed, source)
    videos["missing"] |= videos["source"] == source
    rows = rows_of(videos, listed.index)
    here = listed["size"] >= 0
    same_size = rows["size"] == listed["size"]
    same_time = rows["mtime_ns"] == listed["mtime_ns"]
    # Rows imported before the file was seen are taken to be that file's.
    unchanged = (same_size & same_time) | ((rows["stamp"] == _IMPORTED) & (rows["size"] < 0))
    stamps = listed["size"].astype("str") + ":" + listed["mtime_ns"].astype("str")
    _put(rows, "stamp", here & ~unchanged, stamps)
    unseen = rows["stamp"] == ""
    for column in ("path", "size", "mtime_ns"):
        _put(rows, column, here | unseen, listed[column])
    _put(rows, "source", here, source)
    rows["missing"] &= ~here
    # A file that has vanished may have taken its subtitles along; it keeps its text as it keeps its features.
    rows = _annotated(rows, listed, source, frozen=rows["missing"] & ~unseen)
    speaks = here & ((rows["text_stamp"] == "") | rows["text_stamp"].str.startswith(SPEECH))
    _put(rows, "text_stamp", speaks, f"{SPEECH}{speech}:" + rows["stamp"])
    return _replaced(videos, rows, source)


def with_imports(videos: pd.DataFrame, listed: pd.DataFrame, source: str) -> pd.DataFrame:
    """`videos` after a source of feature files was listed. What is known of the video files stays."""
    videos = _extended(videos, listed, source)
    rows = rows_of(videos, listed.index)
    first = (listed["size"] >= 0) & (rows["stamp"] == "")
    _put(rows, "stamp", first, _IMPORTED)
    rows["missing"] &= ~first
    return _replaced(videos, _annotated(rows, listed, source, frozen=pd.Series(False, rows.index)), source)


def _put(rows: pd.DataFrame, column: str, where: pd.Series, values: pd.Series | str) -> None:
    """Set part of a column. A rerun mostly changes nothing, and then nothing is copied."""
    if (where & (rows[column] != values)).any():
        rows[column] = rows[column].mask(where, values)


def _extended(videos: pd.DataFrame, listed: pd.DataFrame, source: str) -> pd.DataFrame:
    new = listed.index[~present(listed.index, videos.index)]
    return pd.concat([videos, pd.DataFrame(_BLANK | {"source": source}, index=new).astype(videos.dtypes)])


def _annotated(rows: pd.DataFrame, listed: pd.DataFrame, source: str, frozen: pd.Series) -> pd.DataFrame:
    """Given splits and texts replace the stored ones. Silence clears only the text that this source gave."""
    moved = (listed["split"] != "") & (listed["split"] != rows["given_split"])
    for column in ("given_split", "split"):
        _put(rows, column, moved, listed["split"])
    has_text = listed["text_stamp"] != ""
    taken = ~frozen & (has_text | (rows["text_source"] == source))
    _put(rows, "text_stamp", taken, listed["text_stamp"])
    _put(rows, "text_source", taken & has_text, source)
    _put(rows, "text_source", taken & ~has_text, "")
    return rows


def _replaced(videos: pd.DataFrame, rows: pd.DataFrame, source: str) -> pd.DataFrame:
    others = videos[~present(videos.index, rows.index)]
    no_longer_named = (others["source"] == source) & (others["stamp"] == "")
    return in_order(pd.concat([others[~no_longer_named], rows])).rename_axis("id")


def settled_splits(videos: pd.DataFrame, readable: pd.Index, with_text: pd.Index) -> pd.Series:
    """Each video's split, with one for every readable video that has none yet.

    Videos with text are placed among themselves, so that a split never holds only videos that cannot be scored.
    """
    splits = videos["split"].copy()
    has_rows, has_text = (present(splits.index, ids) for ids in (readable, with_text))
    for group in (has_rows & has_text, has_rows):
        if (splits[group] == "").any():
            splits[group] = assign_splits(splits.index[group].tolist(), splits[group].tolist())
    usable = splits[has_rows & has_text]
    if not (usable == "val").any() and len(train := usable.index[usable == "train"].tolist()) > 1:
        splits[train] = list(hold_out_validation(train).values())
    return splits
