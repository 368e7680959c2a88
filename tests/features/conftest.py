import shutil

import pytest


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, so that throwaway weights leave no graphs in the real one."""
    monkeypatch.setenv("VIDLANG_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
