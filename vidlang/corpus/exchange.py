"""Features in and out as one `<video id>.npy` of [rows, width] per video; in, also from a pickled file."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vidlang.corpus import intake, pickles
from vidlang.corpus.corpus import Corpus, StrPath, features_folder
from vidlang.corpus.shards import Entry
from vidlang.errors import UserError
from vidlang.features.cards import Card, check_name, load_card, names_card
from vidlang.features.rows import Rows
from vidlang.features.weights import pinned
from vidlang.locations import to_path
from vidlang.progress import bar, say
from vidlang.settings import shipped
from vidlang.sources.listing import annotate, read_source
from vidlang.sources.records import Listing, SourceOptions, Text, VideoTexts


@dataclass(frozen=True)
class _Supply:
    """Arrays to import. `origins` stamps each video's, and `load` reads it."""

    listing: Listing
    origins: pd.Series
    load: Callable[[str], np.ndarray]
    pooled: bool = False


def import_rows(
    source: StrPath,
    out: StrPath,
    extractor: str,
    rows_per_second: float | None,
    key: str | None,
    options: SourceOptions,
) -> tuple[Corpus, pd.Index]:
    """Import what is new or changed. Returns the corpus and the ids of the videos that `source` has rows for."""
    path = Path(source).expanduser()
    pickled = path.suffix.lower() in pickles.SUFFIXES and not path.is_dir()
    if key and not pickled:
        raise UserError("--key chooses among the features of a pickled file. Leave it out for .npy files.")
    supply = _from_pickle(path, key, options) if pickled else _from_files(path, options)
    if supply.origins.empty:
        raise UserError(f"{source} holds no features for these videos. Give a folder of `<video id>.npy` files.")
    with Corpus.changing(out, create=True) as corpus:
        card = _card(corpus, extractor, rows_per_second, supply)
        corpus.cards[card.name] = card
        intake.take_in(corpus, supply.listing, source, options, speech=None)
        _store(corpus, card, supply)
        corpus.refresh()
        intake.settle(corpus)
    return corpus, supply.origins.index


def _from_files(folder: Path, options: SourceOptions) -> _Supply:
    listing = read_source(folder, options, suffixes=(".npy",))
    files = listing.videos[listing.videos["size"] >= 0].set_index("id")

    def load(video: str) -> np.ndarray:
        return _checked(np.lib.format.open_memmap(to_path(files.at[video, "path"]), mode="r"))

    return _Supply(listing, files["size"].astype("str") + ":" + files["mtime_ns"].astype("str"), load)


def _from_pickle(path: Path, key: str | None, options: SourceOptions) -> _Supply:
    content, status = pickles.read_pickled(path, key), path.stat()
    pooled, origin = content.pooled, f"{status.st_size}:{status.st_mtime_ns}:{key or ''}"
    listing = annotate(list(content.arrays), options)
    names = listing.videos[listing.videos["size"] >= 0].set_index("id")["path"]
    if content.captions and not (listing.videos["text_stamp"] != "").any():

        def texts(ids: Collection[str]) -> Iterator[VideoTexts]:
            return (VideoTexts(video, [Text(0, math.inf, content.captions[names[video]], "caption")]) for video in ids)

        stamps = np.where(listing.videos["path"].isin(content.captions), origin, "")
        listing = Listing(listing.videos.assign(text_stamp=stamps), texts, listing.skipped)

    def load(video: str) -> np.ndarray:
        array = content.arrays[names[video]]
        return _checked(array[None] if pooled else array)

    return _Supply(listing, pd.Series(origin, names.index), load, pooled)


def _checked(array: np.ndarray) -> np.ndarray:
    if array.ndim != 2 or not array.size or array.dtype.kind not in "fiu":
        raise ValueError(f"expected numbers of shape [rows, width], found {array.dtype} of shape {list(array.shape)}")
    return array


