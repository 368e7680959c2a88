"""Planning a run over a manifest of HowTo100M's size, and finding that nothing is left to do.

The videos are empty files, and nothing is decoded: the first run stops where Ray would start. Shards with one row per
video, laid out as the workers would write them, then stand in for the extraction.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import vidlang
from benchmarks.harness import command, hardware, measure, parser
from vidlang.corpus import intake
from vidlang.corpus.corpus import Corpus, features_folder
from vidlang.corpus.jobs import TASK_VIDEOS, WorkerSettings, tasks
from vidlang.corpus.shards import Entry, ShardWriter


def plan_only(manifest: str, out: str) -> None:
    def stop(jobs: pd.DataFrame, _: WorkerSettings) -> None:
        print(sum(map(len, tasks(jobs, 64))))
        sys.exit()

    with mock.patch("vidlang.stages.features.run_jobs", stop):
        vidlang.extract(manifest, out)


def write_source(folder: Path, count: int) -> Path:
    with (folder / "manifest.csv").open("w") as manifest:
        manifest.write("video,text\n")
        for number in range(count):
            path = f"videos/{number // 10_000}/{number:011x}.mp4"
            if number % 10_000 == 0:
                (first := folder / path).parent.mkdir(parents=True)
                first.write_bytes(b"0")
            else:
                os.link(first, f"{folder}/{path}")
            manifest.write(f"{path},now we come to step {number} of the recipe\n")
    return folder / "manifest.csv"


def pretend_extracted(out: Path) -> None:
    corpus = Corpus(out)
    for card in corpus.cards.values():
        writer = ShardWriter(corpus.store, features_folder(card))
        row = {"start": np.zeros(1), "end": np.ones(1), "vector": np.zeros((1, 2), np.float16)}
        for number, (video, stamp) in enumerate(corpus.videos["stamp"].items(), 1):
            writer.add(Entry(video, stamp, duration=390.0), row)
            if number % TASK_VIDEOS == 0:
                writer.flush()
        writer.flush()
    intake.settle(corpus)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--videos", type=int, default=1_200_000)
    count = arguments.parse_args().videos
    with tempfile.TemporaryDirectory() as folder:
        manifest, out = write_source(Path(folder), count), Path(folder, "corpus")
        code = f"from benchmarks.planning import plan_only; plan_only({str(manifest)!r}, {str(out)!r})"
        first = measure("-c", code, memory=True)
        print(
            f"{hardware()}\n{first.output:,} jobs planned in {first.seconds:.1f} s, peak {first.peak_mib:.0f} MiB",
            flush=True,
        )
        pretend_extracted(out)
        again = command("extract", manifest, "--out", out, memory=True)
        print(f"{again.output['videos']:,} videos found done in {again.seconds:.1f} s, peak {again.peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
