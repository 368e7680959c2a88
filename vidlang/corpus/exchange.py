"""Features in and out as one `<video id>.npy` of [rows, width] per video."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from vidlang.corpus import intake
from vidlang.corpus.corpus import Corpus, StrPath, features_folder
from vidlang.corpus.shards import Entry
from vidlang.errors import UserError
from vidlang.features.cards import Card, check_name, load_card, names_card
from vidlang.features.rows import Rows
from vidlang.features.weights import pinned
from vidlang.locations import to_path
from vidlang.progress import bar, say
from vidlang.settings import shipped
from vidlang.sources.listing import read_source
from vidlang.sources.records import SourceOptions

Loader = Callable[[str], np.ndarray]


def import_rows(
    source: StrPath, out: StrPath, extractor: str, rows_per_second: float | None, options: SourceOptions
) -> tuple[Corpus, pd.Index]:
    """Import what is new or changed. Returns the corpus and the ids of the videos that have a file in `source`."""
    listing = read_source(Path(source).expanduser(), options, suffixes=(".npy",))
    files = listing.videos[listing.videos["size"] >= 0].set_index("id")
    if files.empty:
        raise UserError(f"{source} holds no feature files for these videos. Give a folder of `<video id>.npy` files.")

    def load(video: str) -> np.ndarray:
        return _checked(np.lib.format.open_memmap(to_path(files.at[video, "path"]), mode="r"))

    with Corpus.changing(out, create=True) as corpus:
        card = _card(corpus, extractor, rows_per_second, files.index[:25].tolist(), load)
        corpus.cards[card.name] = card
        intake.take_in(corpus, listing, source, options, speech=None)
        _store(corpus, card, files["size"].astype("str") + ":" + files["mtime_ns"].astype("str"), load)
        corpus.refresh()
        intake.settle(corpus)
    return corpus, files.index


def _checked(array: np.ndarray) -> np.ndarray:
    if array.ndim != 2 or not array.size or array.dtype.kind not in "fiu":
        raise ValueError(f"expected numbers of shape [rows, width], found {array.dtype} of shape {list(array.shape)}")
    return array


def _card(corpus: Corpus, extractor: str, rows_per_second: float | None, sample: Sequence[str], load: Loader) -> Card:
    """The card that the rows follow. A name without one gets a card that records just their rate and width."""
    widths: Counter[int] = Counter()
    for video in sample:
        try:
            widths[load(video).shape[1]] += 1
        except (OSError, ValueError) as error:
            fault = f"{video}: {error}"
    if not widths:
        raise UserError(f"The feature files cannot be read ({fault}). Save each with numpy.save as [rows, width].")
    width = widths.most_common(1)[0][0]
    if extractor in corpus.cards:
        card = corpus.cards[extractor]
    elif names_card(extractor):
        card = pinned(load_card(extractor))
    else:
        fps = 1.0 if rows_per_second is None else rows_per_second
        say(
            f"{extractor!r} is none of the extractors ({', '.join(shipped('extractors'))}), so these are taken as "
            f"your own features, at {fps:g} rows per second (--rows-per-second)."
        )
        values = {"name": check_name(extractor, "an extractor"), "library": "imported", "fps": fps, "width": width}
        card = Card.parse(values, "--rows-per-second")
    wrong_rate = rows_per_second is not None and abs(rows_per_second * card.row_seconds - 1) > 1e-3
    if card.width not in widths or wrong_rate:
        raise UserError(
            f"{card.name} has {1 / card.row_seconds:g} rows per second, each {card.width} wide, but these "
            + (f"come at {rows_per_second:g}" if wrong_rate else f"are {width} wide")
            + ". Import them under another --extractor name."
        )
    return card


def _store(corpus: Corpus, card: Card, origins: pd.Series, load: Loader) -> None:
    stored = corpus.extracted(card.name)
    todo = origins[stored["origin"].reindex(origins.index) != origins]
    decoded = [entries[entries["origin"] == ""] for entries in map(corpus.extracted, corpus.cards)]
    durations = pd.concat(decoded)["duration"].to_dict()
    writer = corpus.shards(features_folder(card)).writer()
    with bar("import", len(todo), "videos") as progress:
        for video, origin in todo.items():
            entry = Entry(video, corpus.videos.at[video, "stamp"], origin=origin)
            try:
                rows = _rows(card, load(video), durations.get(video))
            except (OSError, ValueError) as error:
                if video in stored.index:
                    writer.flush()
                    raise UserError(f"{video} keeps its rows, since its new file is faulty: {error}") from None
                writer.add(entry._replace(error=f"cannot import it: {error}", transient=True))
            else:
                writer.add(entry._replace(duration=durations.get(video, float(rows.end[-1]))), rows.columns())
            progress.update()
    writer.flush()


def _rows(card: Card, vectors: np.ndarray, duration: float | None) -> Rows:
    if vectors.shape[1] != card.width:
        raise ValueError(f"its rows are {vectors.shape[1]} wide, where {card.name} rows are {card.width}")
    if duration is None:
        return Rows.regular(vectors, card.row_seconds)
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
