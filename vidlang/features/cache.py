"""Things made once per machine: converted backbones and downloaded checkpoints."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder in the cache. If it is absent, one process fills a draft of it while the others wait."""
    cache = Path(os.environ.get("VIDLANG_CACHE") or platformdirs.user_cache_dir("vidlang")).expanduser()
    folder = cache / name
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                draft = folder.with_suffix(".draft")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                try:
                    fill(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    return folder
