import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidlang import UserError
from vidlang.corpus import shards as module
from vidlang.corpus.shards import Entry, Shards, to_matrix
from vidlang.corpus.store import Store


def read_all(store, stamps):
    shards = Shards(store, "x")
    entries = shards.current(pd.Series(stamps, dtype="str"))
    return {video: to_matrix(table["vector"]).tolist() for video, table in shards.read(entries)}


def write(store, video, vectors, stamp="1"):
    writer = Shards(store, "x").writer()
    writer.add(Entry(video, stamp), {"vector": np.array(vectors, np.float16)})
    writer.flush()


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("12"), st.integers(0, 40), st.booleans())))
def test_shards_behave_like_a_dict_before_and_after_compaction(writes):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "_GROUP_BYTES", 50)  # videos straddle row groups
        store, model = Store(Path(folder)), {}
        writer = Shards(store, "x").writer()
        for number, (video, stamp, rows, flush) in enumerate(writes):
            vectors = np.arange(2 * rows, dtype=np.float16).reshape(rows, 2) + number
            writer.add(Entry(video, stamp), {"vector": vectors})
            model[video, stamp] = vectors.tolist()
            if flush:
                writer.flush()
        writer.flush()
        stamps = {"a": "1", "b": "2", "c": "1"}
        expected = {video: model[video, stamp] for video, stamp in stamps.items() if model.get((video, stamp))}
        assert read_all(store, stamps) == expected
        shards = Shards(store, "x")
        shards.keep_only(shards.current(pd.Series(stamps)))
        assert read_all(store, stamps) == expected
        assert sum(len(store.about(name)["video"]) for name in store.listing("x")) == len(model.keys() & stamps.items())


def test_a_shard_cut_off_at_any_byte_does_not_count(tmp_path):
    store = Store(tmp_path)
    write(store, "a", [[1, 2]])
    write(store, "a", [[3, 4]])
    newest = tmp_path / store.listing("x")[-1]
    whole = newest.read_bytes()
    for length in [*range(0, len(whole), 23), len(whole) - 1]:
        newest.write_bytes(whole[:length])
        assert read_all(store, {"a": "1"}) == {"a": [[1, 2]]}


def test_the_later_write_wins_when_the_clock_goes_back(tmp_path, monkeypatch):
    store = Store(tmp_path)
    write(store, "a", [[1, 2]])
    monkeypatch.setattr("time.time_ns", lambda: 5)
    write(store, "a", [[3, 4]])
    assert read_all(store, {"a": "1"}) == {"a": [[3, 4]]}


def test_a_flipped_bit_is_an_error_that_names_the_file(tmp_path):
    store, vectors = Store(tmp_path), np.random.default_rng(0).normal(size=(100, 64))
    write(store, "a", vectors)
    path = tmp_path / store.listing("x")[0]
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=path.name):
        read_all(store, {"a": "1"})
