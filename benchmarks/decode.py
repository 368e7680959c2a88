"""Full-size frames at 1 fps on one thread, beside decord's `get_batch`. The best of three runs counts."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import decord
import numpy as np

import vidlang
from benchmarks.footage import enlarged
from benchmarks.harness import hardware, parser


def with_decord(paths: list[Path]) -> None:
    for path in paths:
        reader = decord.VideoReader(str(path), num_threads=1)
        reader.get_batch(np.arange(reader.get_avg_fps() / 2, len(reader), reader.get_avg_fps()).astype(int)).asnumpy()


def with_vidlang(paths: list[Path]) -> None:
    for path in paths:
        list(vidlang.read_frames(path))


def main() -> None:
    data = parser(__doc__).parse_args().data
    clips = sorted((data / "msvd/videos").iterdir())
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        inputs = {
            "3 MSVD clips at 1280x720, with B-frames": [enlarged(clip, Path(folder)) for clip in clips[:3]],
            "88 s at 320x180, with B-frames": [data / "narrated/manifesto.mp4"],
            "26 MSVD clips, 25 without B-frames": clips,
            "60 MSR-VTT clips stored at 3 fps": sorted((data / "msrvtt/videos").iterdir())[:60],
        }
        for name, paths in inputs.items():
            theirs, ours = (
                min(timeit.repeat(partial(read, paths), number=1, repeat=3)) for read in (with_decord, with_vidlang)
            )
            print(f"{name:<44} decord {theirs:.2f} s, vidlang {ours:.2f} s, {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
