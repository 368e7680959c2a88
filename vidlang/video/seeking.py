"""Jumping to one frame of a long video without reading the rest."""

import itertools

import av
from av.video.frame import PictureType

from vidlang.video.container import Container
from vidlang.video.timeline import MAX_REORDER, ROUNDING_SECONDS

_INDEXED_FORMATS = ("mov", "matroska")  # they store presentation times, on a clock that never restarts
_LEAD_SECONDS = (0, 1, 5)  # a seek can land after its target, as on the keyframe that follows an open group's B-frames


def seek_frame(container: Container, time: float) -> av.VideoFrame | None:
    """The frame on screen at `time`, or `None` unless a seek proves to have found it."""
    stream, start = container.video(), container.start_seconds
    if container.format not in _INDEXED_FORMATS or start is None or not stream.time_base:
        return None
    target = start + time + ROUNDING_SECONDS
    for lead in _LEAD_SECONDS:
        try:
            container.demuxer.seek(int(max(target - lead, start) / stream.time_base) + 1, stream=stream)
            if frame := _play_until(container, stream, target):
                return frame
        except av.FFmpegError:
            break
    return None


def _play_until(container: Container, stream: av.VideoStream, target: float) -> av.VideoFrame | None:
    """The last frame up to `target`, unless the timestamps on the way give cause for doubt."""
    packets, probes = itertools.tee(container.packets(stream))
    stamps = [packet.pts for packet in itertools.islice(probes, MAX_REORDER + 2) if packet.pts is not None]
    del probes  # or it would keep every later packet
    if (stamps != sorted(stamps)) != stream.codec_context.has_b_frames:
        return None
    held = None
    for packet in itertools.chain(packets, [None]):
        for frame in stream.codec_context.decode(packet):
            if frame.pts is None or frame.is_corrupt:
                return None
            if held is None and frame.pict_type != PictureType.I:
                return None
            if held is not None and frame.time <= held.time:
                return None
            if frame.time > target:
                return held
            held = frame
    return held
