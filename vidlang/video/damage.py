"""Telling from a file's packets whether part of it is lost.

A header that promises more than the packets hold proves nothing, because healthy files have false headers too. Where
the format allows, the loss must also show in the bytes.
"""

import av
import numpy as np

from vidlang.video.container import Container

_HOLE_BYTES = 256  # more than Matroska or AVI usually put between two packets
_INDEX_BYTES = 32  # per packet, for an index at the end of the file


class Damage:
    """Shown every packet of a file, it says what is wrong with the file."""

    def __init__(self, container: Container) -> None:
        self._container, self._video = container, container.video()
        self._packets = self._frames = self._end_byte = 0
        self._last: dict[int, av.Packet] = {}
        self._corrupt: int | None = None
        self._holes: list[int] = []  # the frames that follow bytes in which the demuxer found no packet

    def see(self, packet: av.Packet) -> None:
        self._packets += 1
        self._last[packet.stream_index] = packet
        if (position := packet.pos) is not None:
            if self._end_byte and position - self._end_byte > _HOLE_BYTES:
                self._holes += [self._frames] if self._container.format in ("matroska", "avi") else []
            self._end_byte = max(position, self._end_byte) + packet.size
        if packet.stream is self._video and not packet.is_discard:
            if packet.is_corrupt and self._corrupt is None:
                self._corrupt = self._frames
            self._frames += 1

    def reason(self, times: np.ndarray, step: float, duration: float) -> str:
        """Why frames are lost, or nothing. `times` has the video packets' times, in file order."""
        if self._truncated(step):
            return f"the file is truncated or damaged after {duration:.1f} s"
        if self._corrupt is not None:
            return damaged_at(times[self._corrupt])
        if self._holes and "alpha_mode" not in map(str.lower, self._video.metadata):  # alpha is stored between packets
            latest, earliest = np.maximum.accumulate(times), np.minimum.accumulate(times[::-1])[::-1]
            for frame in self._holes:
                if 0 < frame < len(times) and earliest[frame] - latest[frame - 1] > 1.75 * step:
                    return damaged_at(latest[frame - 1])
        return ""

    def _truncated(self, step: float) -> bool:
        container = self._container
        if container.failed:
            return True
        if container.format == "mov":
            index = self._video.index_entries
            return len(index) > 0 and index[-1].pos + index[-1].size > container.size_bytes
        if container.format in ("matroska", "avi"):
            unread = container.size_bytes - self._end_byte > _HOLE_BYTES + _INDEX_BYTES * self._packets
            lost_bytes = unread or bool(self._holes) or self._declared_bytes() > container.size_bytes
            return lost_bytes and self._missing_seconds() > 1.5 * step
        return container.format in ("flv", "asf", "rm") and self._missing_seconds() > max(1.0, 2 * step)

    def _missing_seconds(self) -> float:
        """By how much the header's length exceeds that of the longest stream."""
        video, header = self._video, self._container.demuxer.duration
        if self._container.format == "avi":  # FFmpeg shortens the duration of a truncated AVI, but not its frame count
            return float((video.frames - (self._last[video.index].dts or 0) - 1) * (video.time_base or 0))
        ends = [((last.pts or 0) + (last.duration or 0)) * last.time_base for last in self._last.values()]
        return (header or 0) / av.time_base - float(max(ends))

    def _declared_bytes(self) -> int:
        """The size of the outermost RIFF chunk or Matroska segment; 0 if it is not given."""
        self._container.file.seek(0)
        head = self._container.file.read(256)
        if self._container.format == "avi":
            # A long AVI goes on in further chunks, so this catches a cut only in the first gigabyte.
            return int.from_bytes(head[4:8], "little")
        size = head.partition(b"\x18\x53\x80\x67")[2]  # an EBML integer: its leading zero bits give its length
        length = 9 - size[0].bit_length() if size else 0
        unknown = (1 << 7 * length) - 1
        value = int.from_bytes(size[:length]) & unknown
        return 0 if value == unknown else value


def damaged_at(seconds: float) -> str:
    return f"the video is damaged at about {max(seconds, 0):.1f} s"
