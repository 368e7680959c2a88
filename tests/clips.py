"""Small videos for tests, written with PyAV."""

import itertools
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

BITS = 12


def write_video(
    path,
    frames,
    fps=10,
    *,
    codec=None,
    pix_fmt="yuv420p",
    options=None,
    times=None,
    format=None,
    muxer=None,
    setup=None,
):
    """Encode uint8 RGB arrays (or PyAV frames) and return the path.

    `times` gives each frame's timestamp in seconds, in place of a constant rate. `options` go to the encoder and
    `muxer` to the container. `setup(container, stream)` runs before the first frame; it may add streams and return
    packets for them.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = codec or ("libvpx-vp9" if path.suffix == ".webm" else "libx264")
    frames = (f if isinstance(f, av.VideoFrame) else av.VideoFrame.from_ndarray(f, format="rgb24") for f in frames)
    first = next(frames)
    rate = Fraction(fps).limit_denominator(1001)
    time_base = 1 / rate if times is None else Fraction(1, 1000)
    ticks = itertools.count() if times is None else (round(time * 1000) for time in times)
    with av.open(f"file:{path}", "w", format=format, container_options=muxer or {}) as container:
        stream = container.add_stream(codec, rate=rate, options=_QUICK.get(codec, {}) | (options or {}))
        stream.height, stream.width = first.height, first.width
        stream.pix_fmt = pix_fmt
        stream.codec_context.time_base = time_base
        stream.codec_context.thread_count = 1
        others = list(setup(container, stream) or ()) if setup else []
        for tick, frame in zip(ticks, itertools.chain([first], frames), strict=False):
            frame.pts, frame.time_base = tick, time_base
            container.mux(stream.encode(frame))
            while others and others[0].pts * others[0].time_base <= tick * time_base:
                container.mux(others.pop(0))
        container.mux([*stream.encode(), *others])
    return path


def numbered(count, width=96, height=64, start=0):
    """Frames that show their own number as black and white bars, which `number_of` reads back."""
    bit = np.arange(width) * BITS // width
    for number in range(start, start + count):
        bars = ((number >> bit) & 1).astype(np.uint8) * 255
        yield np.ascontiguousarray(np.broadcast_to(bars[None, :, None], (height, width, 3)))


def number_of(image):
    """The number drawn in a frame of `numbered`, at any scale."""
    columns = ((np.arange(BITS) + 0.5) * image.shape[1] / BITS).astype(int)
    return int((image[:, columns].mean(axis=(0, 2)) > 127) @ (1 << np.arange(BITS)))


_QUICK = {
    "libx264": {"preset": "veryfast", "crf": "18"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "libsvtav1": {"preset": "12"},
}
