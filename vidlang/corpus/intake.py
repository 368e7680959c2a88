"""Bringing a source's videos and texts into the catalog."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from vidlang.corpus import catalog
from vidlang.corpus.corpus import MARKER, TEXTS, Corpus, StrPath, text_columns
from vidlang.corpus.shards import Entry, Shards
from vidlang.locations import to_location
from vidlang.progress import bar
from vidlang.sources.frames import in_order, present, rows_of
from vidlang.sources.records import Listing, SourceOptions

_TEXT_VIDEOS = 200_000


def source_key(source: StrPath) -> str:
    return to_location(str(Path(source).expanduser().resolve()))


def remembered(out: StrPath, source: StrPath) -> dict[str, Any]:
    """What the corpus at `out`, if there is one, has on record for `source`."""
    exists = (Path(out).expanduser() / MARKER).is_file()
    return Corpus(out).sources.get(source_key(source), {}) if exists else {}


def source_options(record: dict[str, Any], **given: Any) -> SourceOptions:
    """The options given now. Each one that is None stays as in the source's `record`, and an empty one is cleared."""
    values = record.get("options", {}) | {name: value or None for name, value in given.items() if value is not None}
    options = SourceOptions(**values)
    absolute: dict[str, Any] = {
        name: [str(Path(file).expanduser().absolute()) for file in getattr(options, name) if file]
        for name in ("annotations", "exclude")
    }
    return dataclasses.replace(options, **absolute)


def take_in(
    corpus: Corpus, listing: Listing, source: StrPath, options: SourceOptions, speech: str | None, **record: Any
) -> pd.DataFrame:
    """Update the catalog and store new texts. `speech` is None for feature files. Returns the listing by corpus id."""
    key = source_key(source)
    ids = listing.videos["id"] if speech is None else catalog.corpus_ids(corpus.videos, listing.videos, key)
    listed = in_order(listing.videos.set_index(pd.Index(ids, name=None)))
    if speech is None:
        videos = catalog.with_imports(corpus.videos, listed, key)
    else:
        videos = catalog.with_files(corpus.videos, listed, key, speech)
    _store_texts(corpus, listing, listed, videos)
    corpus.sources[key] = {"options": dataclasses.asdict(options), "skipped": dict(listing.skipped), **record}
    corpus.save(videos)
    corpus.refresh()
    return listed


def _store_texts(corpus: Corpus, listing: Listing, listed: pd.DataFrame, videos: pd.DataFrame) -> None:
    rows = rows_of(videos, listed.index)
    wanted = listed[["id", "text_stamp"]][
        (listed["text_stamp"] != "") & (listed["text_stamp"] == rows["text_stamp"]) & (rows["stamp"] != "")
    ]
    shards = Shards(corpus.store, TEXTS)
    stored = shards.current(wanted["text_stamp"])
    # Texts that could not be read are tried each time, since the cause may lie outside the file.
    todo = wanted[~present(wanted.index, stored.index[stored["error"] == ""])]
    if todo.empty:
        return
    problems = stored.loc[stored["error"] != "", "error"].to_dict()
    writer = shards.writer()
    with bar("text", len(todo), "videos") as progress:
        for first in range(0, len(todo), _TEXT_VIDEOS):
            some = todo[first : first + _TEXT_VIDEOS]
            entries = dict(
                zip(some["id"].tolist(), map(Entry, some.index.tolist(), some["text_stamp"].tolist()), strict=True)
            )
            for found in listing.texts(entries):
                entry = entries[found.video]
                if problems.get(entry.video) != found.problem:
                    writer.add(
                        entry._replace(error=found.problem) if found.problem else entry, text_columns(found.texts)
                    )
                progress.update()
    writer.flush()


def settle(corpus: Corpus) -> None:
    """Store the splits, now that it is known which videos have rows and text."""
    corpus.save(corpus.videos.assign(split=corpus.splits))
