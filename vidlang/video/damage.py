"""Telling from a file's packets whether part of it is lost.

A header that promises more than the packets hold proves nothing, because healthy files have false headers too. Where
the format allows, the loss must also show in the bytes.
"""

from array import array

import av
import numpy as np

from vidlang.video.container import Container

_TIGHT_FORMATS = ("matroska", "avi", "flv")
_HOLE_BYTES = 256  # more than those usually put between two packets
_INDEX_BYTES = 32  # per packet, for an index at the end of the file


class Damage:
    """Shown every packet of a file, it says what is wrong with the file."""

    def __init__(self, container: Container) -> None:
        self._container, self._video = container, container.video()
        self._packets = self._end_byte = 0
        self._last: dict[int, av.Packet] = {}
        self._corrupt: int | None = None
        self._holes: set[int] = set()  # the frames that follow bytes in which the demuxer found no packet
        self._positions = array("q")  # of the frames, in bytes

    def see(self, packet: av.Packet) -> None:
        self._packets += 1
        self._last[packet.stream_index] = packet
        if (position := packet.pos) is not None:
            if self._container.format in _TIGHT_FORMATS and 0 < self._end_byte < position - _HOLE_BYTES:
                self._holes.add(len(self._positions))
            self._end_byte = max(position, self._end_byte) + packet.size
        if packet.stream is self._video and not packet.is_discard:
            if packet.is_corrupt and self._corrupt is None:
                self._corrupt = len(self._positions)
            self._positions.append(packet.pos or 0)

    def reason(self, times: np.ndarray, step: float, duration: float) -> str:
        """Why frames are lost, or nothing. `times` has the video packets' times, in file order."""
        if self._truncated(step):
            return f"the file is truncated or damaged after {duration:.1f} s"
        if self._corrupt is not None:
            return damaged_at(times[self._corrupt])
        # A jump in time is only a pause in a variable frame rate, unless bytes are lost at the same place.
        latest, earliest = np.maximum.accumulate(times), np.minimum.accumulate(times[::-1])[::-1]
        for frame in (np.flatnonzero(earliest[1:] - latest[:-1] > 1.75 * step) + 1).tolist():
            if self._bytes_lost_before(frame):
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
        if container.format == "mpegts":
            return not self._in_sync(self._positions[-1], container.size_bytes)
        return container.format in ("flv", "asf", "rm") and self._missing_seconds() > max(1.0, 2 * step)

    def _bytes_lost_before(self, frame: int) -> bool:
        if self._container.format == "mpegts":
            return not self._in_sync(self._positions[frame - 1], self._positions[frame])
        if self._container.format == "avi":
            return False  # its clock counts chunks, so only empty ones, which repeat a frame, make it jump
        has_alpha = "alpha_mode" in map(str.lower, self._video.metadata)  # which is stored between the packets
        return not has_alpha and frame in self._holes

    def _in_sync(self, start: int, end: int) -> bool:
        """Whether these bytes look like a transport stream, in which each 188, 192 or 204 hold a sync byte."""
        self._container.file.seek(start)
        content = self._container.file.read(min(max(end - start, 0), 1 << 20)) if start else b""
        return all(b"\x47" in content[first : first + 204] for first in range(0, len(content) - 204, 204))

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
