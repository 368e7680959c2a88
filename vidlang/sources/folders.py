"""Video files on disk, with their sizes, times and subtitle files."""

import os
import stat
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from vidlang.locations import printable, to_location, to_path
from vidlang.sources.annotations import stamp
from vidlang.sources.frames import gather, release_memory
from vidlang.sources.names import PICTURE_SUFFIXES
from vidlang.sources.records import VIDEO_SUFFIXES
from vidlang.sources.sidecars import Sidecars
from vidlang.sources.subtitles import SUBTITLE_SUFFIXES
from vidlang.sources.textfiles import reading

CORPUS_MARKER = "vidlang.json"


class File(NamedTuple):
    """A row of a table of files. `path` and `sidecar` are locations; a file that the disk lacks has size -1."""

    path: str
    size: int = -1
    mtime_ns: int = -1
    sidecar: str = ""
    sidecar_stamp: int = 0


def file_table(files: Iterable[File]) -> pd.DataFrame:
    return gather(files, File.__annotations__)


def find_files(
    root: Path, suffixes: Sequence[str], language: str | None, skipped: Counter[str], used: Collection[str] = ()
) -> Iterator[File]:
    """Every file below `root` that has one of `suffixes`. The paths in `used` are read elsewhere, so not skipped."""
    for folder, names in _walk(root, skipped):
        videos, subtitles = [], []
        for name in names:
            suffix = _suffix(name)
            if suffix in suffixes:
                videos.append(name)
            elif suffix in SUBTITLE_SUFFIXES:
                subtitles.append(name)
            elif folder + name not in used:
                skipped[_reason(suffix)] += 1
        sidecars = Sidecars(videos, subtitles, language)
        unused = set(subtitles)
        for name in videos:
            if sidecar := sidecars.of(name):
                unused.discard(sidecar)
            yield _describe(folder, name, sidecar)
        skipped["subtitle files without a video, or not the chosen language or format"] += len(unused)


def named_files(locations: Iterable[str], language: str | None) -> Iterator[File]:
    """The files at `locations`, whether or not they exist, in any order."""
    release_memory()
    folders = defaultdict(list)
    for location in locations:
        folder, separator, name = to_path(location).rpartition(os.sep)
        folders[folder + separator].append(name)
    while folders:
        folder, names = folders.popitem()
        sidecars = _sidecars_in(folder, names, language)
        for name in names:
            yield _describe(folder, name, sidecars.of(name))


def _sidecars_in(folder: str, videos: list[str], language: str | None) -> Sidecars:
    try:
        names = os.listdir(folder)
    except OSError:
        names = []
    subtitles = [name for name in names if name.lower().endswith(SUBTITLE_SUFFIXES)]
    # Videos that are not asked for still own their subtitles: `a.de.srt` may be those of `a.de.mp4`.
    others = (name for name in names if name.count(".") > 1 and name.lower().endswith(VIDEO_SUFFIXES))
    return Sidecars(chain(videos, others), subtitles, language)


def _walk(root: Path, skipped: Counter[str]) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, with a final separator, and its files' names. Real folders come before links to them."""
    with reading(root):
        os.scandir(root).close()
    pending = deque([os.path.join(root, "")])
    seen: set[tuple[int, int]] = set()
    while pending:
        folder = pending.popleft()
        try:
            status = os.stat(folder)
            if (identity := (status.st_dev, status.st_ino)) in seen:
                skipped["links to folders that were already read"] += 1
                continue
            if seen and os.path.exists(folder + CORPUS_MARKER):
                skipped["folders that hold a corpus"] += 1
                continue
            seen.add(identity)
            names, real, linked = [], [], []
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith("."):
                        skipped["hidden files and folders"] += 1
                    elif entry.is_symlink() and os.path.isdir(entry):
                        linked.append(entry.path + os.sep)
                    elif entry.is_dir(follow_symlinks=False):
                        real.append(entry.path + os.sep)
                    else:
                        names.append(entry.name)
        except OSError as error:
            skipped[f"folders that could not be read ({error.strerror})"] += 1
            continue
        pending.extendleft(sorted(real, reverse=True))
        pending.extend(sorted(linked))
        yield folder, names


def _describe(folder: str, name: str, sidecar: str | None) -> File:
    size, mtime_ns = _status(folder + name)
    if sidecar is None:
        return File(to_location(folder + name), size, mtime_ns)
    text_stamp = stamp(sidecar, *_status(folder + sidecar))
    return File(to_location(folder + name), size, mtime_ns, to_location(folder + sidecar), text_stamp)


def _status(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return -1, -1
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else (-1, -1)


def _suffix(name: str) -> str:
    _, dot, extension = name.rpartition(".")
    return dot and dot + extension.lower()


def _reason(suffix: str) -> str:
    if suffix in PICTURE_SUFFIXES:
        return "pictures"
    if suffix == ".tar":
        return "tar files (--dataset webdataset reads shards)"
    # Numbered and long extensions are pooled, so that the reasons stay few.
    known = len(suffix) <= 8 and suffix[1:2].isalpha()
    return f"files of other types ({printable(suffix)})" if known else "files of other types"