def _card(corpus: Corpus, extractor: str, rows_per_second: float | None, supply: _Supply) -> Card:
    """The card that the rows follow. A name without one gets a card that records just their rate and width."""
    widths: Counter[int] = Counter()
    for video in supply.origins.index[:25]:
        try:
            widths[supply.load(video).shape[1]] += 1
        except (OSError, ValueError) as error:
            fault = f"{video}: {error}"
    if not widths:
        raise UserError(f"The feature files cannot be read ({fault}). Save each with numpy.save as [rows, width].")
    width = widths.most_common(1)[0][0]
    if extractor in corpus.cards:
        card = corpus.cards[extractor]
    elif names_card(extractor):
        card = load_card(extractor)
        card = pinned(card) if card.weights else card  # published rows come without their authors' checkpoint
    else:
        fps = 1.0 if rows_per_second is None else rows_per_second
        rate = "one row per video" if supply.pooled else f"{fps:g} rows per second (--rows-per-second)"
        say(
            f"{extractor!r} is none of the extractors ({', '.join(shipped('extractors'))}), so these are taken as "
            f"your own features, at {rate}."
        )
        values = {"name": check_name(extractor, "an extractor"), "library": "imported", "fps": fps, "width": width}
        card = Card.parse(values, "--rows-per-second")
    if supply.pooled and card.library != "imported":
        raise UserError(
            f"These features are pooled over whole videos, unlike {card.name} rows. Give a new --extractor name."
        )
    wrong_rate = rows_per_second is not None and abs(rows_per_second * card.row_seconds - 1) > 1e-3
    if card.width not in widths or wrong_rate:
        raise UserError(
            f"{card.name} has {1 / card.row_seconds:g} rows per second, each {card.width} wide, but these "
            + (f"come at {rows_per_second:g}" if wrong_rate else f"are {width} wide")
            + ". Import them under another --extractor name."
        )
    return card


def _store(corpus: Corpus, card: Card, supply: _Supply) -> None:
    stored, origins = corpus.extracted(card.name), supply.origins
    todo = origins[stored["origin"].reindex(origins.index) != origins]
    # Only a video that was decoded, and whole, has a length to check the rows against.
    decoded = [
        entries[(entries["origin"] == "") & (entries["partial"] == "")]
        for entries in map(corpus.extracted, corpus.cards)
    ]
    durations = pd.concat(decoded)["duration"].to_dict()
    writer = corpus.shards(features_folder(card)).writer()
    with bar("import", len(todo), "videos") as progress:
        for video, origin in todo.items():
            entry = Entry(video, corpus.videos.at[video, "stamp"], origin=origin)
            try:
                rows = _rows(card, supply.load(video), durations.get(video), supply.pooled)
            except (OSError, ValueError) as error:
                if video in stored.index:
                    writer.flush()
                    raise UserError(f"{video} keeps its rows, since its new file is faulty: {error}") from None
                writer.add(entry._replace(error=f"cannot import it: {error}", transient=True))
            else:
                writer.add(entry._replace(duration=durations.get(video, float(rows.end[-1]))), rows.columns())
            progress.update()
    writer.flush()


def _rows(card: Card, vectors: np.ndarray, duration: float | None, pooled: bool) -> Rows:
    if vectors.shape[1] != card.width:
        raise ValueError(f"its rows are {vectors.shape[1]} wide, where {card.name} rows are {card.width}")
    if duration is None:
        return Rows.regular(vectors, card.row_seconds)
    if pooled:
        return Rows.regular(vectors, duration)
    expected = duration / card.row_seconds
    if abs(len(vectors) - expected) > max(2, 0.02 * expected):
        raise ValueError(
            f"it has {len(vectors)} rows, but a video of {duration:.1f} s has about {expected:.0f} at "
            f"{1 / card.row_seconds:g} per second; check --rows-per-second"
        )
    return Rows.regular(vectors, card.row_seconds, duration)


def export_rows(corpus: Corpus, extractor: str, out: StrPath) -> int:
    """Write float16 files and return their number."""
    ids = corpus.extracted(extractor).index
    folder = Path(out).expanduser()
    with bar("export", len(ids), "videos") as progress:
        for video, rows in corpus.read_rows(extractor, ids):
            if Path(video).anchor or ".." in Path(video).parts:
                raise UserError(f"The video id {video!r} would be written outside {out}, so it is not exported.")
            target = folder / f"{video}.npy"
            target.parent.mkdir(parents=True, exist_ok=True)
            np.save(target, rows.vectors)
            progress.update()
    return len(ids)
