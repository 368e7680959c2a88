"""What a corpus holds, what failed and what is left."""

from collections import Counter
from typing import Any

import pandas as pd

from vidlang.corpus.corpus import Corpus
from vidlang.sources.records import SPLITS

NOT_FOUND = "the file does not exist"


def summarize(corpus: Corpus) -> dict[str, Any]:
    videos, texts = corpus.videos, corpus.text_entries
    entries = pd.concat([corpus.entries(name) for name in corpus.cards] or [texts[:0]])
    unseen = videos["stamp"] == ""
    present = videos.index[~videos["missing"]]

    def listed(reasons: pd.Series) -> list[dict[str, str]]:
        reasons = reasons[reasons != ""]
        reasons = reasons[~reasons.index.duplicated()].sort_index()
        rows = zip(reasons.index, videos["path"].reindex(reasons.index), reasons, strict=True)
        return [{"id": video, "path": path, "reason": reason} for video, path, reason in rows]

    errors = entries.loc[present.get_indexer(entries.index) >= 0, "error"]
    not_found = pd.Series(NOT_FOUND, videos.index[unseen & (videos["path"] != "")], dtype="str")
    splits = corpus.splits.reindex(corpus.readable).value_counts()
    with_text = texts[(texts["rows"] > 0) & (corpus.readable.get_indexer(texts.index) >= 0)]
    return {
        "videos": len(corpus.readable),
        "seconds": round(float(entries["duration"].groupby(level=0, sort=False).max().sum()), 3),
        "splits": {split: int(splits.get(split, 0)) for split in SPLITS},
        "videos_with_text": len(with_text),
        "texts": int(with_text["rows"].sum()),
        "features": {
            name: {
                "rows": int(corpus.entries(name)["rows"].sum()),
                "width": card.width,
                "videos": len(corpus.extracted(name)),
                "pending": int((corpus.entries(name).index.get_indexer(present) < 0).sum()),
                "weights": card.weights,
            }
            for name, card in corpus.cards.items()
        },
        "failed": listed(pd.concat([errors, not_found])),
        "partial": listed(entries["partial"]),
        "unreadable_text": listed(texts.loc[corpus.readable.get_indexer(texts.index) >= 0, "error"]),
        "missing": int((videos["missing"] & ~unseen).sum()),
        "absent": int((unseen & (videos["path"] == "")).sum()),
        "skipped": dict(sum((Counter(record["skipped"]) for record in corpus.sources.values()), Counter())),
    }
