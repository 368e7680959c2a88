"""The only code that deletes anything from a corpus."""

import os
from pathlib import PurePosixPath
from typing import Any

from vidlang.corpus.corpus import TEXTS, Corpus, StrPath, features_folder
from vidlang.corpus.examples import text_vectors_folder
from vidlang.locations import exists, split_member, to_path
from vidlang.tokens.codebook import find_codebook

_DATA = ("catalog", "codebooks", "features", "text-vectors", TEXTS, "tokens")


def prune(corpus: StrPath) -> dict[str, Any]:
    """Delete missing videos, and all that newer files have superseded. Models are never touched.

    A missing video stays while its source is absent or empty, since that is how an unmounted drive looks.
    """
    with Corpus.changing(corpus) as opened:
        store, videos = opened.store, opened.videos

        def files() -> list[str]:
            return [name for folder in _DATA for name in store.listing(folder, recursive=True)]

        before = store.size(files())
        missing = videos[videos["missing"] & (videos["stamp"] != "")]
        mounted = [source for source in missing["source"].unique() if _mounted(to_path(source))]
        gone = [
            v
            for v, path in missing.loc[missing["source"].isin(mounted), "path"].items()
            if split_member(path) or not exists(path)
        ]
        opened.save(videos.drop(gone))
        current = {TEXTS: opened.text_entries}
        kept = {newest[0] for newest in [store.newest("catalog")] if newest}
        for name, card in opened.cards.items():
            current[features_folder(card)] = opened.entries(name)
            if codebook := find_codebook(opened, name):
                kept.add(codebook.file)
                current[codebook.shards.folder] = codebook.entries
            vectors = opened.shards(text_vectors_folder(card)).index.drop_duplicates("video", keep="last")
            current[text_vectors_folder(card)] = vectors[vectors["video"].isin(opened.videos.index)].set_index("video")
        for name in files():
            if name not in kept and str(PurePosixPath(name).parent) not in current:
                store.delete(name)
        for folder, entries in current.items():
            opened.shards(folder).keep_only(entries)
        return {
            "removed_videos": gone,
            "kept_missing": len(missing) - len(gone),
            "freed_bytes": before - store.size(files()),
        }


def _mounted(source: str) -> bool:
    return os.path.isfile(source) or (os.path.isdir(source) and bool(os.listdir(source)))
