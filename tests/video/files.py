"""Awkward files for the decoder's tests, and the plain decode that they are compared with."""

import math
from fractions import Fraction

import av
import numpy as np

from tests.clips import number_of, numbered, write_video
from vidlang.video.frames import decode, read_frames
from vidlang.video.records import Sampling

B_FRAMES = {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0"}
NO_B_FRAMES = {"x264-params": "keyint=12:scenecut=0:bframes=0"}


def x265(settings):
    return {"codec": "libx265", "options": {"x265-params": f"log-level=none:pools=none:scenecut=0:{settings}"}}


def moving(count, width=96, height=64):
    """Numbered frames with a drifting texture in their lower half, so that a lost reference shows."""
    texture = np.random.default_rng(0).integers(64, 192, (height // 8, width // 4, 3), np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)
    for number, image in enumerate(numbered(count, width, height)):
        image[-len(texture) :] = np.roll(texture, number, axis=1)
        yield image


def plain_decode(path):
    """Every frame, in the decoder's order."""
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def on_screen(starts, end, fps):
    """The index of the frame on screen at each sample time, in exact arithmetic."""
    fps = Fraction(fps).limit_denominator(1000)
    times = [(k + Fraction(1, 2)) / fps for k in range(max(1, math.ceil(end * fps - Fraction(1, 2))))]
    return [max(0, sum(start <= time for start in starts) - 1) for time in times]


def steady(count, rate, fps):
    return on_screen([Fraction(n) / rate for n in range(count)], Fraction(count) / rate, fps)


def numbers(path, fps):
    return [number_of(frame.image) for frame in read_frames(path, fps)]


def collect(stream):
    """The frames of each sampling, joined, and the summary."""
    *chunks, summary = stream
    indices = sorted({chunk.sampling for chunk in chunks})
    return [np.concatenate([chunk.frames for chunk in chunks if chunk.sampling == i]) for i in indices], summary


def sampled(path, fps, **settings):
    [frames], summary = collect(decode(path, [Sampling(fps, 48, "squash")], **settings))
    return [number_of(image) for image in frames], summary


def remux(source, target, edit=lambda number, packet: packet, **settings):
    """Copy the video packets, each through `edit`, which may return None to leave one out."""
    with av.open(str(source)) as reader, av.open(str(target), "w", **settings) as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for number, packet in enumerate(packet for packet in reader.demux(video=0) if packet.size):
            if (packet := edit(number, packet)) is not None:
                packet.stream = stream
                writer.mux(packet)
    return target


def tone(container, spans, codec="pcm_s16le", rate=48_000, layout="stereo"):
    """Add a sound track with 440 Hz during each (start, end) and no packets between them. Returns its packets."""
    stream = container.add_stream(codec, rate=rate, layout=layout)
    packets = []
    for start, end in spans:
        for first in range(round(start * rate), round(end * rate), rate // 10):
            wave = 0.9 * np.sin(2 * np.pi * 440 * np.arange(first, first + rate // 10) / rate)
            planes = np.tile(wave.astype(np.float32), (stream.layout.nb_channels, 1))
            frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout=layout)
            frame.sample_rate, frame.pts, frame.time_base = rate, first, Fraction(1, rate)
            packets += stream.encode(frame)
    return packets + stream.encode()


def clip(path, count=40, fps=10, **settings):
    return write_video(path, moving(count), fps, **settings)
